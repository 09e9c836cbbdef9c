"""Agents that fall silent, ask late, hide, or print what a database cannot hold."""

import json
import os
from pathlib import Path

import pytest

from runjournal import Host
from tests.support.agui import text_of
from tests.support.cli import chunks, read_until
from tests.support.hosting import events_of, first, printing, sh
from tests.support.processes import Gate, eventually, processes_of, until
from tests.support.puppets import install_puppet, stdin_read, tools_run
from tests.support.translating import SUCCESS, ndjson, run_events, text_delta, tool_result, tool_use, whole


@pytest.mark.parametrize("store", ["memory:", "sqlite:runs.db", "postgres"])
async def test_every_store_holds_a_nul_and_half_a_surrogate_pair(request, store):
    url = request.getfixturevalue("postgres").new_database() if store == "postgres" else store
    odd, kept, troubles = "a\x00b\ud800", "a\x00b\ufffd", []
    lines = [whole(tool_use("c")), tool_result("c", odd), text_delta(odd)]
    lines.append({**SUCCESS, "is_error": True, "result": odd})
    async with Host(agent=sh(printing(*lines), "claude"), store=url, on_trouble=troubles.append) as host:
        run = await host.start("\x00", run_id="r", thread_id="t")
        assert await events_of(run) == run_events("claude", ndjson(*lines))
        result = await run.wait()
        assert [message.content for message in await run.transcript()][-2:] == [kept, kept]
    assert (result.text, result.error.message, troubles) == (kept, kept, [])


@pytest.mark.parametrize(
    "lines",
    [[], [text_delta("half")], [whole(tool_use("c")), tool_result("c", "done")]],
    ids=["at once", "in its text", "after a tool"],
)
async def test_an_agent_that_hangs_gets_one_ending_each_time_and_leaves_no_process(home, lines):
    ending = {
        "type": "RUN_ERROR",
        "message": "the agent was stopped after 0.5 s of silence",
        "code": "timeout",
    }
    async with Host(agent=sh(f"{printing(*lines)}; sleep 600", "claude"), idle_timeout=0.5) as host:
        for run in [await host.start(run_id="r", thread_id="t", owner=owner) for owner in "abc"]:
            assert await events_of(run) == [*run_events("claude", ndjson(*lines))[:-1], ending]
    await eventually(lambda: not processes_of(home))


async def test_a_process_list_that_omits_a_live_agent_neither_fails_nor_repeats_it(monkeypatch):
    gate, ps, asked = Gate(), Path.home() / "ps", Path.home() / "asked"
    asked.touch()
    ps.write_text(f"#!/bin/sh\necho >>{asked}\n")
    ps.chmod(0o755)
    async with Host(agent=sh(f"echo x >>launches; echo one; {gate.sh}; echo two")) as host:
        await first(run := await host.start(), "TEXT_MESSAGE_CONTENT")
        with monkeypatch.context() as blind:
            blind.setattr("runjournal.journal.scripts.PROC", "/nowhere")
            blind.setenv("PATH", f"{Path.home()}:{os.environ['PATH']}")
            await eventually(lambda: len(asked.read_text()) >= 2)
        gate.open()
        assert text_of(await events_of(run)) == "one\ntwo\n"
        assert ((await run.wait()).status, Path("launches").read_text()) == ("completed", "x\n")


def test_a_late_request_outlives_its_host_and_is_answered_once(cli):
    install_puppet()
    gate = Gate()
    host = cli.spawn("run", "--id", "r", "--json", "--agent", "grok", "gate gate\nask build")
    until(gate.reached)
    assert json.loads(cli("ls", "--json").stdout)["status"] == "running"
    gate.open()
    seen = read_until(host, lambda event: event.get("name") == "approval.requested")
    host.kill()
    host.wait()
    cli("approve", "r", "1")
    cli("approve", "r", "1", status=2)
    events = cli.attach("r")
    assert (events[: len(seen)], chunks(events)[-1]["outcome"]) == (seen, {"type": "success"})
    assert (tools_run(), sum("result" in line for line in stdin_read())) == (["build"], 1)
