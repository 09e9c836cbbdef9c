"""The stand-in for E2B enforces the service's traps, as the bare SDK sees them."""

import asyncio

import e2b
import pytest
from e2b import AsyncSandbox, SandboxQuery, SandboxState

from tests.hosted.e2b_standin import E2BStandIn

pytestmark = [pytest.mark.hosted, pytest.mark.anyio]


@pytest.fixture(autouse=True)
def standin(home, monkeypatch):
    with E2BStandIn() as standin:
        for name, value in standin.env.items():
            monkeypatch.setenv(name, value)
        yield standin


async def until(check):
    async with asyncio.timeout(10):
        while not check():
            await asyncio.sleep(0.01)


def sleepers(standin):
    """The machine's own first process sleeps too, but for ever."""
    return [each for each in standin.boxes()[0].machine.processes() if each.cmdline() == ["sleep", "999"]]


async def test_create_refuses_what_the_service_refuses(standin):
    with pytest.raises(e2b.AuthenticationException):
        await AsyncSandbox.create(api_key="wrong")
    for options, message in [
        ({"template": "other"}, "404: template 'other' not found"),
        ({"timeout": 3601}, "400: Timeout cannot be greater than 1 hours"),
        ({"timeout": 300.0}, "400"),
        ({"envs": {"BIG": "x" * 2**24}}, "413"),
    ]:
        with pytest.raises(e2b.SandboxException, match=message):
            await AsyncSandbox.create(**options)
    assert not standin.boxes()


async def test_the_quota_counts_running_sandboxes_and_bars_a_resume(standin):
    standin.quota = 1
    first = await AsyncSandbox.create("my-template", retries=0)
    with pytest.raises(e2b.RateLimitException, match=r"concurrent E2B sandboxes \(1\)"):
        await AsyncSandbox.create(retries=0, idempotency_key="a")
    await first.pause()
    with pytest.raises(e2b.RateLimitException):
        await AsyncSandbox.create(retries=0, idempotency_key="a")
    await AsyncSandbox.create()
    with pytest.raises(e2b.RateLimitException):
        await first.connect()


@pytest.mark.parametrize(("key", "made"), [(None, 2), ("a", 1)])
async def test_the_sdks_own_retry_makes_a_twin_without_a_key(standin, key, made):
    standin.fail("POST /v2/sandboxes", 504, done=True)
    await AsyncSandbox.create(idempotency_key=key)
    assert len(standin.boxes()) == made


async def test_the_list_filters_and_pages():
    labels = {"run": "a b&c=d/%+"}
    made = [await AsyncSandbox.create(metadata=each) for each in (labels, labels, {"run": "other"})]
    await made[0].pause()
    pages = AsyncSandbox.list(SandboxQuery(metadata=labels), limit=1)
    for sandbox in (made[1], made[0]):
        assert [each.sandbox_id for each in await pages.next_items()] == [sandbox.sandbox_id]
    assert not pages.has_next
    assert len(await AsyncSandbox.list(SandboxQuery(state=[SandboxState.RUNNING])).next_items()) == 2


async def test_a_busy_sandbox_is_killed_after_five_minutes(standin):
    sandbox = await AsyncSandbox.create()
    command = await sandbox.commands.run("sleep 999", background=True, timeout=0)
    standin.advance(280)
    assert await sandbox.is_running()
    standin.advance(20)
    for call in (command.wait, sandbox.commands.list, lambda: sandbox.files.read("a")):
        with pytest.raises(e2b.SandboxNotRunningException):
            await call()
    for call in (sandbox.connect, sandbox.get_info, sandbox.pause, lambda: sandbox.set_timeout(9)):
        with pytest.raises(e2b.SandboxNotFoundException):
            await call()
    assert not await sandbox.kill()


async def test_an_extension_stops_silently_at_the_maximum_until_a_resume(standin):
    sandbox = await AsyncSandbox.create(timeout=3000, lifecycle={"on_timeout": "pause"})
    standin.advance(2000)
    await sandbox.set_timeout(3600)
    await sandbox.connect(timeout=1)
    info = await sandbox.get_info()
    assert (info.end_at - info.started_at).total_seconds() == pytest.approx(3600)
    standin.advance(1600)
    assert (await sandbox.get_info()).state == "paused"
    await sandbox.connect(timeout=3600)
    assert standin.boxes()[0].ends_at == pytest.approx(standin.now() + 3600, abs=20)


async def test_a_pause_cuts_streams_and_keeps_processes(standin):
    sandbox = await AsyncSandbox.create()
    command = await sandbox.commands.run("cat", background=True, stdin=True)
    assert await sandbox.pause()
    assert not await sandbox.pause()
    assert not await sandbox.is_running()
    with pytest.raises(e2b.SandboxNotRunningException):
        await command.wait()
    with pytest.raises(e2b.SandboxNotFoundException):
        await sandbox.set_timeout(9)
    standin.advance(10**7)
    await sandbox.connect()
    again = await sandbox.commands.connect(command.pid)
    await again.send_stdin("x" * 300_000)
    await again.close_stdin()
    assert (await again.wait()).stdout == "x" * 300_000


async def test_a_pause_without_memory_keeps_only_files_and_only_for_the_retention(standin):
    sandbox = await AsyncSandbox.create(lifecycle={"paused_retention": 3600})
    await sandbox.commands.run("echo kept > a")
    await (await sandbox.commands.run("sleep 999", background=True)).disconnect()
    await sandbox.pause(mode="filesystem")
    await sandbox.connect()
    assert (await sandbox.commands.list(), await sandbox.files.read("a")) == ([], "kept\n")
    await sandbox.pause()
    standin.advance(3600)
    assert not standin.boxes()


async def test_even_a_health_check_resumes_with_auto_resume(standin):
    sandbox = await AsyncSandbox.create(timeout=60, lifecycle={"on_timeout": "pause", "auto_resume": True})
    standin.advance(60)
    assert (await sandbox.get_info()).state == "paused"
    assert await sandbox.is_running()
    assert standin.boxes()[0].ends_at == pytest.approx(standin.now() + 300, abs=20)


async def test_a_process_outlives_its_client_but_not_its_timeout(standin):
    sandbox = await AsyncSandbox.create()
    command = await sandbox.commands.run("echo early; exec sleep 999", background=True)
    await until(lambda: command.stdout)
    await command.disconnect()
    again = await sandbox.commands.connect(command.pid, timeout=0)
    standin.advance(60)
    with pytest.raises(e2b.CommandExitException) as ended:
        await again.wait()
    assert (ended.value.exit_code, ended.value.error, ended.value.stdout) == (-1, "signal: killed", "")
    standin.advance(31)
    with pytest.raises(e2b.NotFoundException):
        await sandbox.commands.connect(command.pid)


async def test_a_child_holds_back_the_end_and_survives_a_kill(standin):
    sandbox = await AsyncSandbox.create()
    assert (await sandbox.commands.run("(sleep 0.2; echo late) &")).stdout == "late\n"
    command = await sandbox.commands.run("sleep 999 & echo $$; wait", background=True)
    await until(lambda: command.stdout and sleepers(standin))
    assert int(command.stdout) == command.pid
    assert await command.kill()
    with pytest.raises(e2b.CommandExitException):
        await command.wait()
    assert sleepers(standin)
    assert not await command.kill()


async def test_a_stream_has_small_chunks_keep_alives_and_a_deadline(standin):
    sandbox, chunks = await AsyncSandbox.create(), []
    await sandbox.commands.run("head -c 3000000 /dev/zero", on_stdout=chunks.append)
    assert (sum(map(len, chunks)), max(map(len, chunks)) <= 32 * 1024) == (3_000_000, True)
    command = await sandbox.commands.run("sleep 999", background=True)
    before = standin.calls[-1].answered_bytes
    standin.advance(50)
    await until(lambda: standin.calls[-1].answered_bytes > before)
    standin.advance(10)
    with pytest.raises(e2b.TimeoutException, match="deadline exceeded"):
        await command.wait()


async def test_envd_moves_files_and_refuses_bad_calls(standin):
    sandbox, data = await AsyncSandbox.create(), b"\r\n\r\n" + bytes(range(256)) * 999 + b"\r\n"
    for options in ({}, {"gzip": True}):
        assert (await sandbox.files.write("a/b", data, **options)).path == "/home/user/a/b"
        assert await sandbox.files.read("~/a/b", "bytes") == data
    with pytest.raises(e2b.FileNotFoundException):
        await sandbox.files.read("missing")
    for options in ({"cmd": "true", "cwd": "/missing"}, {"cmd": "#" * 2**17}):
        with pytest.raises(e2b.InvalidArgumentException):
            await sandbox.commands.run(**options)
    standin.boxes()[0].envd.token = "another"
    with pytest.raises(e2b.AuthenticationException):
        await sandbox.commands.run("true")


@pytest.mark.parametrize(
    ("status", "from_api", "from_envd"),
    [
        (429, e2b.RateLimitException, e2b.RateLimitException),
        (500, e2b.SandboxException, e2b.SandboxException),
        (502, e2b.SandboxException, e2b.SandboxUnreachableException),
        (503, e2b.ServiceBusyException, e2b.SandboxUnreachableException),
    ],
)
async def test_refusals_reach_the_caller(standin, status, from_api, from_envd):
    sandbox = await AsyncSandbox.create(retries=0)
    standin.fail("/timeout", status)
    with pytest.raises(from_api):
        await sandbox.set_timeout(9)
    standin.fail("/Start", status, done=True)
    with pytest.raises(from_envd):
        await sandbox.commands.run("sleep 999")
    assert len(await sandbox.commands.list()) == 1
