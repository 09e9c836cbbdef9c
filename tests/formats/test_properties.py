"""Whatever an agent prints, and wherever its host dies: the same events, valid, with no secret."""

import json
import random

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runjournal.formats.encoding import mend_surrogates
from tests.support.agui import assert_valid, client_messages, text_of
from tests.support.translating import (
    SUCCESS,
    api,
    ndjson,
    run_events,
    text_delta,
    tool_result,
    tool_use,
    whole,
)

SECRET = 'hunter2"é/x'
JUNK = [None, True, -1, 2**70, 1.5, "", "\ud800", [], {}, [{"type": "text"}], {SECRET: SECRET}]


def claude_line(pick):
    name, text, index = (
        pick(["a", "b", SECRET]),
        pick(["x", "", SECRET, SECRET[:4], SECRET[4:]]),
        pick([0, 1]),
    )
    block = pick(
        [{"type": "text", "text": text}, {"type": "thinking", "thinking": text}, tool_use(name, name, k=text)]
    )
    system = {"type": "system", "tool_use_id": name, "description": text, "summary": text, "session_id": name}
    return pick(
        [
            text_delta(text, index),
            api("content_block_delta", index, delta={"type": "thinking_delta", "thinking": text}),
            api("content_block_delta", index, delta={"type": "input_json_delta", "partial_json": text}),
            api("content_block_start", index, content_block=block),
            api("content_block_stop", index),
            api("message_start", message={"id": name, "model": name, "usage": {"input_tokens": 1}}),
            {**api("message_stop"), "abandoned_blocks": {"from_block_index": index}},
            whole(block, parent=pick([None, None, "a", "b"]), id=name),
            tool_result(name, text),
            {
                **system,
                "subtype": pick(["init", "task_started", "task_notification"]),
                "task_type": "local_agent",
            },
            {**SUCCESS, "is_error": pick([True, False]), "result": text, "structured_output": {text: text}},
        ]
    )


AGUI_TYPES = [
    *(
        f"{family}_{part}"
        for family in ("TEXT_MESSAGE", "REASONING_MESSAGE")
        for part in ("START", "CONTENT", "END", "CHUNK")
    ),
    *(f"TOOL_CALL_{part}" for part in ("START", "ARGS", "END", "CHUNK", "RESULT")),
    *(f"{family}_{part}" for family in ("RUN", "STEP", "SUBAGENT") for part in ("STARTED", "FINISHED")),
    *(f"{family}_{part}" for family in ("STATE", "ACTIVITY") for part in ("SNAPSHOT", "DELTA")),
    *("REASONING_START", "REASONING_END", "REASONING_ENCRYPTED_VALUE", "MESSAGES_SNAPSHOT"),
    *("RUN_ERROR", "SUBAGENT_ERROR", "SUBAGENT_STARTED", "RAW", "CUSTOM"),
]


def agui_line(pick):
    kind, text = pick(AGUI_TYPES), pick(["x", "", SECRET, SECRET[:4], SECRET[4:]])
    patch = [{"op": pick(["add", "move"]), "path": pick(["/k", "k", "/~"]), "value": text}]
    names = ("messageId", "toolCallId", "toolCallName", "stepName", "name", "entityId", "activityType")
    links = ("subagentRunId", "parentMessageId", "parentSubagentRunId", "parentToolCallId")
    message = {
        "id": pick("ab"),
        "role": pick(["user", "assistant", "tool"]),
        "content": text,
        "subagentRunId": "a",
    }
    return {
        "type": kind,
        **{name: pick(["a", "b", SECRET]) for name in names},
        **{link: pick(["a", "b", SECRET]) for link in links if pick([True, False])},
        **dict.fromkeys(
            ("message", "value", "event", "snapshot", "result", "encryptedValue", "rawEvent"), text
        ),
        "delta": patch if kind == "STATE_DELTA" else text,
        "content": {"k": text} if kind == "ACTIVITY_SNAPSHOT" else text,
        "patch": patch,
        "subtype": pick(["message", "tool-call"]),
        "messages": [message],
    }


def codex_line(pick):
    name, text = pick(["a", "b", SECRET]), pick(["x", "", SECRET])
    kinds = [
        "agent_message",
        "reasoning",
        "command_execution",
        "file_change",
        "mcp_tool_call",
        "collab_tool_call",
    ]
    item = {"type": pick([*kinds, "web_search", "todo_list", "error"]), "id": name, "tool": name}
    item |= dict.fromkeys(
        ("text", "command", "aggregated_output", "changes", "arguments", "items", "message"), text
    )
    kind = pick(
        ["item.started", "item.completed", "thread.started", "turn.completed", "turn.failed", "error"]
    )
    return {"type": kind, "item": item, "thread_id": name, "message": text, "error": {"message": text}}


def grok_line(pick):
    name, text = pick(["a", "b", SECRET]), pick(["x", "", SECRET, SECRET[:4], SECRET[4:]])
    line = {"type": pick(["text", "thought", "tool_call", "tool_call_update", "usage", "end", "error"])}
    line |= dict.fromkeys(("toolCallId", "toolName", "sessionId", "stopReason"), name)
    line |= dict.fromkeys(("data", "rawInput", "rawOutput", "structuredOutput", "message"), text)
    return line | {
        "status": pick([None, "completed"]),
        "usage": {"input_tokens": 1},
        "modelUsage": {name: {}},
    }


LINES = {"claude": claude_line, "ag-ui": agui_line, "codex": codex_line, "grok": grok_line}


def spoil(value, pick):
    if not isinstance(value, dict) or not value or pick([True, False, False]):
        return pick(JUNK)
    key = pick(list(value))
    return {**value, key: spoil(value[key], pick)}


def output_of(format, seed):
    pick = random.Random(seed).choice
    lines = [LINES[format](pick) for _ in range(60)]
    return ndjson(*(spoil(line, pick) if pick(range(8)) == 0 else line for line in lines))


@pytest.mark.parametrize("format", LINES)
@settings(max_examples=150)
@given(seed=st.integers(0, 10**6), cuts=st.lists(st.integers(0, 30_000), max_size=60))
def test_any_output_cut_anywhere(format, seed, cuts):
    output, states = output_of(format, seed), []
    events = run_events(format, output, secrets=[SECRET], cuts=cuts, states=states)
    assert events == run_events(format, output, secrets=[SECRET])
    assert_valid(events)
    assert "hunter2" not in json.dumps(events) + str(states)


@pytest.mark.parametrize("format", LINES)
def test_the_real_client_accepts_any_output(format):
    streams = [run_events(format, output_of(format, seed), stop="cancel") for seed in range(200)]
    assert [
        (seed, made) for seed, made in enumerate(client_messages(*streams)) if isinstance(made, dict)
    ] == []


PIECES = st.sampled_from(
    [b"\n", b"\r", b"a", "😀\u2028\x85".encode(), b"\xff", b"\xf0\x9f", b"\x00", b'{"__exit":0}']
)


@given(output=st.lists(PIECES).map(b"".join), cuts=st.lists(st.integers(0, 200)))
def test_text_deltas_add_up_to_the_output_a_line_at_a_time(output, cuts):
    events = run_events("text", output, cuts=cuts)
    assert_valid(events)
    assert text_of(events) == output.decode(errors="replace")
    assert all("\n" not in event.get("delta", "")[:-1] for event in events)


@pytest.mark.parametrize("format", ["text", *LINES])
@given(output=st.binary(), cuts=st.lists(st.integers(0, 100)))
def test_any_bytes(format, output, cuts):
    events = run_events(format, output, cuts=cuts)
    assert events == run_events(format, output)
    assert_valid(events)


@given(st.lists(st.sampled_from(["\\", "u", "d83d", "\ud83d", "\ude00", '"']), max_size=8).map("".join))
def test_only_half_a_surrogate_pair_is_replaced(text):
    expected = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    assert msgspec.json.decode(mend_surrogates(json.dumps(text).encode())) == expected
