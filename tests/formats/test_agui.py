import pytest

from tests.support.agui import assert_valid, client_messages
from tests.support.translating import ndjson, run_events


def e(kind, **fields):
    return {"type": kind, **fields}


def agui(*lines, **options):
    events = run_events("ag-ui", ndjson(*lines), **options)
    assert_valid(events)
    return events


def test_a_valid_stream_passes_through_with_the_runs_own_ids():
    def body(message, result):
        return [
            e("STEP_STARTED", stepName="plan"),
            e("TEXT_MESSAGE_START", messageId=message, role="assistant"),
            e("TEXT_MESSAGE_CONTENT", messageId=message, delta="hi", timestamp=5, metadata={"k": 1}),
            e("TEXT_MESSAGE_END", messageId=message),
            e("TOOL_CALL_START", toolCallId="c", toolCallName="f", parentMessageId=message),
            e("TOOL_CALL_ARGS", toolCallId="c", delta="{}"),
            e("TOOL_CALL_END", toolCallId="c"),
            e(
                "TOOL_CALL_RESULT",
                messageId=result,
                toolCallId="c",
                content=[{"type": "text", "text": "x"}],
                role="tool",
            ),
            e("STATE_SNAPSHOT", snapshot={"a": None}),
            e("STATE_DELTA", delta=[{"op": "add", "path": "/b", "value": None}]),
            e("CUSTOM", name="mine", value=None),
            e("STEP_FINISHED", stepName="plan"),
        ]

    ending = {"result": [1], "usage": [{"model": "m", "inputTokens": 3}]}
    printed = [
        e("RUN_STARTED", threadId="x", runId="y"),
        *body("m", "n"),
        e("RUN_FINISHED", runId="y", **ending),
    ]
    assert agui(*printed) == [
        e("RUN_STARTED", threadId="t", runId="r"),
        *body("r-0", "r-1"),
        e("RUN_FINISHED", threadId="t", runId="r", outcome={"type": "success"}, **ending),
    ]


def test_a_broken_stream_is_mended():
    stray = e("TOOL_CALL_ARGS", toolCallId="never", delta="{")
    events = agui(
        e("TEXT_MESSAGE_END", messageId="never"),
        e("TEXT_MESSAGE_CONTENT", messageId="m", delta="a"),
        e("TEXT_MESSAGE_START", messageId="m"),
        stray,
        e("TOOL_CALL_START", toolCallId="c", toolCallName="f", subagentRunId="never"),
        e("RUN_FINISHED"),
        e("TEXT_MESSAGE_CONTENT", messageId="m", delta="b"),
    )
    assert [tuple(event.values())[:3] for event in events[1:-1]] == [
        ("TEXT_MESSAGE_START", "r-0", "assistant"),
        ("TEXT_MESSAGE_CONTENT", "r-0", "a"),
        ("RAW", stray),
        ("TOOL_CALL_START", "c", "f"),
        ("TEXT_MESSAGE_CONTENT", "r-0", "b"),
        ("TOOL_CALL_END", "c"),
        ("TOOL_CALL_RESULT", "r-1", "c"),
        ("TEXT_MESSAGE_END", "r-0"),
    ]


def test_chunks_become_whole_messages():
    events = agui(
        e("TEXT_MESSAGE_CHUNK", messageId="m", delta="a"),
        e("TEXT_MESSAGE_CHUNK", delta="b"),
        e("TOOL_CALL_CHUNK", toolCallId="c", toolCallName="f", parentMessageId="m", delta="{"),
        e("TOOL_CALL_CHUNK", delta="}"),
        e("TOOL_CALL_RESULT", messageId="n", toolCallId="c", content="done"),
    )
    call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    assert client_messages(events)[0] == [
        {"id": "r-0", "role": "assistant", "content": "ab", "toolCalls": [call]},
        {"id": "r-1", "role": "tool", "toolCallId": "c", "content": "done"},
    ]


@pytest.mark.parametrize(
    ("lines", "exit_code", "ending"),
    [
        ([], 0, "success"),
        ([e("RUN_FINISHED", outcome={"type": "cancelled"})], 0, "cancelled"),
        ([e("RUN_STARTED")], 0, "agent exited without reporting a result"),
        ([e("RUN_ERROR", message="no luck")], 0, "no luck"),
        ([e("RUN_ERROR", message="no luck", code=500)], 0, "no luck"),
        ([e("RUN_STARTED"), e("RUN_FINISHED", usage="lots")], 0, "success"),
        ([e("RUN_FINISHED", result="x" * 5_000_000)], 0, "the agent's result is larger than 4 MiB"),
        (
            [
                e(
                    "RUN_FINISHED",
                    result=1,
                    outcome=e("interrupt", interrupts=[{"id": "x" * 9_000_000, "reason": ""}]),
                )
            ],
            0,
            "the agent's result is larger than 4 MiB",
        ),
        ([e("RUN_FINISHED")], 2, "agent exited with code 2"),
    ],
)
def test_the_ending(lines, exit_code, ending):
    last = agui(*lines, exit_code=exit_code)[-1]
    assert (last.get("message") or last["outcome"]["type"]) == ending


def test_a_whole_number_in_any_spelling_and_a_null_delta_are_read():
    chunk = e("TEXT_MESSAGE_CHUNK", messageId="m")
    saved = agui({**chunk, "delta": None}, {**chunk, "delta": "a", "timestamp": 1.7e12})
    assert saved == agui(chunk, {**chunk, "delta": "a", "timestamp": 1_700_000_000_000})
