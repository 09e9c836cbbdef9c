"""Real host processes are killed or frozen at each step. The transcript is an undisturbed run's each time."""

import json
import signal
import sys
from pathlib import Path

import psutil
import pytest

from runjournal import Host
from tests.support.cli import chunks, parse_lines, read_until
from tests.support.hosting import sh
from tests.support.processes import Gate, eventually, journal_files, processes_of, until
from tests.support.translating import ndjson, run_events, text_delta

OUTPUT = (Path(__file__).parent.parent / "formats/claude_recordings/multi_step.ndjson").read_bytes()
EXPECTED = run_events("claude", OUTPUT)
STEPS = [
    f"{when} {step}"
    for step in ("stage", "launch", "events", "last commit", "remove")
    for when in ("before", "after")
]


@pytest.fixture
def script():
    Path("output").write_bytes(OUTPUT)
    return "echo x >>launches; head -c 9000 output; sleep 0.1; tail -c +9001 output"


def frozen_host(cli, step, script, **options):
    host = cli.spawn(
        step, script, program=[sys.executable, Path(__file__).with_name("frozen_host.py")], **options
    )
    until(lambda: psutil.Process(host.pid).status() == psutil.STATUS_STOPPED)
    return host


def assert_one_launch_and_nothing_left(home):
    until(lambda: not processes_of(home))
    assert (Path("launches").read_text(), journal_files(home)) == ("x\n", [])


def test_undisturbed(cli, home, script):
    done = cli("exec", "--id", "r", "--thread", "t", "--json", "--format", "claude", "--", "sh", "-c", script)
    assert chunks(parse_lines(done.stdout)) == EXPECTED
    assert_one_launch_and_nothing_left(home)


@pytest.mark.parametrize("step", [*STEPS, "inside the lock"])
def test_killed(cli, home, script, step):
    host = frozen_host(cli, step, script)
    host.kill()
    seen = parse_lines(host.communicate()[0])
    rest = cli.attach("r", *(["--after", seen[-1]["id"]] if seen else []))
    assert chunks(seen + rest) == EXPECTED
    assert cli.attach("r") == seen + rest
    assert_one_launch_and_nothing_left(home)


@pytest.mark.parametrize("step", STEPS)
def test_frozen_past_its_lease_and_woken_after_the_end(cli, home, script, step):
    host = frozen_host(cli, step, script)
    taken_over = cli.attach("r")
    # A clean-up is left to its host for as long as the lease lasts.
    until(lambda: not cli.show("r")["cleanup_owed"])
    host.send_signal(signal.SIGCONT)
    stdout, stderr = host.communicate()
    assert (chunks(taken_over), stderr) == (EXPECTED, b"")
    assert parse_lines(stdout) == taken_over == cli.attach("r")
    assert_one_launch_and_nothing_left(home)


@pytest.mark.parametrize("step", ["before stage", "before launch", "before events"])
def test_frozen_past_its_lease_and_woken_while_another_host_drives(cli, home, script, step):
    gate = Gate()
    host = frozen_host(cli, step, script.replace("sleep 0.1", gate.sh))
    other = cli.spawn("attach", "r", "--json")
    seen = read_until(other, lambda event: event["type"] == "TEXT_MESSAGE_END")
    host.send_signal(signal.SIGCONT)
    woken = read_until(host, lambda event: event["type"] == "TEXT_MESSAGE_END")
    gate.open()
    assert chunks(seen + parse_lines(other.stdout.read())) == EXPECTED
    assert chunks(woken + parse_lines(host.stdout.read())) == EXPECTED
    assert_one_launch_and_nothing_left(home)


@pytest.mark.parametrize("step", ["before stage", "before launch"])
def test_a_launch_that_comes_after_the_cancel_starts_nothing(cli, home, script, step):
    host = frozen_host(cli, step, script)
    cli("cancel", "r")
    host.send_signal(signal.SIGCONT)
    assert chunks(parse_lines(host.communicate()[0]))[1]["outcome"] == {"type": "cancelled"}
    until(lambda: not processes_of(home))
    assert (Path("launches").exists(), journal_files(home)) == (False, [])


@pytest.mark.parametrize("fate", [signal.SIGCONT, signal.SIGKILL])
def test_frozen_inside_the_write_lock_is_reported_and_loses_nothing(cli, home, script, fate):
    host = frozen_host(cli, "inside the lock", script)
    other = cli.spawn("attach", "r", "--json")
    stored = read_until(other, lambda event: True)
    assert b"is locked by another process" in other.stderr.readline()
    listing = cli("ls", "--json")
    assert (json.loads(listing.stdout)["epoch"], b"is locked" in listing.stderr) == (1, True)
    host.send_signal(fate)
    assert chunks(stored + parse_lines(other.stdout.read())) == EXPECTED
    assert_one_launch_and_nothing_left(home)


def test_ctrl_z_waits_for_the_end_of_the_transaction(cli, script):
    frozen_host(cli, "ctrl-z", script, process_group=0)
    done = cli("attach", "r", "--json")
    assert (chunks(parse_lines(done.stdout)), done.stderr) == (EXPECTED, b"")


def test_killed_in_the_middle_of_a_long_line_and_of_a_character(cli):
    delta = json.dumps(text_delta("😀" * 50_000), ensure_ascii=False).encode()
    output = ndjson(text_delta("first"), delta + b" ", b"\xff")
    Path("output").write_bytes(output)
    cut = output.index("😀".encode()) + 80_002
    one, two = Gate("one"), Gate("two")
    script = f"head -c {cut} output; {one.sh}; tail -c +{cut + 1} output | head -c 1; {two.sh}; "
    script += f"tail -c +{cut + 2} output"
    host = cli.spawn(
        "exec", "--id", "r", "--thread", "t", "--json", "--format", "claude", "--", "sh", "-c", script
    )
    seen = read_until(host, lambda event: event.get("delta") == "first")
    until(one.reached)
    host.kill()
    one.open()
    second = cli.spawn("attach", "r", "--json", "--after", seen[-1]["id"])
    until(two.reached)
    two.open()
    assert chunks(seen + parse_lines(second.communicate()[0]))[:-1] == run_events("claude", output)[:-1]


async def test_a_host_adopts_orphans_that_nobody_watches(cli, home):
    gate = Gate()
    hosts = [
        cli.spawn("exec", "--id", f"r{n}", "--json", "--", "sh", "-c", f"echo {n}; {gate.sh}")
        for n in range(5)
    ]
    for host in hosts:
        read_until(host, lambda event: "delta" in event)
    async with Host(agent=sh("unused")) as adopter:
        for host in hosts:
            host.kill()
            host.wait()
        gate.open()
        await eventually(lambda: not journal_files(home))
        assert [(run.status, run.info.epoch) for run in await adopter.runs()] == [("completed", 2)] * 5
