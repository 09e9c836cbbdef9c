"""The Stop button of TanStack's ChatClient: `cancelUrl`, or the WebSocket's abort frame."""

import pytest

from tests.clients.driving import HALF, HELD, HELLO, PELICAN, said, statuses, turn
from tests.support.agui import text_of
from tests.support.processes import until


@pytest.mark.parametrize("transport", ["sse", "ndjson", "ws"])
def test_stop_cancels_the_run(server, tanstack, transport):
    client = tanstack(server.url, transport)
    client("send", HELD)
    client.has_read(HALF)
    client("stop")
    until(lambda: statuses(server) == ["cancelled"])
    state = client.finished()
    assert (state["status"], said(state)) == ("ready", turn(HELD, HALF))


@pytest.mark.parametrize("transport", ["sse", "ndjson", "ws"])
def test_a_message_at_once_after_stop(server, proxy, tanstack, transport):
    client = tanstack(proxy.url, transport)
    client("send", HELD)
    client.has_read(HALF)
    # Over HTTP the two take separate connections, and the message may arrive first. Here it always does.
    proxy.slow = b"POST /chat/cancel"
    client("stop_and_send", "resume_turn1")
    assert said(client.finished()) == turn(HELD, HALF) + turn("resume_turn1", PELICAN)
    assert statuses(server) == ["cancelled", "completed"]


def test_the_end_of_a_stopped_run_does_not_end_the_next_on_a_slow_websocket(server, proxy, gate, tanstack):
    client = tanstack(proxy.url, "ws")
    client("send", HELD)
    client.has_read(HALF)
    proxy.hold_from(b"")
    client("stop")
    until(lambda: statuses(server) == ["cancelled"])
    client("send", HELD)
    until(lambda: len(statuses(server)) == 2)
    proxy.release()
    state = client.when(lambda state: text_of(state["events"]) == HALF * 2)
    assert state["busy"], "the client takes the second run for over"
    gate.open()
    assert said(client.finished()) == turn(HELD, HALF) + turn(HELD, HELLO)
