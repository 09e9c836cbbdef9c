"""The four two-way protocols, on recordings of the real agents."""

from pathlib import Path

import msgspec
import pytest

from runjournal.events import Event
from runjournal.talk import Halt
from runjournal.transcript import Transcript
from tests.formats.conversing import RECORDINGS, outline, replay
from tests.support.agui import assert_valid, client_messages, customs


def has(*words):
    return lambda step: all(word in str(step) for word in words)


@pytest.mark.parametrize("reload", [False, True], ids=["one host", "a new host at every line"])
@pytest.mark.parametrize("name", RECORDINGS)
def test_a_recording_gives_its_events_and_its_lines_for_the_agent(name, reload):
    player = replay(name, reload=reload)
    assert player.steps == RECORDINGS[name][1:]
    events = player.end()
    assert_valid(events)
    expected = Path(__file__).with_name("conversation_recordings") / f"{name}.events"
    assert outline(events) == expected.read_text().splitlines()


def test_the_real_client_accepts_every_recording():
    made = client_messages(*(replay(name).end() for name in RECORDINGS))
    assert [messages for messages in made if isinstance(messages, dict)] == []


@pytest.mark.parametrize("agent", ["claude", "codex", "grok"])
def test_a_retried_answer_is_in_the_transcript_once(agent):
    events, transcript = replay(f"{agent}_retry").end(), Transcript()
    transcript.add(msgspec.convert(events, list[Event]))
    assert [message.content for message in transcript.messages()] == ["One, two."]
    assert [retry["attempt"] for retry in customs(events, "agent.retry")] == [1]


def test_a_request_that_waits_for_its_input_is_refused_by_a_cancel():
    player = replay("opencode_cancel", until=has("in_progress"))
    player.enter(Halt())
    assert player.sent()[-1] == {"jsonrpc": "2.0", "id": 0, "result": {"outcome": {"outcome": "cancelled"}}}
    assert customs(player.end(), "approval.requested") == []


def test_a_call_that_is_reported_only_by_its_failure_is_shown_once():
    player = replay("gemini_work", until=has("agent_thought_chunk"))
    content = [{"type": "content", "content": {"type": "text", "text": "Denied by policy."}}]
    update = {
        "sessionUpdate": "tool_call_update",
        "toolCallId": "ls__1",
        "status": "failed",
        "content": content,
    }
    for _ in range(2):
        player.hear({"method": "session/update", "params": {"update": update}})
    calls = [event for event in player.end() if event["type"] in ("TOOL_CALL_START", "TOOL_CALL_RESULT")]
    assert [event.get("toolCallName") or event["content"] for event in calls] == ["ls", "Denied by policy."]


def test_a_turn_that_grok_only_announces_does_not_hold_the_run_for_ever():
    conversation = replay("grok_subagent", until=has("runningPromptId", "subagent-completed")).conversation
    assert not conversation.talk.closed and conversation.final_verdict


@pytest.mark.parametrize(("task", "may_be_stopped"), [("local_bash", True), ("local_agent", False)])
def test_claude_has_ten_minutes_for_a_background_shell_and_any_time_for_a_subagent(task, may_be_stopped):
    def is_result(step):
        return step.get("agent", {}).get("type") == "result"

    player = replay("claude_retry", until=is_result)
    player.hear({"type": "system", "subtype": "background_tasks_changed", "tasks": [{"task_type": task}]})
    player.play(filter(is_result, RECORDINGS["claude_retry"]))
    conversation = player.conversation
    assert (conversation.talk.closed, conversation.linger_s) == (False, 600)
    assert bool(conversation.final_verdict) == may_be_stopped
