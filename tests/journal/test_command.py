"""`journaled_command` under each shell."""

import asyncio
import os
import stat
import sys
from pathlib import Path

import pytest

from runjournal.errors import InvalidRequest
from runjournal.journal import JournalPaths, exit_sentinel_line, journal_paths, journaled_command
from runjournal.sandboxes import Local, Output
from tests.support.processes import Gate, eventually, processes_of
from tests.support.shells import ending, use_system, wrapper_of

REPORT = """
import os, signal, stat
kinds = [stat.filemode(os.fstat(fd).st_mode)[0] for fd in range(300) if os.path.exists(f"/dev/fd/{fd}")]
names = ["SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGALRM"]
ignored = [name for name in names if signal.getsignal(getattr(signal, name)) == signal.SIG_IGN]
print(kinds, ignored, oct(os.umask(0)), os.getsid(0) == os.getpgid(0) == os.getppid(), end="")
"""


async def start(shell, command, paths, before=""):
    assert await shell.run(before + journaled_command(command, paths)) == Output(0, b"", b"")


async def test_the_agent_is_detached_and_its_files_are_private(shell, paths):
    await start(shell, [sys.executable, "-ISc", REPORT], paths, "umask 002; exec 3>&1 9<&0; ")
    assert await ending(paths) == ("['c', '-', '-'] [] 0o2 True", 0)
    modes = [stat.S_IMODE(os.stat(path).st_mode) for path in (paths.dir, paths.journal, paths.stderr)]
    assert modes == [0o700, 0o600, 0o600]


async def test_with_neither_setsid_nor_perl_the_agent_still_leads_a_group(paths, tmp_path, monkeypatch):
    shell = Local(shell=[use_system("macos", tmp_path / "bin", monkeypatch)])
    (tmp_path / "bin" / "perl").unlink()
    await start(shell, [sys.executable, "-ISc", REPORT.replace("os.getsid(0) ==", "")], paths, "umask 2; ")
    assert await ending(paths) == ("['c', '-', '-'] [] 0o2 True", 0)


async def test_the_agent_outlives_its_launchers_group(shell, paths):
    gate = Gate()
    await shell.run(journaled_command(f"{gate.sh}; echo alive", paths) + "; kill -KILL 0")
    gate.open()
    assert await ending(paths) == ("alive\n", 0)


async def test_racing_and_late_launches_start_it_once(shell, paths):
    text = journaled_command("echo started", paths) + f" && test -e {paths.journal}"
    outputs = await asyncio.gather(*(shell.run(text) for _ in range(8)))
    await ending(paths)
    assert [*outputs, await shell.run(text)] == [Output(0, b"", b"")] * 9
    assert Path(paths.journal).read_text() == "started\n" + exit_sentinel_line(paths, 0)


async def test_a_journal_from_another_writer_is_left_alone(paths, home):
    os.mkdir(paths.dir)
    Path(paths.journal).write_text("theirs\n")
    await start(Local(), "echo ours", paths)
    await eventually(lambda: not processes_of(home))
    assert Path(paths.journal).read_text() == "theirs\n"


@pytest.mark.parametrize(
    ("command", "output", "code", "stderr"),
    [
        ("echo out; echo err >&2; exit 7", "out\n", 7, "err\n"),
        ("printf 'no newline'; cat", "no newline", 0, ""),
        ("kill -KILL $$", "", 137, ""),
        ("kill 0", "", 143, ""),
        ("trap '' QUIT USR1 INT; kill -QUIT 0; kill -USR1 0; kill -INT 0; exit 255", "", 255, ""),
    ],
)
async def test_endings(shell, paths, command, output, code, stderr):
    await start(shell, command, paths)
    assert await ending(paths) == (output, code)
    assert Path(paths.journal).read_text() == output + exit_sentinel_line(paths, code)
    assert Path(paths.stderr).read_text() == stderr


async def test_a_missing_program(shell, paths):
    await start(shell, ["no-such-program"], paths)
    assert await ending(paths) == ("", 127)
    assert "no-such-program" in Path(paths.stderr).read_text()


async def test_paths_are_quoted_even_where_the_name_is_not_safe(shell, tmp_path):
    odd = 'it\'s "$(: >made)" `: >made` *\n%s\\'
    paths = JournalPaths("r", str(tmp_path / odd), odd, "0" * 32)
    await start(shell, ["sh", "-c", 'printf %s "$0"', odd], paths)
    assert await ending(paths) == (odd, 0)
    assert sorted(os.listdir(paths.dir)) == [odd + suffix for suffix in (".err", ".ndjson", ".pid")]
    assert os.listdir() == []


async def test_a_folder_named_like_an_option(shell):
    paths = journal_paths("-r", "-runs")
    await start(shell, "echo hi", paths)
    assert await ending(paths) == ("hi\n", 0)


async def test_a_launch_that_cannot_open_its_files_fails(shell, paths):
    os.makedirs(paths.stderr)
    output = await shell.run(journaled_command(": >ran", paths))
    assert (output.exit_code, paths.stderr in output.stderr.decode(), os.listdir()) == (1, True, [])


async def test_the_wrapper_ignores_a_hangup(shell, paths):
    gate = Gate()
    await start(shell, f"{gate.sh}; exit 4", paths)
    await eventually(gate.reached)
    wrapper_of(paths).send_signal(1)
    gate.open()
    assert await ending(paths) == ("", 4)


@pytest.mark.parametrize("command", [[], "a\0", ["a", "\0"]])
def test_bad_commands(command, paths):
    with pytest.raises(InvalidRequest):
        journaled_command(command, paths)


async def test_the_default_folder_must_be_this_users_own(shell, monkeypatch):
    Path("shared").symlink_to(os.path.abspath("."))
    monkeypatch.setattr("runjournal.journal.wrapper.DEFAULT_DIR", folder := os.path.abspath("shared"))
    output = await shell.run(journaled_command("true", journal_paths("r", folder)))
    assert output == Output(1, b"", f"{folder} belongs to another user\n".encode())
