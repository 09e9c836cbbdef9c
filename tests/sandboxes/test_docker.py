import asyncio
import json
import os
import sys

import pytest
from aiohttp import web

from runjournal import Host
from runjournal.errors import InvalidSetting, SandboxGone
from runjournal.sandboxes import Copy, Docker, connections
from tests.sandboxes.boxes import WAIT, output_of, repository, result_of
from tests.support.hosting import events_of, first, sh
from tests.support.processes import eventually


@pytest.fixture
def image(docker):
    return docker.image("busybox")


def inspect(docker, name):
    return json.loads(docker("inspect", name))[0]


async def at_work(host, **options):
    run = await host.start(agent=sh(f"echo up; {WAIT}; echo done"), **options)
    await first(run, "TEXT_MESSAGE_CONTENT")
    return run, run.info.sandbox_id


def test_the_container_is_as_asked(cli, docker, image):
    options = ["memory=64m", "cpus=0.5", "processes=99", "user=agent", "network=none"]
    cli("exec", f"--sandbox=docker:{image}", *(f"--sandbox-option={o}" for o in options), "--", "true")
    (name,) = docker.containers()
    found = inspect(docker, name)
    assert (found["Config"]["Labels"], found["Config"]["User"]) == ({"dev.runjournal.sandbox": name}, "agent")
    expected = {"Init": True, "SecurityOpt": ["no-new-privileges"], "Privileged": False, "CapAdd": None}
    expected |= {"Memory": 64 << 20, "NanoCpus": 500_000_000, "PidsLimit": 99, "NetworkMode": "none"}
    assert {key: found["HostConfig"][key] for key in expected} == expected
    assert (found["Mounts"], found["State"]["Running"]) == ([], False)
    # The thread keeps it, with no option repeated.
    assert cli("exec", "--continue", "--", "id", "-u").stdout == b"1234\n"
    assert cli("exec", "--continue", f"--sandbox=docker:{image}", "--", "id", "-u").stdout == b"1234\n"


@pytest.mark.parametrize(
    ("user", "uid"), [("agent", 1234), ("agent:agent", 1234), ("4321", 4321), ("4321:99", 4321)]
)
async def test_any_user_owns_its_workspace_and_home(docker, user, uid):
    sandbox = Docker(docker.image("with-git", ["git"]), user=user)
    script = "echo two >>a.txt && touch ~/mine && id -u"
    result = await result_of(script, sandbox=sandbox, workspace=repository(), rm=True)
    assert (result.error, result.text, docker.containers()) == (None, f"{uid}\n", {})
    assert b"+two" in result.diff


async def test_a_threads_container_runs_only_during_its_runs(docker, image):
    async with Host(agent=sh("echo x >>/count; cat /count"), sandbox=Docker(image)) as host:
        for turn in (1, 2, 3, 4):
            result = await (await host.start(thread_id="t")).wait()
            assert result.text == "x\n" * turn
            # The later ones race with the clean-up of the run before.
            if turn == 1:
                await eventually(lambda name=result.sandbox_id: docker.containers() == {name: "exited"})
    assert docker.containers() == {result.sandbox_id: "exited"}


@pytest.mark.parametrize("blow", ["stop", "kill", "rm --force", "daemon"])
async def test_a_container_that_ends_loses_its_run(docker, image, blow):
    async with Host(sandbox=Docker(image)) as host:
        run, name = await at_work(host, thread_id="t")
        if blow == "daemon":
            await asyncio.to_thread(lambda: (docker.stop(), docker.start()))
        else:
            await asyncio.to_thread(docker, *blow.split(), name)
        result = await run.wait()
        assert (result.error.code, result.text) == ("sandbox-lost", "up\n")
        await events_of(run)
        later = await (await host.start(agent=sh("true"), thread_id="t")).wait()
        assert (later.status, later.sandbox_id == name) == ("completed", blow != "rm --force")
    assert docker.containers() == {later.sandbox_id: "exited"}


async def test_a_paused_container_is_waited_for(docker, image):
    async with Host(sandbox=Docker(image)) as host:
        run, name = await at_work(host)
    docker("pause", name)
    troubles = []
    async with Host(on_trouble=troubles.append) as host:
        waiting = asyncio.ensure_future((await host.get(run.id)).wait())
        await eventually(lambda: troubles)
        assert "paused" in str(troubles[0]) and not waiting.done()
        docker("unpause", name)
        docker("exec", name, "touch", "/workspace/go")
        assert (await waiting).text == "up\ndone\n"


async def test_a_container_removed_between_runs_fails_one_run(docker, image):
    settings = {"sandbox": Docker(image), "workspace": Copy(), "thread_id": "t"}
    docker("rm", (await result_of("true", **settings)).sandbox_id)
    assert (await result_of("true", **settings)).error.code == "sandbox-lost"
    await output_of("true", **settings)


async def test_a_strangers_container_of_the_same_name_is_left_alone(docker, image):
    async with connections():
        place = await (sandbox := Docker(image)).place(None, None)
        docker("create", "--name", name := place.address["container"], image, "sleep", "900")
        with pytest.raises(SandboxGone):
            await sandbox.acquire(place, "run", None, fresh=True)
        for destroy in (False, True):
            await sandbox.release(place, "run", destroy=destroy)
    assert docker.containers() == {name: "created"}


async def test_a_cancel_ends_an_orphan_before_the_container_stops(docker, image):
    async with Host(sandbox=Docker(image)) as host:
        run = await host.start(agent=sh("(env -i setsid sleep 987 &); echo up; sleep 900"))
        await first(run, "TEXT_MESSAGE_CONTENT")
        shell = await Docker(image).acquire(run.place, "another", None, fresh=False)
        assert b"sleep 987" in (await shell.run("ps")).stdout
        await run.cancel()
        assert b"sleep 987" not in (await shell.run("ps")).stdout


@pytest.mark.parametrize(
    ("name", "option", "cause"),
    [
        # In the daemon's own network namespace, where nothing listens.
        ("127.0.0.1:9/absent", {}, "is not here, and cannot be pulled"),
        ("no-sh", {}, "An image needs `sh`"),
        ("busybox", {"user": "absent"}, "absent"),
        ("busybox", {"network": "absent"}, "network absent not found"),
        ("busybox", {"memory": "1k"}, "memory limit"),
        ("busybox", {"cpus": 9999}, "CPUs"),
    ],
)
async def test_a_container_that_cannot_be_says_why(docker, image, name, option, cause):
    if name == "no-sh":
        docker("import", "-", name, input=bytes(10240))
    result = await result_of("true", sandbox=Docker(name, **option), workspace=Copy())
    assert result.error.code == "start-failed" and cause in result.error.message
    assert docker.containers() == {}


@pytest.mark.parametrize(
    "option", [{"memory": "lots"}, {"cpus": 0}, {"processes": 1.5}, {"user": 1000}, {"network": False}]
)
def test_bad_options(option):
    with pytest.raises(InvalidSetting, match=next(iter(option))):
        Docker("image", **option)


def test_with_no_daemon_or_extra(cli, tmp_path):
    words, env = ["exec", "--sandbox=docker:x", "--", "true"], dict(os.environ)
    env["DOCKER_HOST"] = f"unix://{tmp_path}/absent"
    said = cli(*words, status=1, env=env).stderr.decode()
    assert env["DOCKER_HOST"] in said and "No such file" in said and said.count("\n") == 1
    script = "import sys; sys.modules['aiodocker'] = None; from runjournal.cli import main; sys.exit(main())"
    process = cli.spawn(*words, program=[sys.executable, "-c", script], env=env)
    assert b"extra `docker`" in process.communicate()[1] and process.returncode == 2


async def test_a_pull_shows_its_progress_and_can_be_cancelled(tmp_path):
    """The Engine API is a mock, whose pull never ends."""
    asked = []

    async def engine(request):
        if request.path.endswith("/version"):
            return web.json_response({"ApiVersion": "1.43"})
        if not request.path.endswith("/images/create"):
            kind = "image" if request.method == "POST" else "container"
            return web.json_response({"message": f"No such {kind}"}, status=404)
        asked.append(dict(request.query))
        await (response := web.StreamResponse()).prepare(request)
        while True:
            for layer in "ab":
                detail = {"current": 1 << 20, "total": 4 << 20}
                line = {"status": "Downloading", "id": layer, "progressDetail": detail}
                await response.write(json.dumps(line).encode() + b"\r\n")
            await asyncio.sleep(0.05)

    runner = web.ServerRunner(web.Server(engine, handler_cancellation=True))
    await runner.setup()
    await web.UnixSite(runner, tmp_path / "sock").start()
    try:
        async with Host(agent=sh("true"), sandbox=Docker("big", url=f"unix://{tmp_path}/sock")) as host:
            run, said = await host.start(), []
            async for event in run.events():
                if event.type == "CUSTOM":
                    said.append(event.value["text"])
                    await (run.cancel() if len(said) == 2 else asyncio.sleep(0))
            assert said[:2] == ["pulling big", "pulling big: 2 MiB of 8 MiB"]
            assert ((await run.wait()).status, asked) == (
                "cancelled",
                [{"fromImage": "big", "tag": "latest"}],
            )
    finally:
        await runner.cleanup()
