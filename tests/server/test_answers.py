"""Answers and messages over HTTP: a chat's `resume`, and the runs API."""

import asyncio
from contextlib import asynccontextmanager

from runjournal import Host
from runjournal.server import legs
from tests.support.agui import client_messages, customs, text_of
from tests.support.hosting import events_of, sh
from tests.support.mounted import as_user, mounted
from tests.support.processes import Gate
from tests.support.puppets import puppet, tools_run
from tests.support.server import read_sse, run_input

YES = {"approved": True}


@asynccontextmanager
async def waiting(prompt, count=1, **settings):
    """Yields the host, the run "r" once it has so many open approvals, and a client of its owner."""
    async with Host(agent=puppet(), **settings) as host, mounted(host) as http:
        run = await host.start(prompt, run_id="r", thread_id="t", owner="a")
        while len(await run.waiting()) < count:
            await asyncio.sleep(0.01)
        yield host, run, http


def interrupt_ids(events):
    return [interrupt["id"] for interrupt in events[-1]["chunk"]["outcome"]["interrupts"]]


async def interrupted(http, run_id="r"):
    return interrupt_ids(read_sse(await http.get("/chat", params={"runId": run_id})))


def resume(*entries, run_id="r2", thread_id="t"):
    listed = [{"interruptId": name, "status": "resolved", "payload": payload} for name, payload in entries]
    return {"threadId": thread_id, "runId": run_id, "resume": listed}


def refusal(response):
    return response.status_code, response.json()["error"]["code"]


async def test_both_sides_of_an_interrupt_resume_from_every_id_and_the_log_has_none_of_it():
    async with waiting("say Open\nsub ask build\nsay  still.") as (_, run, http):
        first = read_sse(await http.get("/chat?runId=r"))
        body = resume((*interrupt_ids(first), YES))
        second = read_sse(await http.post("/chat", json=body))
        ids = [event["id"] for event in first + second]
        assert len(set(ids) - {None}) == len(ids)

        log = read_sse(await http.get("/runs/r/events"))
        assert [event["chunk"] for event in log] == await events_of(run)
        assert [name for name in ids if "." not in name] == [event["id"] for event in log]
        assert read_sse(await http.get("/chat?runId=r")) == log
        assert read_sse(await http.post("/chat", json=body)) == second
        assert read_sse(await http.get("/chat?runId=r2&offset=-1")) == second
        for request, events, start in [(run_input(), first, len(first) - 3), (body, second, 0)]:
            for index, event in enumerate(events[start:], start + 1):
                rest = read_sse(
                    await http.post("/chat", json=request, headers={"last-event-id": event["id"]})
                )
                assert rest == (events[index:] or [{**event, "id": None}])

        prefix = run.event_id_prefix
        for run_id, after in [
            ("r2", ids[0]),
            ("r", second[0]["id"]),
            ("r", f"{prefix}1.c0"),
            ("r", "x-1.c0"),
        ]:
            answer = await http.get("/chat", params={"runId": run_id, "offset": after})
            assert refusal(answer) == (400, "invalid-event-id")
    for messages in client_messages(*([event["chunk"] for event in leg] for leg in (first, second))):
        assert "error" not in messages
    assert (text_of(event["chunk"] for event in first + second), tools_run()) == ("Open still.", ["build"])


async def test_a_bad_resume_changes_nothing():
    async with waiting("ask first second", 2) as (host, run, http):
        first, second = await interrupted(http)
        await host.start(agent=sh("true"), run_id="taken", owner="a")
        prefix, seq = run.event_id_prefix, run.info.events
        unknown = ["", "1", f"0-{seq}.1.r", f"{prefix}{seq}.3.r", f"{prefix}1.1.r", f"{prefix}999.1.r"]
        for body in [*(resume((name, YES)) for name in unknown), resume((first, YES), thread_id="other")]:
            assert refusal(await http.post("/chat", json=body)) == (404, "unknown-interrupt")
        stranger = await http.post("/chat", json=resume((first, YES)), headers=as_user("b"))
        assert refusal(stranger) == (404, "unknown-interrupt")

        payloads = [None, {}, "yes", {"approved": 1}, {**YES, "editedArgs": {}}, {"answers": ["Red"]}]
        for body in [
            *(resume((first, YES), (second, payload)) for payload in payloads),
            resume((first, YES), (first, False)),
            resume((first, YES), (f"{prefix}1.2.r", YES)),
            resume((first, YES), run_id=""),
            {"resume": [{"interruptId": first, "status": "maybe"}]},
        ]:
            assert refusal(await http.post("/chat", json=body)) == (400, "invalid-request"), body
        for run_id in ("r", "taken"):
            answer = await http.post("/chat", json=resume((first, YES), run_id=run_id))
            assert refusal(answer) == (409, "run-conflict")
        assert (len(await run.approvals()), (await http.get("/chat?runId=r2")).status_code) == (2, 404)

        # What a resume leaves out is asked again.
        denial = resume((first, {"approved": False, "reason": "Not yet."}))
        (again,) = interrupt_ids(read_sse(await http.post("/chat", json=denial)))
        assert refusal(await http.post("/chat", json=resume((again, True)))) == (409, "run-conflict")
        for refused in [
            await http.get("/chat?runId=r2", headers=as_user("b")),
            await http.post("/chat/cancel", json={"runId": "r2"}, headers=as_user("b")),
        ]:
            assert refusal(refused) == (404, "unknown-run")
        read_sse(await http.post("/chat", json=resume((again, True), run_id="r3")))
        assert (tools_run(), await run.text()) == (["second"], "Not yet.")


async def test_an_old_interrupt_cannot_answer_a_later_run_with_the_same_id():
    async with waiting("ask build") as (host, run, http):
        (old,) = await interrupted(http)
        await run.remove(force=True)
        later = await host.start("ask build", run_id="r", thread_id="t", owner="a")
        before = await later.waiting()
        assert refusal(await http.post("/chat", json=resume((old, YES)))) == (404, "unknown-interrupt")
        assert await later.approvals() == before


async def test_only_what_a_rule_leaves_to_a_person_interrupts():
    def rule(approval, caller):
        return True if approval.tool == "build" else None

    async with Host(agent=puppet(), on_approval=rule) as host, mounted(host) as http:
        events = read_sse(await http.post("/chat", json=run_input("ask build\nask push")))
        (interrupt,) = events[-1]["chunk"]["outcome"]["interrupts"]
        assert (interrupt["message"], tools_run()) == ("Allow push?", ["build"])


async def test_an_agent_that_is_never_quiet_cannot_withhold_an_interrupt(monkeypatch):
    monkeypatch.setattr(legs, "_QUIET_S", 3600)
    monkeypatch.setattr(legs, "_PATIENCE_S", 0.1)
    async with waiting("say Open\nquestion Which?") as (_, _, http):
        assert len(await interrupted(http)) == 1


async def test_a_page_of_history_follows_one_that_showed_a_waiting_run():
    async with waiting("say One.\nsub say Inner.\nask a\ngate gate") as (_, run, http):
        await run.send("Two.")
        whole = (await http.get("/chat?threadId=t")).json()
        assert (whole["activeRun"]["runId"], whole["interrupts"]["runId"]) == ("r", "r")
        newest = (await http.get("/chat?threadId=t&limit=1")).json()
        await run.approve()
        older = (await http.get("/chat", params={"threadId": "t", "before": newest["page"]["cursor"]})).json()
        paged = older["messages"] + newest["messages"]
        assert [message["id"] for message in paged] == [message["id"] for message in whole["messages"]]
        assert (len(paged), (await http.get("/chat?threadId=t")).json()["interrupts"]) == (3, None)


async def test_the_runs_api_answers_an_approval_and_a_question_once():
    async with waiting("ask build\nquestion Which?\nask wipe") as (_, run, http):
        for path, body, refused in [
            ("1", {}, (400, "invalid-request")),
            ("1", {**YES, "reason": "x"}, (400, "invalid-request")),
            ("1", {**YES, "answers": ["x"]}, (400, "invalid-request")),
            ("1", {"approved": False, "reason": "x" * 70_000}, (413, "too-large")),
            ("2", YES, (404, "unknown-approval")),
        ]:
            assert refusal(await http.post(f"/runs/r/approvals/{path}", json=body)) == refused
        stranger = await http.post("/runs/r/approvals/1", json=YES, headers=as_user("b"))
        assert refusal(stranger) == (404, "unknown-run")

        for number, body in enumerate(
            [YES, {**YES, "answers": ["Red"]}, {"approved": False, "reason": "No."}]
        ):
            await run.waiting()
            (approval,) = (await http.get("/runs/r")).json()["approvals"]
            path = f"/runs/r/approvals/{approval['id']}"
            answer = await http.post(path, json=body)
            assert (approval["id"], answer.status_code, answer.json()["id"]) == (str(number + 1), 200, "r")
            assert refusal(await http.post(path, json={"approved": False})) == (409, "approval-settled")
        assert customs(await events_of(run), "approval.resolved") == [
            {"approvalId": "1", "outcome": "approved"},
            {"approvalId": "2", "outcome": "approved", "answers": ["Red"]},
            {"approvalId": "3", "outcome": "denied", "reason": "No."},
        ]


async def test_the_runs_api_sends_a_message_once():
    gate = Gate()
    async with Host(agent=puppet()) as host, mounted(host) as http:
        run = await host.start("gate gate", run_id="r", owner="a")
        await host.start(agent=sh(gate.sh), run_id="command", owner="a")
        for run_id, body, owner, refused in [
            ("r", {"text": " "}, "a", (400, "invalid-request")),
            ("r", {"text": "x", "role": "system"}, "a", (400, "invalid-request")),
            ("r", {"text": "x"}, "b", (404, "unknown-run")),
            ("command", {"text": "x"}, "a", (409, "not-listening")),
        ]:
            answer = await http.post(f"/runs/{run_id}/messages", json=body, headers=as_user(owner))
            assert refusal(answer) == refused
        for _ in range(2):
            assert (await http.post("/runs/r/messages", json={"text": "Also.", "id": "m"})).status_code == 200
        gate.open()
        await run.ended()
        assert refusal(await http.post("/runs/r/messages", json={"text": "Late."})) == (409, "not-listening")
        told = [(message.role, message.content) for message in await run.transcript()]
    assert told == [("user", "gate gate"), ("user", "Also."), ("assistant", "Also.")]
