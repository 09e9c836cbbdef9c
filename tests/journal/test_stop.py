"""Stopping a host's run, and its timeout, under each shell."""

import shlex
import subprocess
import sys

import pytest

from runjournal.journal import wrapper
from runjournal.journal.probe import look
from tests.support.processes import Gate, eventually, processes_of
from tests.support.shells import OWN_SESSION, Staged, commands_of, wrapper_of


@pytest.fixture(autouse=True)
def short_grace(monkeypatch):
    monkeypatch.setattr(wrapper, "STOP_GRACE_S", 1)


def sleepers(home):
    return sorted(argv[1] for argv in commands_of(home) if len(argv) == 2 and argv[1].startswith("90"))


async def test_stop_ends_every_descendant_and_no_bystander(run, home):
    other = Staged(run.shell, home, "key2")
    await other.start("exec sleep 908")
    with subprocess.Popen(["sleep", "909"]) as bystander:
        await run.start(f"""
            {OWN_SESSION} sleep 901 &
            ({OWN_SESSION} sleep 902 &)
            (env -i PATH="$PATH" RUNJOURNAL_HOME="$RUNJOURNAL_HOME" sleep 903 &)
            {OWN_SESSION} env -u RUNJOURNAL_RUN sh -c "trap '' TERM; exec sleep 904" &
            sleep 905 &
            wait
        """)
        try:
            await eventually(lambda: len(sleepers(home)) == 7)
            next(each for each in processes_of(home) if each.cmdline()[1:] == ["905"]).suspend()
            await wrapper.stop(run.shell, run.paths)
            assert sleepers(home) == ["908", "909"]
        finally:
            bystander.kill()
    assert await run.ending() == ("", 143)
    assert (await look(run.shell, other.paths)).wrapper == "alive"


async def test_the_agent_may_say_goodbye_even_if_all_was_suspended(run, monkeypatch):
    monkeypatch.setattr(wrapper, "STOP_GRACE_S", 30)
    gate = Gate()
    await run.start(f"trap 'echo bye; exit 5' TERM; {gate.sh}")
    await eventually(gate.reached)
    for process in [wrapper_of(run.paths), *wrapper_of(run.paths).children()]:
        process.suspend()
    await wrapper.stop(run.shell, run.paths)
    assert await run.ending() == ("bye\n", 5)


async def test_stop_finds_the_agent_of_a_dead_wrapper(run, home):
    await run.start("exec sleep 901", timeout_s=902)
    await eventually(lambda: sleepers(home) == ["901", "902"])
    wrapper_of(run.paths).kill()
    await wrapper.stop(run.shell, run.paths)
    assert commands_of(home) == []


async def test_stop_finds_what_a_finished_agent_left(run, home):
    await run.start(f"{OWN_SESSION} sleep 901 &")
    assert await run.ending() == ("", 0)
    await eventually(lambda: sleepers(home))
    await wrapper.stop(run.shell, run.paths)
    assert sleepers(home) == []


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets a process rename itself so")
async def test_a_process_cannot_hide_behind_its_name(run, home):
    gate = Gate()
    rename = "printf 'a) Z 1 (\\n\\303' >/proc/$$/comm"
    await run.start(f"sh -c {shlex.quote(f'{rename}; {gate.sh}')} & wait")
    await eventually(gate.reached)
    await wrapper.stop(run.shell, run.paths)
    assert [argv for argv in commands_of(home) if "/comm" in str(argv)] == []


async def test_a_stop_before_the_launch_keeps_the_agent_from_starting(run):
    await run.stage("echo ran")
    await wrapper.stop(run.shell, run.paths)
    await run.launch()
    assert await run.ending() == ("", 143)


async def test_a_reused_pid_is_not_the_wrapper(run):
    await run.stage("true")
    with subprocess.Popen(["sleep", "909"]) as bystander:
        try:
            run.file(".pid").symlink_to(f"{bystander.pid}:1:another-boot")
            assert (await look(run.shell, run.paths)).wrapper == "gone"
            await wrapper.stop(run.shell, run.paths)
            assert bystander.poll() is None
        finally:
            bystander.kill()


@pytest.mark.parametrize("first", ["", "trap '' TERM; kill 0; trap - TERM;"], ids=["plain", "after-kill-0"])
async def test_the_timeout_fires_with_no_host(run, home, first):
    await run.start(f"{first} ({OWN_SESSION} sleep 901 &); sleep 902", timeout_s=0.4)
    await eventually(lambda: not processes_of(home))
    assert (await run.ending())[1] in (143, 137)
    assert run.file(".timeout").exists()


@pytest.mark.parametrize("wait", [False, True])
async def test_an_agent_that_ends_first_leaves_no_timer(run, home, wait):
    gate = Gate()
    await run.start(gate.sh if wait else "true", timeout_s=901)
    await eventually(lambda: not wait or sleepers(home))
    gate.open()
    assert await run.ending() == ("", 0)
    await eventually(lambda: not processes_of(home))
    assert not run.file(".timeout").exists()
