"""Approvals, questions and rules, with a scripted two-way agent."""

import asyncio
from functools import partial

import pytest

from runjournal import Approval, Host
from runjournal.errors import ApprovalSettled, InvalidRequest, TooLarge, UnknownApproval
from runjournal.sandboxes import Local
from runjournal.talk import Option, Question
from runjournal.tools import name_of
from tests.support.agui import customs
from tests.support.hosting import events_of, sh
from tests.support.processes import Gate, eventually, journal_files, processes_of
from tests.support.puppets import puppet, stdin_read, tools_run

pytestmark = pytest.mark.anyio


async def several(run, count):
    while len(approvals := await run.waiting()) < count:
        await asyncio.sleep(0.01)
    return approvals


def resolutions(events):
    return [(value["approvalId"], value["outcome"]) for value in customs(events, "approval.resolved")]


@pytest.mark.parametrize("direct", [True, False], ids=["direct", "shell"])
async def test_a_run_waits_for_its_approval_and_then_goes_on(home, direct):
    async with Host(agent=puppet(), sandbox=Local(direct_reads=direct), keep_journal=True) as host:
        run = await host.start("say Before.\nask build\nsay After.", run_id="r")
        [approval] = await run.waiting()
        call_id = approval.tool_call_id
        assert approval == Approval(id="1", tool="build", input={"command": "do build"}, tool_call_id=call_id)
        assert (run.status, (await run.report()).approvals, tools_run()) == ("waiting", [approval], [])

        assert await run.approve() == approval
        assert await run.approvals() == []
        events = await events_of(run)
        assert (await run.verify()).pending == 0
    assert [{k: v for k, v in event.items() if k != "role"} for event in events[2:-1]] == [
        {"type": "TEXT_MESSAGE_START", "messageId": "r-0"},
        {"type": "TEXT_MESSAGE_CONTENT", "messageId": "r-0", "delta": "Before."},
        {"type": "TEXT_MESSAGE_END", "messageId": "r-0"},
        {"type": "TOOL_CALL_START", "toolCallId": call_id, "toolCallName": "build"},
        {"type": "TOOL_CALL_ARGS", "toolCallId": call_id, "delta": '{"command":"do build"}'},
        {"type": "TOOL_CALL_END", "toolCallId": call_id},
        {
            "type": "CUSTOM",
            "name": "approval.requested",
            "value": {"approvalId": "1", "toolCallId": call_id, "tool": "build", "input": approval.input},
        },
        {"type": "CUSTOM", "name": "approval.resolved", "value": {"approvalId": "1", "outcome": "approved"}},
        {"type": "TOOL_CALL_RESULT", "messageId": "r-1", "toolCallId": call_id, "content": "ran"},
        {"type": "TEXT_MESSAGE_START", "messageId": "r-2"},
        {"type": "TEXT_MESSAGE_CONTENT", "messageId": "r-2", "delta": "After."},
        {"type": "TEXT_MESSAGE_END", "messageId": "r-2"},
    ]
    assert (run.status, tools_run(), processes_of(home)) == ("completed", ["build"], [])


async def test_two_open_approvals_are_answered_in_reverse():
    async with Host(agent=puppet()) as host:
        run = await host.start("ask first second")
        first, second = await several(run, 2)
        with pytest.raises(InvalidRequest, match=r"name one of 1 \(first\), 2 \(second\)"):
            await run.approve()
        await run.approve(second)
        assert await run.waiting() == [first]
        await run.deny(first.id)
        events = await events_of(run)
    assert (resolutions(events), tools_run()) == ([("2", "approved"), ("1", "denied")], ["second"])


async def test_of_racing_answers_through_several_hosts_the_first_wins(home):
    async with Host(agent=puppet()) as first:
        await (await first.start("ask deploy", run_id="r")).waiting()
    async with Host() as second, Host() as third:
        runs = [await host.get("r") for host in (second, third)]
        answers = [answer("1") for run in runs * 2 for answer in (run.approve, run.deny)]
        given = await asyncio.gather(*answers, return_exceptions=True)
        assert sorted(type(each).__name__ for each in given) == ["Approval", *["ApprovalSettled"] * 7]
        [(_, outcome)] = resolutions(await events_of(runs[0]))
    approved = [isinstance(each, Approval) for each in given].index(True) % 2 == 0
    assert (outcome, tools_run()) == (("approved", ["deploy"]) if approved else ("denied", []))
    assert len([line for line in stdin_read() if "result" in line]) == 1
    assert (processes_of(home), journal_files(home)) == ([], [])


async def test_a_bad_answer_is_refused_and_changes_nothing():
    async with Host(agent=puppet()) as host:
        run = await host.start("ask build")
        before = await run.waiting(), run.info
        for unknown in ("2", "0", "01", "", "x" * 5000, "1" * 5000, "١"):  # noqa: RUF001
            with pytest.raises(UnknownApproval, match="has no approval"):
                await run.approve(unknown)
        with pytest.raises(InvalidRequest, match="takes no answers"):
            await run.approve(answers=["yes"])
        with pytest.raises(TooLarge):
            await run.deny(reason="x" * 70_000)
        with pytest.raises(InvalidRequest, match="not valid UTF-8"):
            await run.deny(reason="\ud800")
        assert (await run.waiting(), run.info) == before

        await run.approve()
        await run.ended()
        with pytest.raises(ApprovalSettled):
            await run.deny("1")
        with pytest.raises(UnknownApproval, match="is not waiting"):
            await run.approve()
        with pytest.raises(UnknownApproval):
            await (await host.start(agent=sh("true"))).approve("1")


async def test_the_reason_for_a_denial_reaches_an_agent_whose_protocol_has_no_place_for_it():
    async with Host(agent=puppet()) as host:
        run = await host.start("ask wipe")
        await run.waiting()
        await run.deny(reason="Back it up first.")
        assert (await run.wait()).text == "Back it up first."
        [resolved] = customs(await events_of(run), "approval.resolved")
    assert resolved == {"approvalId": "1", "outcome": "denied", "reason": "Back it up first."}


@pytest.mark.parametrize("permissions", ["ask", "allow"])
async def test_a_question_travels_like_an_approval(permissions):
    async with Host(agent=puppet(permissions=permissions)) as host:
        run = await host.start("question Which colour?")
        [approval] = await run.waiting()
        assert approval.questions == [Question("Which colour?", [Option("Red"), Option("Blue")])]
        for wrong in ([], [" "], ["Red", "Blue"]):
            with pytest.raises(InvalidRequest, match="one answer to each of its questions: Which colour"):
                await run.approve(answers=wrong)
        await run.approve(answers=["초록"])
        assert (await run.wait()).text == "초록"


@pytest.mark.parametrize(("permissions", "ran", "denials"), [("allow", ["build"], 0), ("deny", [], 1)])
async def test_permissions_settle_what_the_agent_asks(permissions, ran, denials):
    async with Host(agent=puppet(permissions=permissions)) as host:
        events = await events_of(await host.start("ask build"))
    assert (tools_run(), customs(events, "approval.requested")) == (ran, [])
    assert len(customs(events, "permission.denied")) == denials


async def test_an_open_approval_is_closed_when_the_run_is_cancelled_or_its_agent_dies(home):
    async with Host(agent=puppet(), keep_journal=True) as host:
        cancelled = await host.start("ask build")
        await cancelled.waiting()
        assert (await cancelled.cancel()).status == "cancelled"
        assert (await cancelled.verify()).pending == 0

        killed = await host.start("ask build")
        await killed.waiting()
        next(p for p in processes_of(home) if p.cmdline()[-1].endswith("puppet.py")).kill()
        assert (await killed.ended()).error.message == "grok exited with code 137 (SIGKILL)"
        for run in (cancelled, killed):
            assert (resolutions(await events_of(run)), await run.waiting()) == ([("1", "cancelled")], [])
            with pytest.raises(ApprovalSettled):
                await run.approve("1")
    assert (tools_run(), processes_of(home)) == ([], [])


async def test_waiting_is_not_idleness():
    async with Host(agent=puppet(), idle_timeout=2) as host:
        waiting = await host.start("ask build")
        await waiting.waiting()
        # It began later, and has had time to be stopped.
        assert (await (await host.start(agent=sh("sleep 60"))).ended()).error.code == "timeout"
        await waiting.approve()
        assert (await waiting.ended()).status == "completed"


async def test_a_rule_answers_some_approvals_and_leaves_the_rest_to_a_person():
    seen, troubles = [], []

    def rule(approval, caller):
        seen.append((approval.tool, caller.run_id, caller.owner))
        if approval.tool == "broken":
            raise KeyError
        return {"read": True, "wipe": False, "ask_user_question": ["Blue"], "odd": 1}.get(approval.tool)

    async with Host(agent=puppet(), on_approval=rule, on_trouble=troubles.append) as host:
        steps = "ask read\nask wipe\nask deploy\nask broken\nask odd\nquestion Which?"
        run = await host.start(steps, run_id="r", owner="o")
        for tool in ("deploy", "broken", "odd"):
            assert [approval.tool for approval in await run.waiting()] == [tool]
            await run.approve()
        assert (await run.wait()).text == "Blue"
    assert tools_run() == ["read", "deploy", "broken", "odd"]
    assert seen == [(t, "r", "o") for t in ("read", "wipe", "deploy", "broken", "odd", "ask_user_question")]
    assert [type(error) for error in troubles] == [KeyError, TypeError]


async def test_the_next_host_applies_a_rule_only_to_the_runs_that_were_started_under_it():
    consulted, release = asyncio.Event(), asyncio.Event()

    async def careful(approval, caller):
        consulted.set()
        await release.wait()
        return True

    async with Host(agent=puppet(), on_approval=careful) as first:
        await first.start("ask ruled", run_id="ruled")
        await consulted.wait()
    release.set()
    async with Host(agent=puppet(), adopt=False) as plain:
        gate = Gate()
        await plain.start("gate gate\nask other", run_id="other")
        await eventually(gate.reached)
    async with Host(on_approval=careful) as second:
        gate.open()
        assert (await (await second.get("ruled")).ended()).status == "completed"
        assert len(await (await second.get("other")).waiting()) == 1
    assert tools_run() == ["ruled"]


async def test_one_runs_approval_does_not_answer_anothers():
    async with Host(agent=puppet()) as host:
        harmless, harmful = await host.start("ask list"), await host.start("ask wipe")
        [approval], _ = await harmless.waiting(), await harmful.waiting()
        with pytest.raises(InvalidRequest, match="another run's"):
            await harmful.approve(approval)


def test_rules_with_no_name_of_their_own_are_told_apart():
    rules = [
        lambda *_: True,
        lambda *_: False,
        partial(several),
        partial(resolutions),
    ]
    assert len(set(map(name_of, rules))) == 4


async def test_a_person_is_asked_too_when_a_rule_takes_long(monkeypatch):
    monkeypatch.setattr("runjournal.host.duties.RULE_S", 0.1)
    async with Host(agent=puppet(), on_approval=lambda *_: asyncio.sleep(600)) as host:
        run = await host.start("ask build")
        await run.approve(*await run.waiting())
        assert (await run.ended()).status == "completed"
