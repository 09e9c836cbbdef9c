"""Checks a run's events against AG-UI's own Python models and its own JavaScript client."""

import json
import subprocess

from ag_ui.core import Event
from pydantic import TypeAdapter

from tests.support.tools import TOOLS, need_package, need_program

_EVENT = TypeAdapter(Event)
_OPENS = {
    "TEXT_MESSAGE_START": ("TEXT_MESSAGE_END", "messageId"),
    "REASONING_START": ("REASONING_END", "messageId"),
    "REASONING_MESSAGE_START": ("REASONING_MESSAGE_END", "messageId"),
    "TOOL_CALL_START": ("TOOL_CALL_RESULT", "toolCallId"),
}


def assert_valid(events):
    """`events` are the dicts of one whole run."""
    for event in events:
        _EVENT.validate_python(event)
    types = [event["type"] for event in events]
    assert [i for i, kind in enumerate(types) if kind.startswith("RUN_")] == [0, len(events) - 1]
    assert types[0] == "RUN_STARTED" and types[-1] in ("RUN_FINISHED", "RUN_ERROR")
    unclosed = set()
    for event in events:
        if event["type"] in _OPENS:
            end, field = _OPENS[event["type"]]
            unclosed.add((end, event[field]))
        unclosed.discard((event["type"], event.get("toolCallId", event.get("messageId"))))
    assert not unclosed


def client_messages(*streams):
    """What `@ag-ui/client` makes of each stream: its messages, or `{"error": …}` if it refuses it."""
    need_package("@ag-ui/client")
    command = [need_program("node"), TOOLS / "agui-replay.js"]
    done = subprocess.run(command, input=json.dumps(streams).encode(), capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout)


def text_of(events):
    return "".join(event["delta"] for event in events if event["type"] == "TEXT_MESSAGE_CONTENT")


def customs(events, name):
    return [event["value"] for event in events if event["type"] == "CUSTOM" and event["name"] == name]
