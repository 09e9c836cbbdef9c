"""AG-UI's HttpAgent, as it is and with the fetch of examples/ag-ui."""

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
    starts,
    statuses,
    stored_events,
    turn,
)
from tests.support.processes import until

RESUMING = {"attempts": 600, "delayMs": 100}
both = pytest.mark.parametrize("resuming", [None, RESUMING], ids=["plain", "resuming"])


def assert_one_whole_run(client, server, prompt):
    state = client.finished()
    assert said(state) == turn(prompt, HELLO)
    assert outline(state["events"]) == outline(stored_events(server))
    assert (starts(), statuses(server)) == (["text"], ["completed"])


@both
def test_two_turns_then_a_failure_then_a_success(server, agui, resuming):
    client = agui(server.url, resuming)
    client.ask("text")
    before = turn("text", HELLO) + turn("resume_turn1", PELICAN)
    assert said(client.ask("resume_turn1")) == before

    ending = client.ask("api_401")["events"][-1]
    assert (ending["type"], ending["message"]) == ("RUN_ERROR", runs_of(server)[-1]["error"]["message"])

    state = client.ask("unicode")
    text = TRUTH["unicode"]["last_text"]
    tool = [("assistant", ""), ("tool", "한글 🎉\nbad:\ufffd\ufffd nul:  end")]
    assert said(state) == [*before, ("user", "api_401"), *turn("unicode", text), *tool, ("assistant", text)]
    assert outline(state["events"]) == outline(stored_events(server))
    assert statuses(server) == ["completed", "completed", "failed", "completed"]


def test_a_new_agent_that_repeats_the_request_gets_the_whole_run(server, proxy, gate, agui):
    lost = agui(proxy.url)
    lost("send", HELD, "r")
    lost.has_read(HALF)
    proxy.cut()
    state = lost.idle()
    assert (said(state), len(state["errors"]), proxy.answers()) == (turn(HELD, HALF), 1, [200])

    during = agui(server.url)
    during("send", HELD, "r")
    during.has_read(HALF)
    gate.open()
    assert_one_whole_run(during, server, HELD)

    after = agui(server.url)
    after("send", HELD, "r")
    assert_one_whole_run(after, server, HELD)


def test_the_example_resumes_after_a_cut_in_the_middle_of_an_event(server, proxy, agui):
    client = agui(proxy.url, RESUMING)
    proxy.hold_from(b"This ")
    client("send", "text")
    client.has_read(HALF)
    until(proxy.holding)
    proxy.cut()
    assert_one_whole_run(client, server, "text")
    assert proxy.answers() == [200, 200]


def test_the_example_stops_at_the_last_event(server, proxy, agui):
    client = agui(proxy.url, RESUMING)
    # The end of a chunked body.
    proxy.hold_from(b"0\r\n\r\n")
    client("send", "text")
    assert_one_whole_run(client, server, "text")
    assert proxy.answers() == [200]


def test_the_example_resumes_after_the_server_is_killed(server, gate, agui):
    client = agui(server.url, RESUMING)
    client("send", HELD)
    client.has_read(HALF)
    server.kill()
    gate.open()
    server.start()
    assert_one_whole_run(client, server, HELD)


def test_the_example_gives_up_with_an_error(server, agui):
    client = agui(server.url, {"attempts": 2, "delayMs": 10})
    client("send", HELD)
    client.has_read(HALF)
    server.kill()
    assert client.idle()["errors"] == ["the run's stream is still lost after 2 attempts"]


@both
def test_an_abort_only_stops_watching(server, proxy, gate, agui, resuming):
    client = agui(proxy.url, resuming)
    client("send", HELD)
    client.has_read(HALF)
    client("stop")
    assert said(client.finished()) == turn(HELD, HALF)
    gate.open()
    until(lambda: statuses(server) == ["completed"])
    assert proxy.answers() == [200]
