"""Starting runs, and reading them."""

import asyncio
import os
from contextlib import aclosing
from pathlib import Path

import pytest

from runjournal import Host, limits
from runjournal.agents import ClaudeCode, Command
from runjournal.errors import (
    EventsPruned,
    HostClosed,
    InvalidEventId,
    InvalidRequest,
    JournalReplayDivergedError,
    RequestError,
    RunActive,
    RunConflict,
    ThreadBusy,
    UnknownRun,
)
from runjournal.sandboxes import Empty, Local
from tests.support.agui import text_of
from tests.support.hosting import events_of, first, printing, sh
from tests.support.processes import Gate, eventually, journal_files, processes_of
from tests.support.translating import SUCCESS, api, text_delta, tool_result, tool_use, whole


@pytest.mark.parametrize("store", [None, "memory:"])
@pytest.mark.parametrize("direct_reads", [True, False])
async def test_a_run_from_start_to_clean_up(home, store, direct_reads):
    agent = sh("cat; printf 'no newline'; echo warning >&2")
    async with Host(store=store, agent=agent, sandbox=Local(direct_reads=direct_reads)) as host:
        run = await host.start("a\r\n\n", run_id="r", thread_id="t")
        assert await events_of(run) == [
            {"type": "RUN_STARTED", "threadId": "t", "runId": "r"},
            {"type": "TEXT_MESSAGE_START", "messageId": "r-0", "role": "assistant"},
            {"type": "TEXT_MESSAGE_CONTENT", "messageId": "r-0", "delta": "a\r\n"},
            {"type": "TEXT_MESSAGE_CONTENT", "messageId": "r-0", "delta": "\n"},
            {"type": "TEXT_MESSAGE_CONTENT", "messageId": "r-0", "delta": "no newline"},
            {"type": "TEXT_MESSAGE_END", "messageId": "r-0"},
            {"type": "CUSTOM", "name": "agent.stderr", "value": {"text": "warning\n"}},
            {"type": "RUN_FINISHED", "threadId": "t", "runId": "r", "outcome": {"type": "success"}},
        ]
        result = await run.wait()
    assert (result.status, result.exit_code, result.text, result.error) == (
        "completed",
        0,
        "a\r\n\nno newline",
        None,
    )
    assert journal_files(home) == []
    await eventually(lambda: not processes_of(home))


async def test_a_large_prompt_arrives_byte_for_byte():
    prompt = b"'\"\\\n$(touch pwned) `x` \x00\xff" * 15_000
    async with Host(agent=sh("cat >got")) as host:
        await (await host.start(prompt)).wait()
    assert (Path("got").read_bytes(), os.listdir()) == (prompt, ["got"])


async def test_a_late_reader_resumes_from_every_event():
    async with Host(agent=sh("seq 5; sleep 0.05; seq 5")) as host:
        events = [event async for event in (await host.start(run_id="r")).events()]
    async with Host() as host:
        run = await host.get("r")
        for index, event in enumerate(events):
            rest = [(later.id, later) async for later in run.events(after=event.id)]
            assert rest == [(later.id, later) for later in events[index + 1 :]]


async def test_an_event_id_that_is_foreign_or_past_the_end_is_refused():
    async with Host(agent=Command(["true"])) as host:
        run, other = await host.start(), await host.start()
        await run.wait()
        prefix = run.event_id_prefix
        for after in ("", "0", f"{prefix}2", f"{prefix}-1", f"{prefix}٣", f"{other.event_id_prefix}0"):
            with pytest.raises(InvalidEventId):
                await anext(run.events(after=after))


async def test_viewers_on_two_hosts_and_a_stalled_one_all_get_everything():
    gate = Gate()
    async with Host(agent=sh(f"{gate.sh}; seq 50000")) as a, Host() as b:
        run = await a.start(run_id="r")
        async with aclosing(run.events()) as stalled:
            late = [(await anext(stalled)).to_dict()]
            viewers = [asyncio.create_task(events_of(seen)) for seen in (run, run, await b.get("r"))]
            gate.open()
            logs = await asyncio.gather(*viewers)
            late += [event.to_dict() async for event in stalled]
    assert logs == [late] * 3
    assert text_of(late) == "".join(f"{n}\n" for n in range(1, 50001))


async def test_a_lost_notification_only_delays_a_reader(monkeypatch):
    monkeypatch.setattr("runjournal.stores.sqlite_hosts.Hosts.ring", lambda self: None)
    gate = Gate()
    async with Host(agent=sh(f"echo a; {gate.sh}")) as a, Host() as b:
        await a.start(run_id="r")
        async for event in (await b.get("r")).events():
            if event.type == "TEXT_MESSAGE_CONTENT":
                gate.open()
    assert event.type == "RUN_FINISHED"


async def test_one_id_sent_to_two_hosts_starts_one_process():
    agent = sh("echo x >>launches")
    async with Host(agent=agent) as a, Host(agent=agent) as b:
        runs = await asyncio.gather(*(host.start("p", run_id="r") for host in (a, b, a, b)))
        assert [(await run.wait()).status for run in runs] == ["completed"] * 4
        assert (await a.start("p", run_id="r")).status == "completed"
    assert Path("launches").read_text() == "x\n"


@pytest.mark.parametrize(
    "change",
    [{"prompt": "other"}, {"thread_id": "other"}, {"agent": sh("false")}, {"agent": sh("true", "ag-ui")}],
)
async def test_the_same_id_with_another_request_is_a_conflict(change):
    async with Host(agent=sh("true")) as host:
        await host.start("p", run_id="r")
        with pytest.raises(RunConflict):
            await host.start(**{"prompt": "p", "run_id": "r", **change})


async def test_ids_are_scoped_by_owner_and_never_share_a_file():
    ids = [("", "Run"), ("", "run"), ("x", "run"), ("", "../ '$(x)' 한"), ("", "x" * 256)]
    async with Host(agent=Command(["cat"])) as host:
        runs = [await host.start(f"{owner}/{run_id}", run_id=run_id, owner=owner) for owner, run_id in ids]
        assert [(await run.wait()).text for run in runs] == [f"{owner}/{run_id}" for owner, run_id in ids]
        assert (
            len({run.journal().journal.lower() for run in runs})
            == len({run.journal().nonce for run in runs})
            == 5
        )
        assert [run.id for run in await host.runs(owner="x")] == ["run"]
        with pytest.raises(UnknownRun):
            await host.get("Run", owner="x")


async def test_a_thread_has_one_run_at_a_time():
    async with Host(agent=sh(Gate().sh)) as host:
        starts = (host.start(run_id=name, thread_id="t") for name in "ab")
        run, refusal = await asyncio.gather(*starts, return_exceptions=True)
        assert (type(refusal), refusal.run_id) == (ThreadBusy, "a")
        after = await host.start(thread_id="t", on_busy="cancel", agent=sh("true"))
        assert [(await each.wait()).status for each in (run, after)] == ["cancelled", "completed"]


async def test_max_running_queues_in_order_and_a_queued_run_can_be_cancelled():
    gate = Gate()
    async with Host(agent=sh(f"cat >>order; {gate.sh}"), max_running=1) as host:
        runs = [await host.start(name) for name in "abcd"]
        await eventually(gate.reached)
        assert [run.status for run in runs[1:]] == ["queued"] * 3
        assert (await runs[1].cancel()).status == "cancelled"
        assert Path("order").read_text() == "a"
        gate.open()
        await runs[-1].wait()
    assert Path("order").read_text() == "acd"


async def test_a_follow_up_resumes_the_threads_conversation():
    fake = Path("claude").absolute()
    init = {"type": "system", "subtype": "init", "session_id": "s1"}
    fake.write_text(f'#!/bin/sh\necho "$*" >>calls\n{printing(init, text_delta("hi"), SUCCESS)}')
    fake.chmod(0o755)
    async with Host(agent=ClaudeCode(executable=str(fake))) as host:
        logs = [await events_of(await host.start("p", thread_id=thread)) for thread in "ttu"]
    assert ["--resume=s1" in call for call in Path("calls").read_text().splitlines()] == [False, True, False]
    assert len({event["messageId"] for log in logs for event in log if "messageId" in event}) == 3


@pytest.mark.parametrize(
    "request_",
    [
        {"run_id": ""},
        {"run_id": "é" * 129},
        {"run_id": "a\nb"},
        {"thread_id": "\udc80"},
        {"prompt": b"x" * (limits.PROMPT_BYTES + 1)},
        {"prompt": " ", "agent": ClaudeCode()},
        {"agent": sh("true", "yaml")},
        {"agent": sh("\0")},
        {"env": {"A;B": "x"}},
        {"secrets": ["NOT_SET"]},
        {"timeout": float("nan")},
        {"workspace": "nowhere"},
    ],
    ids=lambda request: next(iter(request)),
)
async def test_a_bad_request_is_refused_and_stores_nothing(request_):
    async with Host(agent=sh("true")) as host:
        with pytest.raises(InvalidRequest):
            await host.start(**request_)
        assert await host.runs() == []


async def test_a_host_that_closes_at_once_has_launched_its_run_and_ends_its_streams():
    gate = Gate()
    async with Host(agent=sh(f"{gate.sh}; echo done")) as host:
        run = await host.start(run_id="r")
        waiting = asyncio.create_task(run.wait())
        await asyncio.sleep(0)
    await eventually(gate.reached)
    with pytest.raises(HostClosed):
        await waiting
    gate.open()
    async with Host() as host:
        assert (await (await host.get("r")).wait()).text == "done\n"


async def test_a_store_in_memory_takes_its_agents_with_it(home):
    async with Host(store="memory:", agent=sh(Gate().sh)) as host:
        await (await host.start()).started()
    assert journal_files(home) == []
    await eventually(lambda: not processes_of(home))


async def test_the_text_is_the_last_answer_that_counts_however_far_back():
    cut = {**api("message_stop"), "abandoned_blocks": {"from_block_index": 0}}
    lines = [whole({"type": "text", "text": "answer"}), whole({"type": "text", "text": "child"}, parent="c")]
    script = f"{printing(*lines)}; seq 20000; {printing(text_delta('cut off'), cut, SUCCESS)}"
    async with Host(agent=sh(script, "claude")) as host:
        assert (await (await host.start()).wait()).text == "answer"


async def test_a_text_past_the_limit_keeps_its_end_and_says_so(monkeypatch):
    monkeypatch.setattr("runjournal.transcript.MESSAGE_CHARS", 5)
    async with Host(agent=sh("seq 9999")) as host:
        assert (await (await host.start()).wait()).text == "[the first 48883 characters are cut]\n9999\n"


async def test_pruning_leaves_the_transcript_and_removing_leaves_nothing(home):
    gate = Gate()
    lines = [
        whole(tool_use("c", x=1)),
        tool_result("c", "no", is_error=True),
        text_delta("a"),
        text_delta("b"),
    ]
    async with Host(agent=sh(f"{printing(*lines, SUCCESS)}; {gate.sh}", "claude"), keep_journal=True) as host:
        run = await host.start("prompt")
        with pytest.raises(RunActive):
            await run.remove()
        assert await host.prune(0) == 0
        gate.open()
        await run.wait()
        transcript = await run.transcript()
        assert [(m.role, m.content, m.error) for m in transcript] == [
            ("user", "prompt", None),
            ("assistant", None, None),
            ("tool", "no", "no"),
            ("assistant", "ab", None),
        ]
        assert (await host.prune(3600), len(journal_files(home))) == (0, 1)
        assert (await host.prune(0), journal_files(home)) == (1, [])
        assert (await run.transcript(), (await run.wait()).text) == (transcript, "ab")
        with pytest.raises(EventsPruned):
            await anext(run.events())
        await run.remove()
        with pytest.raises(UnknownRun):
            await host.get(run.id)


async def test_verify_replays_a_live_or_kept_journal_and_finds_the_first_difference():
    gate = Gate()
    async with Host(agent=sh(f'echo "$KEY"; {gate.sh}; echo two'), secrets={"KEY": "hunter2"}) as host:
        run, plain = await host.start(keep_journal=True), await host.start()
        await first(run, "TEXT_MESSAGE_CONTENT")
        assert (await run.verify()).matched == 2
        gate.open()
        await run.wait()
        counts = await run.verify()
        assert (counts.matched, counts.by_host, counts.pending) == (3, 3, 0)

        journal = Path(run.journal().journal)
        journal.write_bytes(journal.read_bytes().replace(b"two", b"2"))
        with pytest.raises(JournalReplayDivergedError) as diverged:
            await run.verify()
        assert (diverged.value.index, '"two\\n"' in diverged.value.stored) == (3, True)

        await eventually(lambda: not Path(plain.journal().dir).exists())
        with pytest.raises(RequestError, match="has no journal"):
            await plain.verify()


async def test_a_call_id_that_is_used_again_keeps_both_calls():
    lines = [line for n in (1, 2) for line in (whole(tool_use("c", n=n)), tool_result("c", ""))]
    async with Host(agent=sh(printing(*lines, SUCCESS), "claude")) as host:
        run = await host.start()
        await run.ended()
        calls = [message.tool_calls[0] for message in await run.transcript() if message.tool_calls]
    assert [call.function.arguments for call in calls] == ['{"n": 1}', '{"n": 2}']


async def test_a_refused_request_cancels_nothing():
    async with Host(agent=sh(Gate().sh)) as host:
        run = await host.start(thread_id="t")
        with pytest.raises(InvalidRequest):
            await host.start(thread_id="t", on_busy="cancel", workspace="nowhere")
        assert (await run.refresh()).status in ("starting", "running")


@pytest.mark.parametrize("adopt", [True, False])
async def test_a_run_that_ended_with_no_host_neither_looks_live_nor_blocks_its_thread(home, adopt):
    gate = Gate()
    async with Host(agent=sh(gate.sh)) as host:
        await host.start(thread_id="t")
        await host.start(thread_id="u")
    gate.open()
    await eventually(lambda: not processes_of(home))
    async with Host(agent=sh("true"), adopt=adopt) as host:
        await (await host.start(thread_id="t")).ended()
        assert [run.status for run in await host.runs()] == ["completed"] * 3


async def test_listing_pages_past_a_removed_run_and_refuses_bad_filters():
    async with Host(agent=sh("true")) as host:
        runs = [await host.start(run_id=name) for name in "abc"]
        await runs[1].ended()
        await runs[1].remove()
        assert [run.id for run in await host.runs(before=runs[1], workspace=".", agent=sh(""))] == ["a"]
        for filters in ({"statuses": "completed"}, {"limit": 0}, {"before": "a"}):
            with pytest.raises(InvalidRequest):
                await host.runs(**filters)


async def test_a_turn_that_comes_while_its_threads_workspace_is_destroyed_gets_a_new_one():
    destroying, go_on = asyncio.Event(), asyncio.Event()

    class Slow(Local):
        async def release(self, place, run, *, destroy):
            if destroy:
                destroying.set()
                await go_on.wait()
            await super().release(place, run, destroy=destroy)

    async with Host(agent=sh("touch made"), sandbox=Slow(), workspace=Empty()) as host:
        old = await (await host.start(thread_id="t")).ended()
        pruning = asyncio.create_task(host.prune(0))
        await destroying.wait()
        new = await (await host.start(thread_id="t")).started()
        go_on.set()
        await pruning
    assert not Path(old.workspace).exists() and new.workspace != old.workspace
