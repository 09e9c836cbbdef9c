"""Every run ends once, with its true outcome, and leaves no process."""

import os
import shutil
import signal
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from runjournal import Host, limits
from runjournal.agents import ClaudeCode, Command
from runjournal.host.checkpoint import Checkpoint
from runjournal.host.timers import Timers
from runjournal.journal import exit_sentinel_line, journal_paths
from tests.support.agui import client_messages, customs, text_of
from tests.support.hosting import events_of, first, printing, sh
from tests.support.processes import Gate, eventually, journal_files, processes_of
from tests.support.translating import SUCCESS, api, text_delta, tool_use, whole

HANG = "exec sleep 600"


@pytest.fixture(autouse=True)
async def nothing_is_left(home):
    yield
    assert journal_files(home) == []
    await eventually(lambda: not processes_of(home))


def wrapper_pid(run):
    return int(os.readlink(f"{run.journal().base}.pid").partition(":")[0])


async def ending(agent, **settings):
    async with Host(agent=agent, **settings) as host:
        run = await host.start()
        return await events_of(run), await run.wait()


async def test_a_failure_at_start_up_shows_the_end_of_stderr():
    events, result = await ending(sh("seq 50000 >&2; echo 'no login' >&2; exit 3", "claude"))
    assert (result.status, result.exit_code, events[-1]["code"]) == ("failed", 3, "agent-failed")
    assert events[-1]["message"].endswith("50000\nno login") and len(events[-1]["message"]) < 4200
    assert [len(stderr["text"]) for stderr in customs(events, "agent.stderr")] == [limits.STDERR_BYTES]


async def test_a_missing_command_fails_the_start():
    events, result = await ending(Command(["no-such-program"]))
    assert events[1:] == [
        {"type": "RUN_ERROR", "message": "command not found: no-such-program", "code": "start-failed"}
    ]
    assert result.exit_code == 127


async def test_a_sentinel_that_the_agent_can_derive_is_only_output():
    forged = exit_sentinel_line(journal_paths("r"), 0)
    async with Host(agent=sh("cat; exit 4")) as host:
        result = await (await host.start(forged, run_id="r")).wait()
    assert (result.exit_code, result.text) == (4, forged)


async def test_a_cancel_through_another_host_keeps_what_was_written_and_closes_the_rest():
    opened = [whole(tool_use("c"), parent="p"), api("content_block_start", 1, content_block=tool_use("d"))]
    script = f"(setsid sleep 600 &); trap '' TERM; {printing(*opened, *map(text_delta, 'abc'))}; {HANG}"
    async with Host(agent=sh(script, "claude")) as a, Host() as b:
        run = await a.start(run_id="r")
        await first(run, "TEXT_MESSAGE_CONTENT")
        info = await (await b.get("r")).cancel()
        events = await events_of(run)
    assert (info.status, info.epoch, text_of(events)) == ("cancelled", 1, "abc")
    assert events[-1]["outcome"] == {"type": "cancelled"}
    assert isinstance(client_messages(events)[0], list)


async def test_a_cancel_at_once_leaves_nothing():
    async with Host(agent=sh(HANG)) as host:
        for _ in range(5):
            assert (await (await host.start()).cancel()).status == "cancelled"


async def test_a_cancel_or_timeout_after_the_agent_has_ended_changes_nothing(home, monkeypatch):
    gate = Gate()
    async with Host(agent=sh(gate.sh), timeout=30) as host:
        await host.start(run_id="r")
    gate.open()
    await eventually(lambda: not processes_of(home))
    monkeypatch.setattr("runjournal.host.timers._TIMEOUT_SLACK_S", -30)
    async with Host(adopt=False) as host:
        assert (await (await host.get("r")).cancel()).status == "completed"


async def test_the_timeout_holds_with_no_host(home):
    async with Host(agent=sh(f"echo started; {HANG}"), timeout=0.5) as host:
        await host.start(run_id="r")
    await eventually(lambda: not processes_of(home))
    async with Host() as host:
        result = await (await host.get("r")).wait()
    assert (result.error.code, result.text) == ("timeout", "started\n")


async def test_a_host_keeps_the_timeout_if_the_agent_has_killed_the_wrappers_timer():
    _, result = await ending(sh(f"trap '' TERM; sleep 0.1; kill 0; trap - TERM; {HANG}"), timeout=0.5)
    assert result.error.code == "timeout"


async def test_a_hidden_question_ends_at_the_idle_limit_and_is_shown():
    events, result = await ending(sh(f"printf 'Continue? [y/N]'; {HANG}", "claude"), idle_timeout=0.3)
    assert customs(events, "agent.output") == [{"text": "Continue? [y/N]"}]
    assert (result.error.code, result.error.message) == (
        "timeout",
        "the agent was stopped after 0.3 s of silence",
    )


async def test_silence_counts_across_takeovers():
    async with Host(agent=sh(f"echo a; {HANG}"), idle_timeout=1) as host:
        await first(await host.start(run_id="r"), "TEXT_MESSAGE_CONTENT")
    # No host stays for the whole limit: each leaves once it has stored some of the silence.
    for _ in range(8):
        async with Host() as host:
            run = await host.get("r")
            store, key = host._store, run._record.key
            version = run._record.version
            while (record := await store.load(key)).version == version and not record.ended:
                await store.changed([key], 0.02)
            if b'"stop":"idle"' in record.checkpoint:
                assert (await run.wait()).error.code == "timeout"
                return
    pytest.fail("each host counted from zero")


@pytest.mark.parametrize(
    ("agent", "quiet_s", "stop"),
    [(ClaudeCode(), 120, None), (ClaudeCode(), 3600, "idle"), (sh(""), 10**6, None)],
)
async def test_the_default_limits_on_silence(agent, quiet_s, stop):
    async with Host(agent=agent, env={"PATH": "/nowhere"}) as host:
        run = await host.start("prompt")
        await run.ended()
    assert Timers(run._record.spec, Checkpoint(1, 1, quiet_s=quiet_s)).expired(caught_up=True) == stop


async def test_an_agent_that_lingers_after_its_result_is_stopped_and_keeps_it(monkeypatch):
    monkeypatch.setattr("runjournal.host.timers.LINGER_S", 0.2)
    _, result = await ending(sh(f"{printing(text_delta('hi'), SUCCESS)}; {HANG}", "claude"))
    assert (result.status, result.text) == ("completed", "hi")


async def test_background_work_is_not_lingering(monkeypatch):
    monkeypatch.setattr("runjournal.host.timers.LINGER_S", 0.1)
    tasks = {"type": "system", "subtype": "background_tasks_changed", "tasks": [{}]}
    _, result = await ending(sh(f"{printing(tasks, SUCCESS)}; {HANG}", "claude"), idle_timeout=0.8)
    assert result.error.code == "timeout"


async def test_a_killed_wrapper_ends_the_run_as_lost_with_all_its_output():
    gate = Gate()
    async with Host(agent=sh(f"echo one; printf two; {gate.sh}")) as host:
        run = await host.start()
        await eventually(gate.reached)
        os.kill(wrapper_pid(run), signal.SIGKILL)
        result = await run.wait()
        await events_of(run)
    assert (result.error.code, result.exit_code, result.text) == ("agent-lost", None, "one\ntwo")


@pytest.mark.parametrize(
    "damage",
    [
        lambda paths: os.truncate(paths.journal, 1),
        lambda paths: os.remove(paths.journal),
        lambda paths: shutil.rmtree(paths.dir),
    ],
    ids=["truncated", "deleted", "folder deleted"],
)
async def test_a_damaged_journal_ends_the_run_and_keeps_what_was_committed(damage):
    async with Host(agent=sh(f"echo one; {HANG}")) as host:
        run = await host.start()
        await first(run, "TEXT_MESSAGE_CONTENT")
        damage(run.journal())
        result = await run.wait()
    assert (result.error.code, result.text) == ("journal-damaged", "one\n")


async def test_without_its_mask_file_a_journal_is_not_read():
    gate = Gate()
    async with Host(agent=sh(f'{gate.sh}; echo "$KEY"; echo "$KEY" >&2'), secrets={"KEY": "hunter2"}) as host:
        run = await host.start(run_id="r")
    next(Path(run.journal().dir).glob("*.mask")).unlink()
    gate.open()
    async with Host() as host:
        events = await events_of(await host.get("r"))
    assert [event.get("code") for event in events] == [None, "journal-damaged"]


@pytest.mark.parametrize("redirect", ["", ">&2"])
async def test_a_journal_past_the_limit_ends_the_run(monkeypatch, redirect):
    monkeypatch.setattr(limits, "JOURNAL_BYTES", 10_000)
    _, result = await ending(sh(f"seq 10000 {redirect}; {HANG}"))
    assert result.error.code == "limit-exceeded"


async def test_a_journal_that_the_agent_overwrites_is_not_taken_for_its_output():
    gate = Gate()
    async with Host(agent=sh(f"echo one; {gate.sh}; echo a longer line >journal; echo three")) as host:
        run = await host.start()
        await first(run, "TEXT_MESSAGE_CONTENT")
        # As /dev/stdout is on Linux.
        os.symlink(run.journal().journal, "journal")
        gate.open()
        assert "`>/dev/stdout`" in (await run.wait()).error.message


async def test_each_new_result_restarts_the_time_for_lingering(monkeypatch):
    monkeypatch.setattr("runjournal.host.timers.LINGER_S", 0.6)
    _, result = await ending(sh(f"for n in $(seq 15); do {printing(SUCCESS)}; sleep 0.1; done", "claude"))
    assert (result.status, result.exit_code) == ("completed", 0)


async def test_a_fault_in_a_translator_ends_the_run_and_keeps_what_came_before(monkeypatch):
    gate, troubles = Gate(), []
    async with Host(agent=sh(f"echo one; {gate.sh}; echo two; {HANG}"), on_trouble=troubles.append) as host:
        run = await host.start()
        await first(run, "TEXT_MESSAGE_CONTENT")
        monkeypatch.setattr("runjournal.formats.text.TextTranslator.feed", lambda *_: 1 / 0)
        gate.open()
        events = await events_of(run)
    assert (text_of(events), events[-1]["code"], len(troubles)) == ("one\n", "journal-damaged", 1)


async def test_the_end_is_dated_by_the_agents_exit_and_not_by_its_host(home, monkeypatch):
    gate = Gate()
    async with Host(agent=sh(gate.sh)) as host:
        await host.start(run_id="r")
    gate.open()
    await eventually(lambda: not processes_of(home))
    monkeypatch.setattr("runjournal.stores.sqlite.time", SimpleNamespace(time=lambda: time.time() + 3600))
    async with Host() as host:
        info = await (await host.get("r")).ended()
    assert (info.ended_at - info.created_at).total_seconds() < 3000


async def test_removing_by_force_stops_a_live_run():
    async with Host(agent=sh(f"seq 300000; {HANG}")) as host:
        run = await host.start()
        await first(run, "TEXT_MESSAGE_CONTENT")
        await run.remove(force=True)
        assert await host.runs() == []


async def test_a_git_filter_that_hangs_costs_the_patch_and_not_the_run(monkeypatch):
    monkeypatch.setattr("runjournal.host.timers.PATCH_S", 0.1)
    subprocess.run("git init -q && git config filter.slow.clean 'sleep 600'", shell=True, check=True)
    _, result = await ending(sh("echo 'new filter=slow' >.gitattributes; echo x >new"))
    assert (result.status, result.diff, result.diff_error[:23]) == (
        "completed",
        None,
        "no patch could be taken",
    )


async def test_a_file_that_cannot_be_run_fails_the_start():
    Path("notes").touch()
    _, result = await ending(Command(["./notes"]))
    assert (result.error.code, result.exit_code) == ("start-failed", 126)


async def test_a_cancel_signals_a_parent_before_its_children():
    script = "for n in $(seq 20); do sleep 600 & done; echo ready; wait $!; echo carried on"
    async with Host(agent=sh(script)) as host:
        run = await host.start()
        await first(run, "TEXT_MESSAGE_CONTENT")
        await run.cancel()
        assert await run.text() == "ready\n"
