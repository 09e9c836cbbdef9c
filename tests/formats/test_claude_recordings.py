import json
from pathlib import Path

import pytest

from runjournal import Host
from runjournal.agents import Command
from tests.support.agui import assert_valid, client_messages, customs
from tests.support.translating import run_events

FOLDER = Path(__file__).parent / "claude_recordings"
TRUTH = json.loads((FOLDER / "truth.json").read_text())
FAILURES = {
    "api_401": "Failed to authenticate. API Error: 401",
    "resume_unknown": "No conversation found with session ID",
    "root_no_flag": "cannot be used with root/sudo privileges",
    "sigterm": "exited with code 143",
    "sigint_streaming": "Claude Code was interrupted",
}


def events_of(name, **options):
    output = (FOLDER / f"{name}.ndjson").read_bytes()
    return run_events("claude", output, exit_code=TRUTH[name]["exit_code"], **options)


@pytest.mark.parametrize("name", TRUTH)
async def test_a_recording_gives_its_ground_truth(name):
    truth = TRUTH[name]
    script = f'cat "$0.ndjson"; [ ! -e "$0.stderr" ] || cat "$0.stderr" >&2; exit {truth["exit_code"]}'
    async with Host(agent=Command(["sh", "-c", script, FOLDER / name], format="claude")) as host:
        run = await host.start()
        events = [event.to_dict() async for event in run.events()]
        result, transcript = await run.wait(), await run.transcript()

    assert_valid(events)
    assert not [event for event in events if event["type"] == "RAW"]
    assert result.exit_code == truth["exit_code"]
    if name in FAILURES:
        assert (result.status, result.error.code) == ("failed", "agent-failed")
        assert FAILURES[name] in result.error.message
    else:
        assert (result.status, result.error) == ("completed", None)
    # The interrupt came after 60 characters of what the model was sending.
    assert result.text == (truth["last_text"] or "")[: 60 if name == "sigint_streaming" else None]
    calls = [m.tool_calls[0].function for m in transcript if m.tool_calls and not m.subagent_run_id]
    assert [[call.name, json.loads(call.arguments)] for call in calls] == truth["tool_calls"]


def test_the_real_client_accepts_every_recording_also_when_cancelled_at_any_line():
    streams = [events_of(name) for name in TRUTH]
    for name in ("multi_step", "subagent_background", "stream_cut_in_tool"):
        lines = (FOLDER / f"{name}.ndjson").read_bytes().split(b"\n")
        streams += [run_events("claude", b"\n".join(lines[:n]), stop="cancel") for n in range(len(lines))]
    for events in streams:
        assert_valid(events)
    assert [made for made in client_messages(*streams) if not isinstance(made, list)] == []


@pytest.mark.parametrize("name", TRUTH)
def test_a_takeover_at_every_line_changes_nothing(name):
    size = (FOLDER / f"{name}.ndjson").stat().st_size
    assert events_of(name, cuts=range(0, size + 58, 37)) == events_of(name)


def test_thinking_then_text_whole():
    usage = {
        "provider": "anthropic",
        "model": "claude-sonnet-5-6",
        "inputTokens": 100,
        "outputTokens": 20,
        "totalTokens": 120,
        "cachedInputTokens": 0,
        "cacheWriteInputTokens": 0,
    }
    started, session, *rest = events_of("thinking")
    assert started == {"type": "RUN_STARTED", "threadId": "t", "runId": "r"}
    assert session["name"] == "claude-code.session-id"
    assert session["value"]["sessionId"].encode() in (FOLDER / "thinking.ndjson").read_bytes()
    assert rest == [
        {"type": "REASONING_START", "messageId": "r-0"},
        {"type": "REASONING_MESSAGE_START", "messageId": "r-0", "role": "reasoning"},
        {"type": "REASONING_MESSAGE_CONTENT", "messageId": "r-0", "delta": "Six times se"},
        {"type": "REASONING_MESSAGE_CONTENT", "messageId": "r-0", "delta": "ven. That is"},
        {"type": "REASONING_MESSAGE_CONTENT", "messageId": "r-0", "delta": " forty-two."},
        {"type": "REASONING_MESSAGE_END", "messageId": "r-0"},
        {"type": "REASONING_END", "messageId": "r-0"},
        {"type": "TEXT_MESSAGE_START", "messageId": "r-1", "role": "assistant"},
        {"type": "TEXT_MESSAGE_CONTENT", "messageId": "r-1", "delta": "The answer i"},
        {"type": "TEXT_MESSAGE_CONTENT", "messageId": "r-1", "delta": "s 42."},
        {"type": "TEXT_MESSAGE_END", "messageId": "r-1"},
        {
            "type": "RUN_FINISHED",
            "threadId": "t",
            "runId": "r",
            "outcome": {"type": "success"},
            "usage": [usage],
            "metadata": {"costUsd": 0.0004},
        },
    ]


@pytest.mark.parametrize(
    ("name", "tokens", "cost"),
    [("resume_turn2", 120, 0.0004), ("subagent", 480, 0.0016), ("subagent_background", 600, 0.002)],
)
def test_usage_is_this_runs_own_with_its_subagents(name, tokens, cost):
    last = events_of(name)[-1]
    assert ([model["totalTokens"] for model in last["usage"]], last["metadata"]["costUsd"]) == (
        [tokens],
        cost,
    )


def test_a_run_that_is_cut_short_still_has_its_tokens():
    assert [model["totalTokens"] for model in events_of("sigterm")[-1]["usage"]] == [120]


@pytest.mark.parametrize("name", ["stream_cut", "stream_cut_error_event"])
def test_a_retried_answer_is_closed_then_abandoned(name):
    events = events_of(name)
    end = events.index({"type": "TEXT_MESSAGE_END", "messageId": "r-0"})
    assert events[end + 1] == {"type": "CUSTOM", "name": "message.abandoned", "value": {"messageId": "r-0"}}


def test_a_cut_inside_a_call_abandons_only_that_call():
    events = events_of("stream_cut_in_tool")
    assert customs(events, "message.abandoned") == []
    assert customs(events, "tool.abandoned") == [{"toolCallId": "toolu_001_1"}]


def test_a_subagents_work_is_marked_as_its_own():
    events = [event for event in events_of("subagent") if "subagentRunId" in event]
    assert [event["type"] for event in events] == [
        "SUBAGENT_STARTED",
        "TOOL_CALL_START",
        "TOOL_CALL_ARGS",
        "TOOL_CALL_END",
        "TOOL_CALL_RESULT",
        "SUBAGENT_FINISHED",
    ]
    assert (events[0]["name"], events[0]["parentToolCallId"]) == ("general-purpose", "toolu_001_0")
    assert events[-1]["result"] == "Child says 2 lines."


def test_what_else_a_run_reports():
    assert events_of("structured")[-1]["result"] == {"answer": 42}
    assert events_of("max_turns")[-1]["metadata"]["finishReason"] == "max-turns"
    assert [retry["status"] for retry in customs(events_of("api_529_retry"), "agent.retry")] == [529, 529]
    assert [denial["tool"] for denial in customs(events_of("no_approval"), "permission.denied")] == ["Bash"]
    results = [event for event in events_of("tool_error") if event["type"] == "TOOL_CALL_RESULT"]
    assert [event["metadata"] for event in results] == [{"tanstack": {"state": "output-error"}}] * 4
