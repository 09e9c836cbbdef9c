"""A new ChatClient with `persistence: true` gets the thread back."""

import pytest

from tests.clients.driving import (
    HALF,
    HELD,
    HELLO,
    PELICAN,
    TRUTH,
    outline,
    runs_of,
    said,
    shown,
    starts,
    stored_events,
    turn,
)


@pytest.mark.parametrize("transport", ["sse", "ndjson"])
def test_a_reload_during_the_second_turn_and_after_it(server, gate, tanstack, transport):
    first = tanstack(server.url, transport, persistence=True)
    assert first.finished()["messages"] == []
    first.ask("resume_turn1")
    first("send", HELD)
    first.has_read(HALF)
    first.process.kill()

    before = turn("resume_turn1", PELICAN)
    second = tanstack(server.url, transport, persistence=True)
    assert said(second.has_read(HALF)) == before + turn(HELD, HALF)
    gate.open()
    rejoined = second.finished()
    assert said(rejoined) == before + turn(HELD, HELLO)

    after = tanstack(server.url, transport, persistence=True).finished()
    assert (said(after), after["events"]) == (said(rejoined), [])
    assert [each["id"] for each in after["messages"]] == [each["id"] for each in rejoined["messages"]]
    assert starts() == ["resume_turn1", "text"]


def test_stop_after_a_reload(server, tanstack):
    server.http.post("/runs", json={"prompt": HELD, "thread_id": "t"}).raise_for_status()
    client = tanstack(server.url, "sse", persistence=True)
    client.has_read(HALF)
    client("stop")
    assert stored_events(server)[-1]["outcome"] == {"type": "cancelled"}
    assert said(tanstack(server.url, "sse", persistence=True).finished()) == turn(HELD, HALF)


def test_a_websocket_joins_during_a_run_and_after_it(server, gate, tanstack):
    server.http.post("/runs", json={"prompt": HELD, "id": "r"}).raise_for_status()
    client = tanstack(server.url, "ws")
    client("join", "r")
    client.has_read(HALF)
    gate.open()
    whole = outline(stored_events(server))
    assert outline(client.finished()["events"]) == whole
    client("join", "r")
    assert outline(client.finished()["events"]) == whole + whole


@pytest.mark.parametrize(
    ("recording", "kinds"),
    [
        ("thinking", {"thinking"}),
        ("multi_step", {"tool-call", "tool-result"}),
        ("tool_error", {"tool-call", "tool-result"}),
        ("subagent", {"tool-call", "tool-result", "subagent"}),
        ("unicode", {"tool-call", "tool-result"}),
    ],
)
def test_hydrated_messages_are_those_that_the_live_client_built(server, tanstack, recording, kinds):
    live = tanstack(server.url, "sse").ask(recording)["messages"]
    parts = [part for message in live for part in message["parts"]]
    assert {part["type"] for part in parts} >= kinds
    assert [part["content"] for part in parts if part["type"] == "text"][-1] == TRUTH[recording]["last_text"]
    calls = [[part["name"], part["input"]] for part in parts if part["type"] == "tool-call"]
    assert calls == TRUTH[recording]["tool_calls"]
    assert shown(tanstack(server.url, "sse", persistence=True).finished()["messages"]) == shown(live)


def test_older_messages_come_a_page_at_a_time(server, tanstack):
    writer, whole = tanstack(server.url, "sse"), []
    for name in ("text", "resume_turn1", "resume_turn2", "api_529_retry"):
        writer.ask(name)
        whole += turn(name, TRUTH[name]["last_text"])
    client = tanstack(server.url, "sse", persistence=True, history={"pageSize": 3})
    for count in (3, 6, 8):
        state = client.finished()
        assert (said(state), state["has_older"]) == (whole[-count:], count < 8)
        client("load_older")
    assert said(client.ask("text")) == whole + turn("text", HELLO)
    assert len(runs_of(server)) == 5
