"""`await_attachable_journal`, `probe_run_exit` and `align_to_stored_log`."""

import os
from pathlib import Path

import pytest

from runjournal.journal import (
    ExitProbe,
    JournalAttachUnavailableError,
    JournalReplayDivergedError,
    align_to_stored_log,
    await_attachable_journal,
    exit_sentinel_line,
    journaled_command,
    probe_run_exit,
)
from runjournal.sandboxes import Local
from tests.support.processes import Gate, eventually, processes_of
from tests.support.shells import Tampered, ending, wrapper_of


def write(paths, text):
    os.makedirs(paths.dir, exist_ok=True)
    Path(paths.journal).write_text(text)


@pytest.mark.parametrize(
    ("status", "reason"),
    [(None, "unknown-run"), ("completed", "terminal-run"), ("running", "journal-stalled")],
)
async def test_attaching_needs_a_journal_and_nothing_else(paths, status, reason):
    async def status_of(run_id):
        return {"run-1": status}[run_id]

    with pytest.raises(JournalAttachUnavailableError) as refusal:
        await await_attachable_journal(Local(), paths, status_of, timeout=0.02)
    assert (refusal.value.run_id, refusal.value.reason, os.path.exists(paths.dir)) == ("run-1", reason, False)
    write(paths, "")
    await await_attachable_journal(Local(), paths, status_of, timeout=0.02)


async def test_attaching_waits_through_a_store_error(paths):
    steps = [lambda: 1 / 0, lambda: "starting", lambda: write(paths, "") or "completed"]

    async def status_of(run_id):
        return steps.pop(0)()

    await await_attachable_journal(Local(), paths, status_of, timeout=0)
    assert steps == []


async def test_probing_a_run_from_start_to_end(shell, paths):
    gate = Gate()
    assert await probe_run_exit(shell, paths) == ExitProbe("unknown")
    await shell.run(journaled_command(f"printf partial; {gate.sh}; exit 3", paths))
    assert await probe_run_exit(shell, paths) == ExitProbe("running")
    gate.open()
    await ending(paths)
    assert await probe_run_exit(shell, paths) == ExitProbe("finished", 3)
    assert await probe_run_exit(Tampered(lambda *_: b""), paths) == ExitProbe("unknown")


async def test_probing_a_dead_wrapper(shell, paths, home):
    await shell.run(journaled_command(Gate().sh, paths))
    wrapper = wrapper_of(paths)
    wrapper.kill()
    await eventually(lambda: wrapper not in processes_of(home))
    assert await probe_run_exit(shell, paths) == ExitProbe("lost")


async def test_output_after_the_sentinel_does_not_make_a_run_lost(paths, home):
    gate = Gate()
    await Local().run(journaled_command(f"({gate.sh}; printf '%9000s\\n' late) & exit 3", paths))
    await ending(paths)
    gate.open()
    await eventually(lambda: not processes_of(home))
    assert await probe_run_exit(Local(), paths) == ExitProbe("finished", 3)


async def test_probing_another_writers_journal(paths):
    write(paths, "x" * 9000 + exit_sentinel_line(paths, 1) + exit_sentinel_line(paths, 2))
    assert await probe_run_exit(Local(), paths) == ExitProbe("finished", 2)
    write(paths, exit_sentinel_line(paths, 1)[:-1])
    assert await probe_run_exit(Local(), paths) == ExitProbe("running")


async def aligned(replayed, stored, **options):
    return [event async for event in align_to_stored_log(replayed, stored, **options)]


async def test_alignment_yields_only_the_rest():
    async def slowly(items):
        for item in items:
            yield item

    for count in range(4):
        assert await aligned("abc", "abc"[:count]) == list("abc"[count:])
        assert await aligned(slowly("abc"), slowly("abc"[:count])) == list("abc"[count:])
    assert await aligned("abc", "XaYbZ", made_by_host=str.isupper) == ["c"]
    assert await aligned([{"a": 1, "timestamp": 2}, {"b": 2}], [{"timestamp": 1, "a": 1}]) == [{"b": 2}]


@pytest.mark.parametrize(
    ("replayed", "stored", "facts"),
    [("axc", "Xab", (2, "b", "x")), ("a", "ab", (1, "b", None)), ([], [None], (0, None, None))],
)
async def test_alignment_raises_at_the_first_difference(replayed, stored, facts):
    with pytest.raises(JournalReplayDivergedError) as error:
        await aligned(replayed, stored, made_by_host=lambda event: event == "X")
    assert (error.value.index, error.value.stored, error.value.replayed) == facts
