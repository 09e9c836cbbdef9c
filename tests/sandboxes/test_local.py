import asyncio
import os
import shutil
import stat
from contextlib import aclosing

import pytest
from msgspec.structs import replace

from runjournal.errors import InvalidRequest, SandboxError, SandboxUnreachable
from runjournal.sandboxes import Local, Mount, Output
from tests.support.processes import Gate, eventually, processes_of
from tests.support.shells import OWN_SESSION, SYSTEMS, use_system


@pytest.fixture(params=SYSTEMS[:3])
def shell(request, tmp_path, monkeypatch):
    return Local(shell=[use_system(request.param, tmp_path / "bin", monkeypatch)])


async def test_run_passes_exact_bytes(shell):
    data = bytes(range(256)) * 8000
    assert await shell.run("cat; echo no >&2; exit 3", data) == Output(3, data, b"no\n")
    assert await shell.run("cat") == Output(0, b"", b"")
    assert await shell.run("echo unread", data) == Output(0, b"unread\n", b"")


async def test_the_hosts_own_variables_are_withheld(monkeypatch):
    for name in ("RUNJOURNAL_TOKEN", "RUNJOURNAL_STORE", "RUNJOURNAL_RUN", "OTHER"):
        monkeypatch.setenv(name, "value")
    assert (await Local().run("env | grep =value$")).stdout == b"OTHER=value\n"


async def test_a_missing_shell_is_unreachable():
    with pytest.raises(SandboxUnreachable, match="cannot start"):
        await Local(shell=["no-such-shell"]).run("true")


@pytest.mark.parametrize("script", ["{gate}; true", "({gate}) | cat", "({gate}) &"])
async def test_cancelling_a_run_ends_all_of_the_script(shell, home, script):
    gate = Gate()
    task = asyncio.ensure_future(shell.run(script.format(gate=gate.sh), b"x" * 1_000_000))
    await eventually(gate.reached)
    task.cancel()
    assert (await asyncio.wait([task], timeout=30))[0] and task.cancelled()
    await eventually(lambda: not processes_of(home))


async def test_cancelling_does_not_wait_for_what_was_detached(home):
    gate = Gate()
    task = asyncio.ensure_future(Local().run(f"exec 3<&0; {OWN_SESSION} sh -c '{gate.sh}' &", b"x" * 999_999))
    await eventually(gate.reached)
    task.cancel()
    assert (await asyncio.wait([task], timeout=30))[0] and processes_of(home)


@pytest.mark.parametrize("end", ["", "exit 3"])
async def test_stream_yields_stdout_alone_to_its_end(shell, home, end):
    script = f"head -c 3000000 /dev/zero >&2; cat; printf 'a\\0\\377'; {end}"
    async with asyncio.timeout(30):
        assert b"".join([data async for data in shell.stream(script)]) == b"a\0\xff"
    await eventually(lambda: not processes_of(home))


@pytest.mark.parametrize("rest", ["sleep 900 & sleep 900", "cat /dev/zero"])
async def test_closing_a_stream_kills_its_script(shell, home, rest):
    async with asyncio.timeout(30), aclosing(shell.stream(f"trap '' TERM; echo up; {rest}")) as stream:
        assert (await anext(stream)).startswith(b"up\n")
    await eventually(lambda: not processes_of(home))


async def test_scripts_run_in_the_workspace_or_not_at_all(tmp_path):
    workspace = tmp_path / "it's 100%s"
    workspace.mkdir()
    sandbox = Local(workspace)
    place = await sandbox.place(None, None)
    assert (await sandbox.run("pwd")).stdout == f"{workspace}\n".encode()
    workspace.rmdir()
    with pytest.raises(SandboxUnreachable, match="100%s"):
        await sandbox.run(": >made")
    # A host must still be able to stop the run and clean up.
    shell = await sandbox.connect(place)
    assert ((await shell.run("echo yes")).stdout, os.listdir()) == (b"yes\n", [])


async def test_a_place_is_private_and_never_destroyed(home, tmp_path):
    place = await Local().place(None, None)
    assert (place.kind, place.workdir, place.journal_dir) == ("local", os.getcwd(), str(home / "journals"))
    assert [stat.S_IMODE(os.stat(path).st_mode) for path in (home, place.journal_dir)] == [0o700, 0o700]
    assert await Local(tmp_path).place(Mount("."), place) == place
    await Local().release(place, "run", destroy=True)
    assert os.path.isdir(place.workdir)


async def test_a_place_is_reached_only_through_the_same_state_folder(home, tmp_path):
    place = await Local().place(None, None)
    assert Local(home=tmp_path / "other").reaches(place)
    assert not Local().reaches(replace(place, kind="docker"))
    assert not Local().reaches(replace(place, address={}))
    shutil.rmtree(home)
    assert not Local().reaches(place)
    await Local().place(None, None)
    assert not Local().reaches(place)


async def test_places_that_cannot_be(home):
    with pytest.raises(InvalidRequest, match="not a folder"):
        await Local().place(Mount("absent"), None)
    home.touch()
    with pytest.raises(SandboxError, match="cannot write to the state folder"):
        await Local().place(None, None)
    os.rmdir(os.getcwd())
    for workspace in (None, Mount("./"), Mount("..")):
        with pytest.raises(InvalidRequest, match="not a folder"):
            await Local().place(workspace, None)
