"""Puts a run's events in a form that a test can spell out in full."""

import json

from tests.real_agents.model import INPUT_TOKENS, OUTPUT_TOKENS
from tests.support.agui import assert_valid, client_messages, customs


class Containing:
    """Equals any text that holds one of `parts`, for the agent's own long or changing wording."""

    def __init__(self, *parts):
        self._parts = parts

    def __eq__(self, text):
        return isinstance(text, str) and any(part in text for part in self._parts)

    def __repr__(self):
        return f"Containing{self._parts!r}"


class Including(dict):
    """Equals any dict that has these items."""

    def __eq__(self, other):
        return isinstance(other, dict) and all(other.get(key) == value for key, value in self.items())


def transcript(events):
    """Validate a whole run, and list its messages as AG-UI's own client shows them."""
    assert_valid(events)
    assert [event for event in events if event["type"] == "RAW"] == []
    assert customs(events, "agent.output") == []
    [messages] = client_messages(events)
    assert isinstance(messages, list), messages
    failed = {e["toolCallId"] for e in events if e["type"] == "TOOL_CALL_RESULT" and "metadata" in e}
    entries = []
    for message in messages:
        owner = ("subagent",) if "subagentRunId" in message else ()
        if message["role"] == "tool":
            kind = "failure" if message["toolCallId"] in failed else "result"
            entries.append((*owner, kind, message["content"]))
        elif "content" in message:
            entries.append((*owner, message["role"], message["content"]))
        for call in message.get("toolCalls", ()):
            entries.append((*owner, call["function"]["name"], json.loads(call["function"]["arguments"])))
    return entries


def called(call):
    return call.tool, call.arguments


def delta(text):
    return lambda event: event.get("delta") == text


def asks(event):
    return event.get("name") == "approval.requested"


def session_of(events):
    [announced] = [event["value"] for event in events if event.get("name", "").endswith(".session-id")]
    return announced["sessionId"]


def subagent_events(events):
    return [event for event in events if event["type"].startswith("SUBAGENT_")]


def conversation(request):
    """What the user and the model have said, without the CLI's own prompting."""
    return [(role, text) for role, text in request.texts if role != "system" and not text.startswith("<")]


def assert_replies_billed(events, count):
    [usage] = events[-1]["usage"]
    assert (usage["inputTokens"], usage["outputTokens"]) == (count * INPUT_TOKENS, count * OUTPUT_TOKENS)
