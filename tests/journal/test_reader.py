"""`read_journal`, by each way of reading."""

import asyncio
import os
import subprocess
import sys
from contextlib import aclosing
from functools import partial
from pathlib import Path

import pytest

from runjournal import limits
from runjournal.errors import InvalidRequest, JournalDamaged, SandboxUnreachable
from runjournal.journal import (
    JournalAttachUnavailableError,
    JournalLine,
    exit_sentinel_line,
    files,
    journal_paths,
    journal_read_strategy,
    journaled_command,
    read_journal,
    reader,
)
from runjournal.sandboxes import Capabilities, Local
from tests.support.processes import Gate, eventually, processes_of, until
from tests.support.shells import Tampered, use_system, wrapper_of

WAYS = ["direct-follow", "direct-poll", "dash-follow", "dash-poll", "busybox-follow", "busybox-poll"]


@pytest.fixture(params=[*WAYS, "macos-follow", "macos-poll"])
def read(request, paths, tmp_path, monkeypatch):
    system, strategy = request.param.split("-")
    shell = Local()
    if system != "direct":
        shell = Local(shell=[use_system(system, tmp_path / "bin", monkeypatch)], direct_reads=False)
    monkeypatch.setattr(files, "QUIET_S", 0.05)
    monkeypatch.setattr(reader, "_LOOK_INTERVAL_S", 0.05)
    return partial(read_journal, shell, paths, strategy=strategy, poll_interval=0.01)


def append(paths, data):
    os.makedirs(paths.dir, exist_ok=True)
    with open(paths.journal, "ab") as file:
        file.write(data if isinstance(data, bytes) else data.encode())


async def all_of(lines):
    return [(line.line, line.end_position) async for line in lines]


async def test_a_read_resumes_after_any_line(read, paths):
    sentinel = exit_sentinel_line(paths, 7)
    append(paths, "é\r\n\n\0\u2028".encode() + b"\xff\nlast" + sentinel.encode() + b"later\n")
    lines = [("é\r", 4), ("", 5), ("\0\u2028\ufffd", 11), ("last", 15), (sentinel[:-1], 73)]
    for count, position in enumerate([0, 4, 5, 11, 15, 73]):
        assert await all_of(read(from_byte=position)) == lines[count:]
    assert await all_of(read(from_byte=12)) == [("ast", 15), lines[-1]]


async def test_a_read_from_any_byte_ends(paths):
    journal = "one\ntwo" + exit_sentinel_line(paths, 0) + "later\n"
    append(paths, journal)
    for position in range(len(journal) + 1):
        ends = [end for _, end in await all_of(read_journal(Local(), paths, from_byte=position))]
        assert ends == [end for end in (4, 7, 65) if position < end and position <= 7]


async def test_a_line_written_in_pieces_comes_whole(read, paths):
    append(paths, b"first\n\xe6")
    async with aclosing(read()) as lines:
        assert await anext(lines) == JournalLine("first", 6)
        append(paths, b"\x97\xa5\n\xf0\x9f")
        assert await anext(lines) == JournalLine("日", 10)
        append(paths, b"\x98\x80\n" + exit_sentinel_line(paths, 0).encode()[:20])
        assert await anext(lines) == JournalLine("😀", 15)
        append(paths, exit_sentinel_line(paths, 0)[20:])
        assert await all_of(lines) == [(exit_sentinel_line(paths, 0)[:-1], 73)]


async def test_a_backlog_of_many_reads(read, paths):
    lines = [f"{n:01000}" for n in range(5000)]
    append(paths, "\n".join([*lines, exit_sentinel_line(paths, 0)]))
    assert [line for line, _ in await all_of(read())][:-1] == lines


async def test_an_overlong_line_is_skipped(paths, monkeypatch):
    monkeypatch.setattr(limits, "LINE_BYTES", 4)
    append(paths, "12345\n1234\n123456" + exit_sentinel_line(paths, 0))
    lines = [line async for line in read_journal(Local(), paths)]
    assert lines[:-1] == [JournalLine("", 6, 5), JournalLine("1234", 11), JournalLine("", 17, 6)]


@pytest.mark.parametrize("exists", [False, True])
async def test_no_first_byte_is_a_stall(read, paths, exists):
    if exists:
        append(paths, "")
    with pytest.raises(JournalAttachUnavailableError, match=r"within 0\.05 s") as stall:
        await all_of(read(first_byte_timeout=0.05))
    assert (stall.value.reason, os.path.exists(paths.journal)) == ("journal-stalled", exists)


async def test_silence_after_the_first_byte_is_no_stall(read, paths):
    append(paths, "a")
    asyncio.get_running_loop().call_later(0.2, append, paths, exit_sentinel_line(paths, 0))
    assert (await all_of(read(first_byte_timeout=0.01)))[0] == ("a", 1)


@pytest.mark.parametrize("output", ["", "said\n"])
async def test_a_dead_wrapper_is_an_error(read, paths, output):
    gate, seen = Gate(), []
    await read.args[0].run(journaled_command(f"printf '{output}'; {gate.sh}", paths))
    await eventually(gate.reached)
    wrapper_of(paths).kill()
    with pytest.raises(JournalAttachUnavailableError, match="wrapper died"):
        async for line in read(first_byte_timeout=30):
            seen.append(line.line)
    assert seen == output.split()


@pytest.mark.parametrize("damage", [partial(os.truncate, length=4), os.unlink], ids=["truncated", "deleted"])
async def test_a_damaged_journal_is_an_error_and_repeats_nothing(read, paths, damage):
    append(paths, "one\ntwo\n")
    async with aclosing(read()) as lines:
        assert [(await anext(lines)).line, (await anext(lines)).line] == ["one", "two"]
        damage(paths.journal)
        with pytest.raises(JournalDamaged):
            await anext(lines)


@pytest.mark.parametrize("ended", [False, True])
async def test_a_position_past_the_end_is_an_error(paths, ended):
    append(paths, exit_sentinel_line(paths, 0) if ended else "")
    with pytest.raises(JournalDamaged):
        await all_of(read_journal(Local(), paths, from_byte=100))


async def test_a_follower_that_dies_is_replaced(shell, paths, home):
    append(paths, "one\n")
    async with aclosing(files.read_chunks(shell, paths.journal, 0)) as chunks:
        assert await anext(chunks) == b"one\n"
        while not processes_of(home):
            assert await anext(chunks) == b""
        os.killpg(os.getpgid(min(process.pid for process in processes_of(home))), 9)
        append(paths, "two\n")
        assert await anext(chunk async for chunk in chunks if chunk) == b"two\n"


async def test_closing_or_cancelling_a_reader_leaves_no_follower(shell, paths, home):
    append(paths, "one\n")
    async with aclosing(read_journal(shell, paths)) as lines:
        await anext(lines)
        append(paths, "two\n")
        await anext(lines)
        assert processes_of(home)
    await eventually(lambda: not processes_of(home))
    task = asyncio.ensure_future(all_of(read_journal(shell, paths)))
    await eventually(lambda: len(processes_of(home)) > 2)
    task.cancel()
    await asyncio.wait([task])
    await eventually(lambda: not processes_of(home))


def test_a_killed_reader_leaves_no_follower(shell, paths, home, tmp_path):
    program = f"""
import asyncio
from runjournal.journal import journal_paths, read_journal
from runjournal.sandboxes import Local
async def main():
    shell = Local(shell=["sh"], direct_reads=False)
    async for line in read_journal(shell, journal_paths("run-1", {paths.dir!r})):
        print(line.line, flush=True)
asyncio.run(main())
"""
    append(paths, "one\n")
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"one\n"
        append(paths, "two\n")
        assert process.stdout.readline() == b"two\n"
        followers = len(processes_of(home)) - 1
        process.kill()
    assert followers > 0
    until(lambda: not processes_of(home))


async def test_a_relative_folder_is_the_shells(tmp_path):
    shell, paths = Local(tmp_path), journal_paths("r", "relative")
    await shell.run(journaled_command("echo hi", paths))
    assert (await all_of(read_journal(shell, paths, first_byte_timeout=5)))[0] == ("hi", 3)
    assert Path(tmp_path, paths.journal).exists()


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("killable", [False, True])
async def test_the_strategy_comes_from_capabilities(paths, background, killable, monkeypatch):
    shell, streams = Local(), []
    shell.capabilities = Capabilities(
        background_processes=background, killable_processes=killable, durable_filesystem=False
    )
    monkeypatch.setattr(shell, "stream", lambda script: streams.append(script) or Local().stream(script))
    append(paths, "one\n")
    async with aclosing(read_journal(shell, paths)) as lines:
        await anext(lines)
        append(paths, exit_sentinel_line(paths, 0))
        await all_of(lines)
    expected = ("follow", 1) if background and killable else ("poll", 0)
    assert (journal_read_strategy(shell), len(streams)) == expected


async def test_a_banner_and_crlf_do_not_harm_a_frame(paths):
    append(paths, bytes(range(256)))
    shell = Tampered(lambda script, output: b"Welcome\n" + output.replace(b"\n", b"\r\n"))
    assert await files.read_range(shell, paths.journal, 0, 999) == (256, bytes(range(256)))


async def test_a_cut_or_garbled_frame_is_refused(paths):
    append(paths, "twelve bytes")
    whole = b"runjournal:12 12\ndHdlbHZlIGJ5dGVz\n."
    cut = [whole[:end] for end in range(len(whole))]
    for frame in [*cut, whole + b"\nlogout", whole.replace(b"bH", b"b!H"), whole + b"AAAA"]:
        with pytest.raises(SandboxUnreachable):
            await files.read_range(Tampered(lambda *_, frame=frame: frame), paths.journal, 0, 99)
    assert await files.read_range(Tampered(lambda *_: whole), paths.journal, 0, 99) == (12, b"twelve bytes")


async def test_ranges(shell, paths):
    assert await files.read_range(shell, paths.journal, 0, 9) is None
    append(paths, "0123456789")
    for offset, limit, data in [
        (2, 3, b"234"),
        (8, 9, b"89"),
        (-3, 9, b"789"),
        (-99, 2, b"01"),
        (11, 1, b""),
    ]:
        assert await files.read_range(shell, paths.journal, offset, limit) == (10, data)
        assert await files.read_range(Local(), paths.journal, offset, limit) == (10, data)


@pytest.mark.parametrize(
    "bad", [{"from_byte": -1}, {"strategy": "tail"}, {"poll_interval": -1}, {"first_byte_timeout": -1}]
)
async def test_bad_arguments(paths, bad):
    append(paths, exit_sentinel_line(paths, 0))
    with pytest.raises(InvalidRequest):
        await all_of(read_journal(Local(), paths, **bad))
