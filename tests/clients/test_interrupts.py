"""Approvals and questions as interrupts, answered by the two real clients' own means."""

from pathlib import Path

import pytest

from tests.clients.driving import outline, runs_of, shown, statuses, stored_events
from tests.support.agui import customs
from tests.support.processes import until
from tests.support.puppets import install_puppet, stdin_read, tools_run

every_client = pytest.mark.parametrize("kind", ["sse", "ndjson", "ws", "agui"])
both_clients = pytest.mark.parametrize("kind", ["sse", "agui"])


@pytest.fixture
def server(serve):
    install_puppet()
    return serve("--agent", "grok")


@pytest.fixture
def page(tanstack, agui):
    resuming = {"attempts": 600, "delayMs": 100}
    return lambda url, kind: agui(url, resuming) if kind == "agui" else tanstack(url, kind)


def story(state):
    """Each text, tool call and result that a client shows, in either's shape."""
    return [line for message in state["messages"] for line in _lines(message)]


def _lines(message):
    if "parts" not in message:
        yield from [f"{message['role']}: {message['content']}"] if message.get("content") else []
        yield from ("{name} {arguments}".format(**call["function"]) for call in message.get("toolCalls", []))
    for part in message.get("parts", []):
        match part["type"]:
            case "text":
                yield f"{message['role']}: {part['content']}"
            case "tool-call":
                yield "{name} {arguments}".format(**part)
            case "tool-result":
                yield f"tool: {part['content']}"
            case "subagent":
                yield from story(part["subagent"])


def call(name):
    return f'{name} {{"command":"do {name}"}}'


def asked(state):
    return [interrupt["metadata"]["runjournal"]["tool"] for interrupt in state["interrupts"]]


def assert_saw_the_log(state, server, legs):
    """The client got every stored event once, in so many AG-UI runs, each with an id of its own."""
    events = state["events"]
    bounds = [event for event in events if event["type"].startswith("RUN_")]
    ids = [event["runId"] for event in bounds]
    assert (ids[::2], len(set(ids))) == (ids[1::2], legs)
    added = [*bounds[1:-1], *(event for event in events if event.get("name") == "interrupts:committed")]
    assert outline([event for event in events if event not in added]) == outline(stored_events(server))
    assert (state["interrupts"], statuses(server)) == ([], ["completed"])


def waiting_run(server, prompt, count=1):
    """The run "r" of the thread "t", once so many approvals are open."""
    server.http.post("/runs", json={"prompt": prompt, "id": "r", "thread_id": "t"}).raise_for_status()
    until(lambda: len(server.http.get("/runs/r").json()["approvals"]) == count)


@every_client
def test_an_approval_a_denial_a_cancel_and_a_question_in_one_run(server, page, kind):
    client = page(server.url, kind)
    prompt = "say Before.\nask build\nask wipe\nask push\nquestion Which colour?"
    state = client.ask(prompt)
    so_far = [f"user: {prompt}", "assistant: Before.", call("build")]
    assert (story(state), asked(state), statuses(server), tools_run()) == (so_far, ["build"], ["waiting"], [])
    assert asked(client.answer(build=True)) == ["wipe"]
    assert asked(client.answer(wipe=False)) == ["push"]
    (question,) = client.answer(push=None)["interrupts"]
    assert (question["reason"], question["message"]) == ("input_required", "Which colour?")

    state = client.answer(ask_user_question={"answers": ["초록"]})
    refused = [call("wipe"), "tool: refused", call("push"), "tool: refused"]
    assert (story(state), tools_run()) == ([*so_far, "tool: ran", *refused, "assistant: 초록"], ["build"])
    assert_saw_the_log(state, server, legs=5)
    assert story(client.ask("Next."))[-2:] == ["user: Next.", "assistant: Next."]


@every_client
def test_the_server_is_killed_between_interrupt_and_resume_and_again_after_it(server, gate, page, kind):
    client, prompt = page(server.url, kind), "ask build\nsay Half\ngate gate\nsay  and half."
    client.ask(prompt)
    server.kill()
    server.start()
    client("answer", {"build": True})
    client.has_read("Half")
    server.kill()
    gate.open()
    server.start()
    state = client.finished()
    assert story(state) == [f"user: {prompt}", call("build"), "tool: ran", "assistant: Half and half."]
    assert_saw_the_log(state, server, legs=2)
    assert (tools_run(), len([line for line in stdin_read() if "result" in line])) == (["build"], 1)


@every_client
def test_a_subagents_approval_with_the_connection_cut_in_the_closing_and_the_opening(
    server, proxy, page, kind
):
    client, prompt = page(proxy.url, kind), "sub ask build\nsub say Inner."
    for marker, command in [
        (b'{"type":"RUN_FINISHED"', ("send", prompt)),
        (b'{"type":"SUBAGENT_STARTED"', ("answer", {"build": True})),
    ]:
        proxy.hold_from(marker)
        client(*command)
        until(proxy.holding)
        last = "SUBAGENT_FINISHED" if command[0] == "send" else "CUSTOM"
        client.when(lambda state, last=last: [event["type"] for event in state["events"][-1:]] == [last])
        proxy.cut()
        state = client.finished()
    assert story(state) == [f"user: {prompt}", call("build"), "tool: ran", "assistant: Inner."]
    started, suspended, again, finished = (e for e in state["events"] if e["type"].startswith("SUBAGENT_"))
    (interrupt,) = next(e for e in state["events"] if e["type"] == "RUN_FINISHED")["outcome"]["interrupts"]
    assert suspended["outcome"] == {"type": "suspended", "interruptIds": [interrupt["id"]]}
    assert (again, interrupt["subagentRunId"]) == (started, finished["subagentRunId"])
    state["events"].remove(suspended)
    state["events"].reverse()
    state["events"].remove(again)
    state["events"].reverse()
    assert_saw_the_log(state, server, legs=2)


@both_clients
def test_two_open_approvals_after_a_reload(server, tanstack, agui, kind):
    prompt = "say Before.\nask first second"
    waiting_run(server, prompt, 2)
    if kind == "agui":
        state = (client := agui(server.url)).ask(prompt, "r")
    else:
        state = (client := tanstack(server.url, kind, persistence=True)).finished()
        assert [each["kind"] for each in state["interrupts"]] == ["server-tool-approval"] * 2
        assert [part["state"] for part in state["messages"][1]["parts"][1:]] == ["approval-requested"] * 2
    so_far = [f"user: {prompt}", "assistant: Before.", call("first"), call("second")]
    assert (story(state), asked(state)) == (so_far, ["first", "second"])
    state = client.answer(first=False, second=True)
    # The clients differ in where they put a result.
    assert (sorted(story(state)), tools_run()) == (
        sorted([*so_far, "tool: refused", "tool: ran"]),
        ["second"],
    )
    assert (state["interrupts"], statuses(server)) == ([], ["completed"])


def test_a_reload_in_a_resumed_run_replays_it_without_the_answered_interrupt(server, gate, tanstack):
    first, prompt = tanstack(server.url, "sse"), "ask build\nsay Half\ngate gate\nask push"
    first.ask(prompt)
    first("answer", {"build": True})
    first.has_read("Half")
    first.process.kill()
    second = tanstack(server.url, "sse", persistence=True)
    second.has_read("Half")
    gate.open()
    assert asked(second.finished()) == ["push"]
    state = second.answer(push=True)
    ran = [call("build"), "tool: ran", "assistant: Half", call("push"), "tool: ran"]
    assert story(state) == [f"user: {prompt}", *ran]
    assert_saw_the_log(state, server, legs=2)


@pytest.mark.parametrize("transport", ["sse", "ws"])
def test_a_resumed_run_is_joined_and_stopped_by_its_new_id(server, tanstack, transport):
    client = tanstack(server.url, transport)
    before = len(client.ask("ask build\nsay Half\ngate gate")["events"])
    client("answer", {"build": True})
    leg = client.has_read("Half")["events"][before:]
    viewer = tanstack(server.url, transport)
    viewer("join", leg[0]["runId"])
    assert outline(viewer.has_read("Half")["events"]) == outline(leg)
    client("stop")
    ending = viewer.finished()["events"][-1]
    assert (ending["runId"], ending["outcome"]) == (leg[0]["runId"], {"type": "cancelled"})
    assert story(client.ask("Next."))[-2:] == ["user: Next.", "assistant: Next."]
    assert statuses(server) == ["cancelled", "completed"]


@both_clients
def test_an_answer_that_comes_second_gets_the_rest_of_the_run(server, page, kind):
    client = page(server.url, kind)
    client.ask("ask build")
    server.http.post(f"/runs/{runs_of(server)[0]['id']}/approvals/1", json={"approved": False})
    until(lambda: statuses(server) == ["completed"])
    state = client.answer(build=True)
    assert (story(state), tools_run()) == (["user: ask build", call("build"), "tool: refused"], [])
    assert customs(state["events"], "approval.resolved") == [{"approvalId": "1", "outcome": "denied"}]
    assert_saw_the_log(state, server, legs=2)


def test_a_run_that_fails_after_its_approval_does_not_ask_again(server, tanstack):
    client = tanstack(server.url, "sse")
    client.ask("ask build\nexit 3")
    client("answer", {"build": True})
    state = client.idle()
    assert (state["interrupts"], state["errors"]) == ([], [runs_of(server)[0]["error"]["message"]])


@both_clients
def test_a_message_that_stays_open_does_not_withhold_the_interrupt(server, page, kind):
    client, prompt = page(server.url, kind), "say One.\nquestion A?\nquestion B?"
    client.ask(prompt)
    client.answer(ask_user_question={"answers": ["Two."]})
    state = client.answer(ask_user_question={"answers": ["Three."]})
    assert story(state) == [f"user: {prompt}", "assistant: One.", "assistant: Two.", "assistant: Three."]


@both_clients
def test_a_call_whose_arguments_come_only_after_its_approval(server, page, kind):
    # The input of a pending call may be partial, so it stays open unless the request repeats it.
    edits = """-e 's/"tool_call",/& "status": "pending",/' -e '/request_permission/s/rawInput/other/'"""
    program = Path(install_puppet())
    program.write_text(f"{program.read_text().strip()} | sed -u {edits}\n")
    client, prompt = page(server.url, kind), "say Before.\nask build"
    assert story(client.ask(prompt))[-1] == "build "
    state = client.answer(build=True)
    assert story(state) == [f"user: {prompt}", "assistant: Before.", call("build"), "tool: ran"]


@both_clients
def test_a_message_sent_while_the_agent_writes_is_shown_as_the_users(server, gate, page, tanstack, kind):
    client, prompt = page(server.url, kind), "say Half\ngate gate\nsay  and half."
    client("send", prompt)
    client.has_read("Half")
    server.http.post(f"/runs/{runs_of(server)[0]['id']}/messages", json={"text": "Also."}).raise_for_status()
    client.has_read("Also.")
    gate.open()
    state = client.finished()
    assert story(state) == [f"user: {prompt}", "assistant: Half and half.", "user: Also.", "assistant: Also."]
    reloaded = tanstack(server.url, "sse", persistence=True).finished()
    assert story(reloaded) == story(state)
    assert kind == "agui" or shown(reloaded["messages"]) == shown(state["messages"])


@both_clients
def test_the_reply_to_a_message_sent_during_a_tool_call_comes_after_it(server, gate, page, tanstack, kind):
    client, prompt = page(server.url, kind), "call nothing\ngate gate"
    client("send", prompt)
    until(gate.reached)
    before = story(client.when(lambda state: len(story(state)) == 3))
    server.http.post(f"/runs/{runs_of(server)[0]['id']}/messages", json={"text": "Also."}).raise_for_status()
    client.has_read("Also.")
    gate.open()
    whole = [*before, "user: Also.", "assistant: Also."]
    state = client.finished()
    assert (story(state), len(state["messages"])) == (whole, 5 if kind == "agui" else 4)
    assert story(tanstack(server.url, "sse", persistence=True).finished()) == whole
