"""The chat routes of a real server."""

import json
from pathlib import Path

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from tests.support.agui import assert_valid, text_of
from tests.support.cli import chunks, parse_lines
from tests.support.processes import Gate, until
from tests.support.server import AUTH, read_sse, run_input, sse_events
from tests.support.translating import run_events

RECORDINGS = Path(__file__).parent.parent / "formats/claude_recordings"


def socket_events(socket):
    while True:
        frame = json.loads(socket.recv())
        if frame != {"type": "ping"}:
            yield frame
            if frame.get("chunk", frame)["type"] in ("RUN_FINISHED", "RUN_ERROR"):
                return


def test_every_transport_gives_the_same_events_and_resumes_from_every_id(serve, cli):
    recording = RECORDINGS / "unicode.ndjson"
    server = serve("--format", "claude", "--", "sh", "-c", 'echo x >>"$HOME/launches"; cat "$0"', recording)
    response = server.http.post("/chat", json=run_input())
    events = read_sse(response)
    assert chunks(events) == run_events("claude", recording.read_bytes())
    assert events == cli.attach("r")
    assert b"\r" not in response.content and response.headers["x-accel-buffering"] == "no"

    ending = events[-1]["chunk"]
    for index, after in enumerate(["-1", *(event["id"] for event in events)]):
        rest, resume = events[index:], {"last-event-id": after} if index else {}
        assert read_sse(server.http.get("/runs/r/events", headers=resume)) == rest
        assert read_sse(server.http.get("/runs/r/events", params={"after": after} if index else {})) == rest
        # Chat clients must see a run end, so past its end they get its last event again, with no id.
        for answer in (
            server.http.post("/chat", json=run_input(), headers=resume),
            server.http.get("/chat?runId=r&offset=-1", headers=resume),
            server.http.get("/chat", params={"runId": "r", "offset": after}),
        ):
            assert read_sse(answer) == (rest or [{"id": None, "chunk": ending}])
        assert parse_lines(server.http.post("/chat/ndjson", json=run_input(), headers=resume).content) == (
            rest or [ending]
        )
        with connect(f"{server.ws_url}?runId=r&offset={after}", additional_headers=AUTH) as socket:
            assert [json.loads(frame) for frame in socket] == (rest or [ending])
            assert socket.close_code == 1000
    assert (Path.home() / "launches").read_text() == "x\n"


def test_a_repeated_post_with_an_event_id_never_starts_a_run(serve):
    server = serve("--", "cat")
    assert server.http.post("/chat", json=run_input(), headers={"last-event-id": "x-0"}).status_code == 404
    assert server.http.get("/runs").json()["runs"] == []


@pytest.mark.parametrize("how", ["kill", "terminate"])
def test_a_server_that_goes_breaks_its_streams_and_the_next_gives_the_rest(serve, how):
    gate = Gate()
    server = serve("--", "sh", "-c", f"echo one; {gate.sh}; echo two")
    with (
        server.http.stream("POST", "/chat", json=run_input()) as response,
        connect(f"{server.ws_url}?runId=r&offset=-1", additional_headers=AUTH) as socket,
    ):
        stream = sse_events(response.iter_lines())
        seen = [next(stream) for _ in range(3)]
        getattr(server.process, how)()
        with pytest.raises(Exception, match="incomplete chunked read"):
            next(stream)
        with pytest.raises(ConnectionClosed):
            list(socket_events(socket))
        assert socket.close_code != 1000
    assert server.process.wait() == {"kill": -9, "terminate": 0}[how]
    gate.open()
    server.start()
    events = chunks(
        seen
        + read_sse(server.http.post("/chat", json=run_input(), headers={"last-event-id": seen[-1]["id"]}))
    )
    assert_valid(events)
    assert (text_of(events), server.http.get("/runs/r").json()["epoch"]) == ("one\ntwo\n", 2)


def test_a_disconnect_is_not_a_cancel_and_a_cancel_works_through_another_server(serve):
    a, b = (serve("--", "sh", "-c", f"echo one; {Gate().sh}") for _ in range(2))
    with a.http.stream("POST", "/chat", json=run_input()) as response:
        next(event for event in sse_events(response.iter_lines()) if "delta" in event["chunk"])
    until(lambda: "runjournal_viewers 0.0" in a.http.get("/metrics").text)
    assert b.http.get("/runs/r").json()["status"] == "running"
    answer = b.http.post("/chat/cancel", json={"threadId": "t"})
    assert (answer.status_code, answer.json()["status"], answer.json()["text"]) == (200, "cancelled", "one\n")


def test_a_busy_thread_names_its_run_or_replaces_it(serve):
    refusing, replacing = (serve("--on-busy", choice, "--", "sleep", 600) for choice in ("error", "cancel"))
    refusing.http.post("/runs", json={"prompt": "", "id": "r", "thread_id": "t"})
    answer = refusing.http.post("/chat", json=run_input(run_id="next"))
    assert (answer.status_code, answer.json()["error"]["activeRunId"]) == (409, "r")
    replacing.http.post("/runs", json={"prompt": "", "id": "next", "thread_id": "t"})
    assert refusing.http.get("/runs/r").json()["status"] == "cancelled"


def test_one_socket_takes_turns_an_abort_and_bad_frames(serve):
    server = serve("--", "sh", "-c", 'read -r seconds; echo "$seconds"; sleep "$seconds"')
    with connect(f"{server.ws_url}?runId=first", additional_headers=AUTH) as socket:
        for bad in ("{", '{"messages":[]}'):
            socket.send(bad)
            assert [frame["type"] for frame in socket_events(socket)] == ["RUN_ERROR"]
        socket.send(json.dumps(run_input("600", "first")))
        assert next(socket_events(socket))["chunk"]["runId"] == "first"
        socket.send(json.dumps({"type": "abort", "runId": "first"}))
        socket.send(json.dumps(run_input("0", "second")))
        frames = list(socket_events(socket))
        if frames[-1]["chunk"]["runId"] == "first":
            frames = list(socket_events(socket))
        assert frames[-1]["chunk"] == {
            "type": "RUN_FINISHED",
            "threadId": "t",
            "runId": "second",
            "outcome": {"type": "success"},
        }
    assert server.http.get("/runs/first").json()["status"] == "cancelled"


def test_heartbeats(serve):
    server = serve("--heartbeat", "20ms", "--", "sleep", 600)
    server.http.post("/runs", json={"prompt": "", "id": "r"})
    for path, beat in (("/chat", b":\n\n"), ("/chat/ndjson", b"\n")):
        with server.http.stream("GET", f"{path}?runId=r&offset=now") as response:
            pieces, got = response.iter_raw(), b""
            while len(got) < 3 * len(beat):
                got += next(pieces)
            assert got.startswith(beat * 3)
    with connect(server.ws_url, additional_headers=AUTH) as socket:
        assert socket.recv() == '{"type":"ping"}'


@pytest.mark.parametrize(
    "message",
    [
        {"content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]},
        {"parts": [{"type": "text", "content": "a\nb"}]},
    ],
)
def test_the_prompt_is_the_last_user_message_and_a_request_chooses_nothing_else(serve, message):
    history = [
        {"role": "user", "content": "earlier"},
        {"role": "activity", "content": {}},
        {"role": "user", **message},
    ]
    body = {"messages": history, "forwardedProps": {"env": {"X": "1"}, "command": ["id"]}, "env": {"X": "1"}}
    server = serve("--", "sh", "-c", 'cat; printf %s "$X"')
    saved = b"\xef\xbb\xbf" + json.dumps(body, indent=1).replace("\n", "\r\n").encode()
    assert text_of(chunks(read_sse(server.http.post("/chat", content=saved)))) == "a\nb"


def test_a_refused_frame_does_not_end_the_turn_that_is_streaming(serve):
    gate = Gate()
    with connect(serve("--", "sh", "-c", f"{gate.sh}; echo one").ws_url, additional_headers=AUTH) as socket:
        socket.send(json.dumps(run_input()))
        assert next(socket_events(socket))["chunk"]["type"] == "RUN_STARTED"
        socket.send(json.dumps({"type": "abort", "runId": "nope"}))
        socket.send(json.dumps(run_input(run_id="second")))
        assert [frame["code"] for frame in socket_events(socket)] == ["thread-busy"]
        gate.open()
        assert text_of(chunks(socket_events(socket))) == "one\n"
