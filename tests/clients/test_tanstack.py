"""TanStack's ChatClient talks, and loses its connection or its server."""

import sqlite3
from contextlib import closing

import pytest

from tests.clients.driving import (
    HALF,
    HELD,
    HELLO,
    PELICAN,
    outline,
    runs_of,
    said,
    starts,
    statuses,
    stored_events,
    turn,
)
from tests.support.processes import until

pytestmark = pytest.mark.parametrize("transport", ["sse", "ndjson", "ws"])


def assert_one_whole_run(client, server, prompt=HELD):
    state = client.finished()
    assert (state["status"], said(state)) == ("ready", turn(prompt, HELLO))
    assert outline(state["events"]) == outline(stored_events(server))
    assert (starts(), statuses(server)) == (["text"], ["completed"])


def test_two_turns_then_a_failure_then_a_success(server, tanstack, transport):
    client = tanstack(server.url, transport)
    client.ask("text")
    before = turn("text", HELLO) + turn("resume_turn1", PELICAN)
    assert said(client.ask("resume_turn1")) == before

    client("send", "api_401")
    state = client.idle()
    assert (state["status"], state["errors"]) == ("error", [runs_of(server)[-1]["error"]["message"]])
    # The client itself adds an empty answer.
    failed = before + turn("api_401", "")
    assert said(state) == failed

    client("send", "text")
    state = client.idle()
    assert (state["status"], len(state["errors"]), said(state)) == ("ready", 1, failed + turn("text", HELLO))
    assert statuses(server) == ["completed", "completed", "failed", "completed"]


def test_a_cut_in_the_middle_of_an_event(server, proxy, tanstack, transport):
    client = tanstack(proxy.url, transport)
    proxy.hold_from(b"This ")
    client("send", "text")
    client.has_read(HALF)
    until(proxy.holding)
    proxy.cut()
    assert_one_whole_run(client, server, "text")
    assert len(proxy.answers()) == 2


def test_a_cut_just_after_the_last_event(server, proxy, tanstack, transport):
    client = tanstack(proxy.url, transport)
    if transport != "ws":
        # The end of a chunked body.
        proxy.hold_from(b"0\r\n\r\n")
    client("send", "text")
    client.when(lambda state: any(event["type"] == "RUN_FINISHED" for event in state["events"]))
    proxy.cut()
    state = client.finished()
    assert (state["status"], said(state)) == ("ready", turn("text", HELLO))
    assert proxy.answers() == ([101] if transport == "ws" else [200, 200])
    assert said(client.ask("resume_turn1")) == turn("text", HELLO) + turn("resume_turn1", PELICAN)


def test_the_server_is_killed(server, gate, tanstack, transport):
    client = tanstack(server.url, transport)
    client("send", HELD)
    client.has_read(HALF)
    server.kill()
    gate.open()
    server.start()
    assert_one_whole_run(client, server)


def test_the_server_is_stopped_twice_with_no_event_between(server, proxy, gate, tanstack, transport):
    client = tanstack(proxy.url, transport)
    client("send", HELD)
    client.has_read(HALF)
    for streams in (2, 3):
        server.process.terminate()
        assert server.process.wait() == 0
        server.start()
        client.when(
            lambda state, n=streams: sum(code < 300 for code in proxy.answers()) == n or state["errors"]
        )
    gate.open()
    assert_one_whole_run(client, server)


def test_a_reconnect_during_a_store_outage_is_retried(home, server, proxy, gate, tanstack, transport):
    client = tanstack(proxy.url, transport)
    client("send", HELD)
    client.has_read(HALF)
    with closing(sqlite3.connect(home / "runs.db", timeout=60)) as store:
        store.execute("ALTER TABLE runs RENAME TO away")
        proxy.cut()
        until(lambda: len(proxy.answers()) > 1)
        store.execute("ALTER TABLE away RENAME TO runs")
    assert proxy.answers()[1] == 503
    gate.open()
    assert_one_whole_run(client, server)
