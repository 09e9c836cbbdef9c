"""The feeder of a two-way agent's stdin, under each shell."""

import asyncio
from pathlib import Path

import pytest

from runjournal.journal import wrapper
from runjournal.journal.inbox import deliver, inbox_path
from runjournal.sandboxes import Local
from runjournal.talk import Brief
from tests.support.processes import Gate, eventually, processes_of
from tests.support.shells import OWN_SESSION, commands_of, wrapper_of

pytestmark = pytest.mark.anyio

BRIEF = Brief(label="agent", permissions="ask")
LONG = "한글 $(x) '\\ ".encode() * 200_000 + b"\n"


async def test_each_line_is_fed_whole_once_and_in_order_whoever_delivers_it(run, home):
    await run.start("exec cat", brief=BRIEF, stdin=b"not for its stdin")
    lines = [b"first\n", LONG, b"last\n", b"", b"after the end\n"]
    # Through the shell and directly, twice each, and the later lines first.
    await asyncio.gather(
        *(
            deliver(shell, run.paths, number, line)
            for number, line in reversed(list(enumerate(lines)))
            for shell in (run.shell, Local()) * 2
        )
    )
    assert await run.ending() == (b"".join(lines[:3]).decode(), 0)
    await eventually(lambda: not processes_of(home))


async def test_a_delivery_that_was_cut_short_feeds_nothing(run):
    class Cutting(Local):
        async def run(self, script, stdin=b""):
            return await run.shell.run(script, stdin[:3])

    await run.start("exec cat", brief=BRIEF)
    with pytest.raises(wrapper.SandboxUnreachable):
        await deliver(Cutting(direct_reads=False), run.paths, 0, b"whole\n")
    for number, line in enumerate([b"whole\n", b""]):
        await deliver(run.shell, run.paths, number, line)
    assert await run.ending() == ("whole\n", 0)


@pytest.mark.parametrize("unread", [b"", LONG], ids=["waiting", "blocked"])
async def test_an_agent_that_exits_with_its_inbox_open_leaves_no_feeder(run, home, unread):
    gate = Gate()
    await run.start(f"{gate.sh}; exit 3", brief=BRIEF)
    if unread:
        await deliver(run.shell, run.paths, 0, unread)
        await eventually(lambda: any(argv[:1] == ["cat"] for argv in commands_of(home)))
    gate.open()
    assert await run.ending() == ("", 3)
    await eventually(lambda: not processes_of(home))


async def test_a_stop_finds_the_feeder_of_a_killed_wrapper(run, home):
    await run.start("echo up; exec sleep 600", brief=BRIEF)
    await eventually(lambda: ["sleep", "600"] in commands_of(home))
    for process in [
        wrapper_of(run.paths),
        *(p for p in processes_of(home) if p.cmdline() == ["sleep", "600"]),
    ]:
        process.kill()
    await wrapper.stop(run.shell, run.paths)
    assert processes_of(home) == []


async def test_a_stop_finds_what_was_orphaned_after_it_was_noted(run, home):
    gate = Gate()
    child = f'env -i RUNJOURNAL_HOME="$RUNJOURNAL_HOME" {OWN_SESSION} /bin/sleep 600'
    await run.start(f"({child} & {gate.sh}); : >orphaned; exec cat", brief=BRIEF)
    await eventually(lambda: ["/bin/sleep", "600"] in commands_of(home))
    await wrapper.note_processes(run.shell, run.paths)
    gate.open()
    await eventually(Path("orphaned").exists)
    await wrapper.stop(run.shell, run.paths)
    await eventually(lambda: not processes_of(home))


@pytest.mark.parametrize("keep_journal", [False, True])
async def test_a_delivery_after_the_clean_up_leaves_nothing(run, keep_journal):
    await run.start("true", brief=BRIEF)
    await run.ending()
    await wrapper.remove(run.shell, run.paths, keep_journal=keep_journal)
    for shell in (run.shell, Local()):
        await deliver(shell, run.paths, 0, b"late\n")
    assert (run.folder.exists(), Path(inbox_path(run.paths)).exists()) == (keep_journal, False)
