"""Staging, launching, revoking and removing a host's run, under each shell."""

import asyncio
import json
import os
import shutil
import stat
import sys
import time
from pathlib import Path

import pytest

from runjournal.errors import SandboxUnreachable, StartFailed
from runjournal.journal import journal_paths, journaled_command, wrapper
from runjournal.journal.probe import Sighting, look
from runjournal.sandboxes import Local
from tests.support.processes import Gate, eventually, processes_of
from tests.support.shells import NONCE, Staged, Tampered, commands_of, wrapper_of
from tests.support.tools import need_program

ODD = [
    "",
    "it's",
    '"a" \\ \\n',
    "two\n\nlines\n",
    "$(: >made) `: >made` $HOME",
    "* ~ %s",
    " é日本😀\x01\x7f\t ",
]
ECHO = """
import json, os, sys
print(json.dumps([sys.argv[1:], [os.environ[f"V{n}"] for n in range(7)], os.environ["KEY"], os.getcwd()]))
print(sys.stdin.buffer.read().hex(), oct(os.umask(0)), *(name for name in os.environ if "_rj" in name))
"""


def files_with(folder, text):
    return sorted(path.name for path in folder.iterdir() if path.is_file() and text in path.read_text())


async def test_everything_arrives_exactly(shell, tmp_path):
    run, workdir = Staged(shell, tmp_path / "it's $(state)\n"), tmp_path / "a 'b'\n$c"
    workdir.mkdir()
    prompt, secret = bytes(range(256)) * 1000, "".join(ODD)
    umask = os.umask(0o027)
    try:
        await run.start(
            [sys.executable, "-ISc", ECHO, *ODD],
            env={f"V{n}": value for n, value in enumerate(ODD)},
            secrets={"KEY": secret},
            stdin=prompt,
            workdir=workdir,
        )
    finally:
        os.umask(umask)
    output, code = await run.ending()
    given, rest = output.splitlines()
    assert (json.loads(given), code) == ([ODD, ODD, secret, str(workdir)], 0)
    assert rest == f"{prompt.hex()} 0o27"
    assert await wrapper.read_secrets(shell, run.paths, 1) == [secret]
    assert os.listdir() == os.listdir(workdir) == []


async def test_nothing_private_is_in_an_argv_or_left_behind(run, home, monkeypatch):
    scripts, run_script = [], run.shell.run
    monkeypatch.setattr(run.shell, "run", lambda text, stdin: scripts.append(text) or run_script(text, stdin))
    gate = Gate()
    private = {"secrets": {"KEY": "the-secret"}, "stdin": b"the-prompt", "timeout_s": 600}
    os.mkdir(".git")
    await run.stage("echo its host died before the commit", ticket=2, **private)
    await run.start(gate.sh, **private)
    await eventually(gate.reached)
    argvs = str([scripts, commands_of(home)])
    assert [word for word in (NONCE, "the-secret", "the-prompt") if word in argvs] == []
    family = [wrapper_of(run.paths), *wrapper_of(run.paths).children()]
    assert len(family) == 3 and NONCE not in str([process.environ() for process in family])
    gate.open()
    await run.ending()
    assert files_with(run.folder, NONCE) == ["run.ndjson"]
    assert files_with(run.folder, "the-prompt") == []
    assert files_with(run.folder, "the-secret") == ["1.mask", "2.mask"]
    made = [path for path in [run.folder, *run.folder.rglob("*")] if not path.is_symlink()]
    assert {stat.S_IMODE(path.stat().st_mode) for path in made} == {0o600, 0o700}


async def test_racing_and_late_launches_start_it_once(run):
    await run.stage("echo started >>starts; echo done")
    await asyncio.gather(*(run.launch() for _ in range(8)))
    assert await run.ending() == ("done\n", 0)
    assert not await wrapper.revoke(run.shell, run.paths)
    await wrapper.remove(run.shell, run.paths, keep_journal=True)
    await run.launch()
    assert await run.ending() == ("done\n", 0)
    with open("starts") as starts:
        assert starts.read() == "started\n"


async def test_a_launch_and_a_revoke_agree_on_who_won(shell, home):
    async def race(run, delay_s):
        await run.stage("true")
        launch = asyncio.ensure_future(run.launch())
        await asyncio.sleep(delay_s)
        revoked = await wrapper.revoke(shell, run.paths)
        (error,) = await asyncio.gather(launch, return_exceptions=True)
        assert revoked == isinstance(error, StartFailed) != run.file(".ndjson").exists()

    for n in range(5):
        await race(Staged(shell, home, f"key{n}"), n * 0.003)


@pytest.mark.parametrize("step", [wrapper.revoke, wrapper.remove])
async def test_a_late_launch_starts_nothing(run, home, step):
    await run.stage(": >ran")
    await step(run.shell, run.paths)
    before = sorted(home.rglob("*"))
    with pytest.raises(StartFailed):
        await run.launch()
    await eventually(lambda: not processes_of(home))
    assert (os.listdir(), sorted(home.rglob("*"))) == ([], before)


@pytest.mark.parametrize("keep_journal", [False, True])
async def test_a_wrapper_paused_until_after_clean_up_starts_nothing(run, home, keep_journal):
    await run.stage(": >ran")
    gate, ticket = Gate(), run.folder / "1.ticket"
    ticket.write_text(
        f"_pause() {{ {gate.sh}; }}\n" + ticket.read_text().replace("\n_rj_begin\n", "\n_pause; _rj_begin\n")
    )
    launch = asyncio.ensure_future(run.launch())
    await eventually(gate.reached)
    await wrapper.remove(run.shell, run.paths, keep_journal=keep_journal)
    gate.open()
    with pytest.raises(StartFailed):
        await launch
    assert (os.listdir(), run.file(".ndjson").exists(), run.folder.exists()) == ([], False, keep_journal)


async def test_unstage_removes_only_its_own_ticket(run):
    await run.stage("true", ticket=1)
    await run.stage("true", ticket=2)
    await wrapper.unstage(run.shell, run.paths, 1, ended=True)
    assert sorted(os.listdir(run.folder)) == ["2.door", "2.mask", "2.stdin", "2.ticket"]
    assert await wrapper.read_secrets(run.shell, run.paths, 1) is None
    await wrapper.unstage(run.shell, run.paths, 2, ended=True)
    assert not run.folder.exists()


async def test_every_launch_of_what_cannot_start_hears_why(run):
    await run.stage(["absent"], install_hint="Install it", stdin=b"x" * 1_000_000)
    for _ in range(2):
        with pytest.raises(StartFailed, match=r"^command not found: absent\. Install it$") as refusal:
            await wrapper.launch(run.shell, run.paths, 1)
        assert refusal.value.exit_code == 127
    await run.stage("true", workdir="absent", ticket=2)
    with pytest.raises(StartFailed, match="absent is not a folder"):
        await wrapper.launch(run.shell, run.paths, 2)
    assert not run.file(".ndjson").exists()


async def test_a_folder_that_cannot_be_written_is_refused_when_staged(run, home):
    home.write_text("")
    with pytest.raises(StartFailed, match="cannot write to"):
        await run.stage("true")


async def test_the_command_is_found_on_the_runs_own_path(run, tmp_path):
    shutil.copy(need_program("bash"), tmp_path / "agent")
    await run.start(["agent", "-c", "echo $PATH"], env={"PATH": str(tmp_path)})
    assert await run.ending() == (f"{tmp_path}\n", 0)


async def test_no_answer_is_never_a_yes(home):
    run = Staged(Tampered(lambda script, output: b""), home)
    for step in (wrapper.revoke, wrapper.stop, wrapper.remove):
        with pytest.raises(SandboxUnreachable):
            await step(run.shell, run.paths)


async def test_the_wrapper_notes_when_the_agent_exited(run):
    started = time.time()
    await run.start("true")
    await run.ending()
    assert started - 2 < int(run.file(".exit").read_text()) <= time.time()


async def test_a_glance_agrees_with_the_shell():
    direct, shell, paths, gate = Local(), Local(direct_reads=False), journal_paths("r", Path.cwd()), Gate()
    await direct.run(journaled_command(f"echo out; echo error >&2; {gate.sh}", paths))
    await eventually(gate.reached)
    assert await look(direct, paths) == await look(shell, paths) == Sighting("alive", 4, 6)
    # Another process has the pid now.
    marker = Path(f"{paths.base}.pid")
    pid, started, boot = os.readlink(marker).split(":")
    marker.unlink()
    marker.symlink_to(f"{pid}:{started}0:{boot}")
    assert (await look(direct, paths)).wrapper == "gone"
