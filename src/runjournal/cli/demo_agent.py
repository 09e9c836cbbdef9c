"""The demo's sample agent: it prints AG-UI events at a reading pace. Run as a script."""

import json
import re
import time

OPENING = "I will look at the failing test first."
ANSWER = (
    "The test fails because add() subtracts. I am writing this sentence to a journal file, not to a pipe,"
    " so I never noticed that my host was killed halfway through it, and the host that took over"
    " carried on from the very next word."
)


def _emit(kind: str, **fields: str) -> None:
    print(json.dumps({"type": kind, **fields}), flush=True)
    time.sleep(0.07)


def _say(message_id: str, text: str) -> None:
    _emit("TEXT_MESSAGE_START", messageId=message_id)
    for word in re.findall(r"\S+\s*", text):
        _emit("TEXT_MESSAGE_CONTENT", messageId=message_id, delta=word)
    _emit("TEXT_MESSAGE_END", messageId=message_id)


if __name__ == "__main__":
    _say("opening", OPENING)
    _emit("TOOL_CALL_START", toolCallId="read", toolCallName="Read")
    _emit("TOOL_CALL_ARGS", toolCallId="read", delta='{"file_path": "calc.py"}')
    _emit("TOOL_CALL_END", toolCallId="read")
    _emit("TOOL_CALL_RESULT", toolCallId="read", messageId="result", content="def add(a, b): return a - b")
    _say("answer", ANSWER)
