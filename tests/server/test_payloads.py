"""What is hard to carry, on its way in and out over HTTP."""

import json

import pytest

from runjournal import Host
from runjournal.agents import Command
from runjournal.limits import EVENT_BYTES, MIB
from tests.clients.driving import RECORDINGS
from tests.support.agui import client_messages, text_of
from tests.support.cli import chunks
from tests.support.hosting import events_of, sh
from tests.support.mounted import mounted
from tests.support.puppets import puppet
from tests.support.server import read_sse, run_input
from tests.support.translating import SUCCESS, ndjson, run_events, text_delta, tool_result, tool_use, whole

CAT = Command(["cat"], format="claude")
TEXT = "Fuë 한글 Привет 👩‍🔧"


async def chat(http, output, run_id="r"):
    """With `CAT`, the prompt is the agent's output."""
    return read_sse(await http.post("/chat", json=run_input(output.decode(), run_id)))


async def test_a_tool_result_too_large_for_a_client_is_cut_and_the_text_after_it_arrives(tmp_path):
    output = ndjson(whole(tool_use("c")), tool_result("c", "x" * 12 * MIB), text_delta("Done."), SUCCESS)
    (tmp_path / "output").write_bytes(output)
    async with Host(agent=sh(f"cat {tmp_path}/output", "claude")) as host, mounted(host) as http:
        response = await http.post("/chat", json=run_input())
    events = chunks(read_sse(response))
    assert events == run_events("claude", output)
    assert max(map(len, response.content.split(b"\n\n"))) <= EVENT_BYTES
    assert client_messages(events)[0][-1]["content"] == "Done."


async def test_unicode_line_separators_stay_inside_their_event():
    text = "a\u2028b\u2029c\x85d"
    output = ndjson(json.dumps(text_delta(text), ensure_ascii=False).encode(), SUCCESS)
    async with Host(agent=CAT) as host, mounted(host) as http:
        # httpx splits lines at all three.
        events = chunks(await chat(http, output))
        assert events == await events_of(await host.get("r", owner="a"))
    assert [event["delta"] for event in events if "delta" in event] == [text]


async def test_a_client_that_rejoins_reasoning_and_text_at_any_event_has_the_same_messages():
    async with Host(agent=CAT) as host, mounted(host) as http:
        events = await chat(http, (RECORDINGS / "thinking.ndjson").read_bytes())
        rejoined = [
            events[:count] + read_sse(await http.get("/chat", params={"runId": "r", "offset": event["id"]}))
            for count, event in enumerate(events[:-1], 1)
        ]
    assert rejoined == [events] * (len(events) - 1)
    assert [message["role"] for message in client_messages(chunks(events))[0]] == ["reasoning", "assistant"]


async def test_a_success_a_failure_and_a_success_load_as_one_stream():
    events = []
    async with Host(agent=CAT) as host, mounted(host) as http:
        for name, ending in (("one", [SUCCESS]), ("two", []), ("three", [SUCCESS])):
            events += chunks(await chat(http, ndjson(text_delta(name), *ending), name))
    assert [event["type"] for event in events[4::5]] == ["RUN_FINISHED", "RUN_ERROR", "RUN_FINISHED"]
    assert [message["content"] for message in client_messages(events)[0]] == ["one", "two", "three"]


def saved(body, encoding):
    return json.dumps(body, indent=1, ensure_ascii=False).replace("\n", "\r\n").encode(encoding)


async def test_half_an_emoji_in_a_body_is_replaced_and_the_rest_is_kept():
    async with Host(agent=puppet()) as host, mounted(host) as http:
        answer = await http.post("/chat", content=json.dumps(run_input("\\ud83d 😀 \ud83d", "r")))
        assert text_of(chunks(read_sse(answer))) == "\\ud83d 😀 \ufffd"


async def test_every_route_reads_a_body_saved_with_a_bom_and_crlf():
    async with Host(agent=puppet()) as host, mounted(host) as http:

        async def post(path, body):
            return (await http.post(path, content=saved(body, "utf-8-sig"))).raise_for_status()

        assert text_of(chunks(read_sse(await post("/chat", run_input(TEXT, "sse"))))) == TEXT
        assert TEXT in (await post("/chat/ndjson", run_input(TEXT, "ndjson"))).text
        await post("/runs", {"id": "r", "prompt": "ask one\nask two"})
        run = await host.get("r", owner="a")
        await run.waiting()
        await post("/runs/r/messages", {"text": TEXT})
        await post("/runs/r/approvals/1", {"approved": False, "reason": TEXT})
        await run.waiting()
        assert (await post("/chat/cancel", {"runId": "r"})).json()["id"] == "r"
        events = await events_of(run)
    assert text_of(events) == TEXT
    assert {"approvalId": "1", "outcome": "denied", "reason": TEXT} in [
        event.get("value") for event in events
    ]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
async def test_a_body_in_another_encoding_is_told_to_be_utf_8(encoding):
    async with Host(agent=CAT) as host, mounted(host) as http:
        for path, body in (("/chat", run_input("café")), ("/runs", {"prompt": "café"})):
            answer = await http.post(path, content=saved(body, encoding))
            assert (answer.status_code, "UTF-8" in answer.json()["error"]["message"]) == (400, True)
        assert await host.runs(owner="a") == []
