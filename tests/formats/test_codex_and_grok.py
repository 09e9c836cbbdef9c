import json
from pathlib import Path

import msgspec
import pytest

from runjournal.events import Event
from runjournal.transcript import Transcript, last_answer
from tests.support.agui import assert_valid, client_messages, customs
from tests.support.translating import ndjson, run_events

FOLDER = Path(__file__).parent
TRUTH = {
    (format, name): truth
    for format in ("codex", "grok")
    for name, truth in json.loads((FOLDER / f"{format}_recordings/truth.json").read_text()).items()
}
FAILURES = {
    ("codex", "api_401"): "unexpected status 401",
    ("codex", "sigterm"): "exited with code 1",
    ("codex", "resume_unknown"): "exited with code 1",
    ("grok", "api_401"): "Unauthorized (401)",
    ("grok", "sigterm"): "exited with code 143",
    ("grok", "no_approval"): "a tool may have needed approval",
}


def events_of(format, name, **options):
    output = (FOLDER / f"{format}_recordings/{name}.ndjson").read_bytes()
    return run_events(format, output, exit_code=TRUTH[format, name]["exit_code"], **options)


def messages_of(events):
    transcript = Transcript()
    transcript.add(msgspec.convert(events, list[Event]))
    return transcript.messages()


def calls_of(events):
    """The name, arguments, result and failure of each call."""
    messages = messages_of(events)
    results = {message.tool_call_id: message for message in messages}
    calls = [message.tool_calls[0] for message in messages if message.tool_calls]
    return [
        (
            call.function.name,
            json.loads(call.function.arguments),
            results[call.id].content,
            results[call.id].error is not None,
        )
        for call in calls
    ]


@pytest.mark.parametrize(("format", "name"), TRUTH)
def test_a_recording_gives_its_ground_truth_wherever_it_is_cut(format, name):
    events, truth = events_of(format, name), TRUTH[format, name]
    assert_valid(events)
    assert events == events_of(format, name, cuts=range(0, 9000, 53))
    assert "RAW" not in [event["type"] for event in events]
    if failure := FAILURES.get((format, name)):
        assert failure in events[-1]["message"]
    else:
        assert events[-1]["outcome"] == {"type": "success"}
    # Grok does not mark a retry, so the cut attempt stays in front.
    cut = "FIRST attempt: one two three four fi" if (format, name) == ("grok", "stream_cut") else ""
    assert last_answer(messages_of(events)) == (truth["last_text"] and cut + truth["last_text"])
    # Nor does it mark a sub-agent's calls.
    if format == "grok":
        assert [list(call[:2]) for call in calls_of(events)][: 1 if name == "subagent" else None] == truth[
            "tool_calls"
        ]


def test_the_real_client_accepts_every_recording():
    assert [
        made for made in client_messages(*(events_of(*key) for key in TRUTH)) if isinstance(made, dict)
    ] == []


def test_codexs_calls_results_usage_and_session():
    events = events_of("codex", "multi_step")
    assert calls_of(events)[:2] == [
        (
            "command_execution",
            {"command": "/bin/bash -lc 'cat /workspace/calc.py'"},
            "def add(a, b):\n    return a - b\n",
            False,
        ),
        ("file_change", {"changes": [{"path": "/workspace/calc.py", "kind": "update"}]}, "completed", False),
    ]
    assert next(event["toolCallId"] for event in events if event["type"] == "TOOL_CALL_START") == "r-item_1"
    assert (events[-1]["usage"][0]["totalTokens"], len(customs(events, "codex.session-id"))) == (480, 1)
    assert calls_of(events_of("codex", "tool_error"))[0][2:] == ("out\nerr\n", True)
    assert calls_of(events_of("codex", "long_command"))[0][2:] == ("No result. The run ended first.", True)
    assert [retry["attempt"] for retry in customs(events_of("codex", "api_401"), "agent.retry")] == [
        1,
        2,
        3,
        4,
        5,
    ]


def test_codexs_errors_are_not_final_and_every_call_closes():
    def item(**fields):
        return {"type": "item.completed", "item": {"id": fields["type"], **fields}}

    events = run_events(
        "codex",
        ndjson(
            *[{"type": "error", "message": "hiccup"}] * 2,
            item(type="command_execution", command="true", aggregated_output=""),
            item(
                type="mcp_tool_call",
                server="s",
                tool="t",
                arguments={"a": 1},
                result={"content": [{"type": "text", "text": "x"}]},
            ),
            item(type="web_search", query="q"),
            item(type="new_thing"),
            {"type": "turn.completed"},
        ),
    )
    assert calls_of(events) == [
        ("command_execution", {"command": "true"}, "", False),
        ("mcp__s__t", {"a": 1}, "x", False),
        ("web_search", {"query": "q"}, "completed", False),
    ]
    assert [event["type"] for event in events[-2:]] == ["RAW", "RUN_FINISHED"]


def test_groks_results_usage_and_endings():
    events = events_of("grok", "multi_step")
    assert [call[2] for call in calls_of(events)] == [
        "1→def add(a, b):\n    return a - b\n",
        "[diff /workspace/calc.py]",
        "5\n",
    ]
    assert [(model["model"], model["totalTokens"]) for model in events[-1]["usage"]] == [("grok-4.6", 480)]
    assert len(customs(events, "grok-build.session-id")) == 1
    assert events_of("grok", "structured")[-1]["result"] == {"answer": 42}
    assert events_of("grok", "max_turns")[-1]["metadata"] == {"finishReason": "max-turns"}


def test_a_command_that_grok_calls_completed_has_failed_if_its_exit_code_says_so():
    call = {"type": "tool_call", "toolCallId": "c", "toolName": "run_terminal_command"}
    done = {
        "type": "tool_call_update",
        "toolCallId": "c",
        "status": "completed",
        "rawOutput": {"exit_code": 3},
    }
    assert calls_of(run_events("grok", ndjson(call, done)))[0][2:] == ('{"exit_code": 3}', True)
