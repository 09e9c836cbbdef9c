"""Puts a run's events in a form that a test can spell out in full."""

import json

from tests.support.agui import assert_valid, client_messages


class Containing:
    """Equals any text that holds one of `parts`, for the agent's own long or changing wording."""

    def __init__(self, *parts):
        self._parts = parts

    def __eq__(self, text):
        return isinstance(text, str) and any(part in text for part in self._parts)

    def __repr__(self):
        return f"Containing{self._parts!r}"


def transcript(events):
    """Validate a whole run, and list its messages as AG-UI's own client shows them."""
    assert_valid(events)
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
