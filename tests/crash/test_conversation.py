"""A real host that is frozen or killed at each step of a conversation."""

import signal
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.agui import assert_valid, customs
from tests.support.cli import chunks, parse_lines, read_until
from tests.support.processes import Gate, journal_files, processes_of, until
from tests.support.puppets import install_puppet, stdin_read, tools_run

HOST = [sys.executable, str(Path(__file__).with_name("frozen_host.py"))]
# Its lines to the agent are: initialize, session/new, session/prompt, the answer, and the end.
STEPS = [f"{when} line {number}" for number in range(5) for when in ("before", "after")]


def frozen_host(cli, step, prompt):
    install_puppet()
    host = cli.spawn(step, prompt, "two-way", program=HOST)
    until(lambda: psutil.Process(host.pid).status() == psutil.STATUS_STOPPED)
    return host


def assert_said_once(events, home):
    assert_valid(events)
    assert [value["outcome"] for value in customs(events, "approval.resolved")] == ["approved"]
    assert [line.get("method") for line in stdin_read()] == [
        "initialize",
        "session/new",
        "session/prompt",
        None,
    ]
    assert (tools_run(), events[-1]["outcome"]) == (["build"], {"type": "success"})
    until(lambda: not processes_of(home))
    assert journal_files(home) == []


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGCONT])
@pytest.mark.parametrize("step", STEPS)
def test_the_next_host_ends_the_conversation_and_the_first_changes_nothing(cli, home, step, fate):
    host = frozen_host(cli, step, "ask build")
    if fate == signal.SIGKILL:
        host.kill()
    other = cli.spawn("attach", "r", "--json")
    seen = read_until(other, lambda event: event.get("name") == "approval.requested")
    # The first host's rule may have answered already.
    cli("approve", "r", "1", status=None)
    seen += parse_lines(other.stdout.read())
    host.send_signal(signal.SIGCONT)
    woken = parse_lines(host.communicate()[0])
    assert woken == (seen if fate == signal.SIGCONT else seen[: len(woken)])
    assert_said_once(chunks(seen), home)


def test_a_host_that_wakes_during_the_run_writes_to_the_inbox_to_no_effect(cli, home):
    host, gate = frozen_host(cli, "before line 3", "ask build\ngate gate"), Gate()
    other = cli.spawn("attach", "r", "--json")
    until(gate.reached)
    [line] = home.glob("journals/*/inbox/3")
    delivered = line.stat().st_ino
    with line.open():
        host.send_signal(signal.SIGCONT)
        until(lambda: line.stat().st_ino != delivered)
    gate.open()
    seen = parse_lines(other.communicate()[0])
    assert parse_lines(host.communicate()[0]) == seen
    assert_said_once(chunks(seen), home)
