"""What the stand-in agents print. Each piece holds its number, as in "#12 ", for a reader to check."""

import json
import re
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

LINES = 200_000
FEW = 20
NUMBER = re.compile(rb"#(\d+) ")
SESSION = str(uuid.UUID(int=1))


def json_line(message: object) -> bytes:
    return json.dumps(message, ensure_ascii=False, separators=(",", ":")).encode() + b"\n"


RESULT = json_line(
    {"type": "result", "subtype": "success", "is_error": False, "session_id": SESSION}
    | {"duration_ms": 1, "duration_api_ms": 1, "num_turns": 1}
)


def delta_line(text: str) -> bytes:
    """A text delta as Claude Code prints it: about 276 bytes for a short text."""
    event = {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}}
    line = {"type": "stream_event", "event": event, "session_id": SESSION, "parent_tool_use_id": None}
    return json_line(line | {"uuid": str(uuid.UUID(int=2)), "api_message_id": "msg_001"})


def numbered(line: bytes, count: int) -> Iterator[bytes]:
    """Copies of the line, each with its number after the #."""
    before, after = line.split(b"#")
    return (b"%s#%d %s" % (before, n, after) for n in range(count))


def deltas(count: int, text: str = "word #") -> Iterator[bytes]:
    return numbered(delta_line(text), count)


def tool_calls(count: int, size: int = 0) -> Iterator[bytes]:
    """Each gives seven events, and a result with `size` bytes of a test log."""
    row = 'tests/test_app.py::test_case["name"] PASSED\t[ 42%]\n'
    log = (row * (size // len(row) + 1))[:size]
    for n in range(count):
        call = {"type": "tool_use", "id": f"c{n}", "name": "Bash", "input": {"command": f"make test-{n}"}}
        said = {"id": f"m{n}", "content": [{"type": "text", "text": f"Next is `test-{n}`."}, call]}
        result = {"type": "tool_result", "tool_use_id": f"c{n}", "content": f"#{n} {log}"}
        yield json_line({"type": "assistant", "message": said})
        yield json_line({"type": "user", "message": {"content": [result]}})


def output() -> Path:
    return Path("output").absolute()


def write_output(lines: Iterable[bytes], last: bytes = RESULT) -> Path:
    with output().open("wb") as file:
        file.writelines(lines)
        file.write(last)
    return output()


def check(received: bytes, count: int) -> None:
    """Every piece arrived once, in order."""
    assert list(map(int, NUMBER.findall(received))) == list(range(count)), received[-500:]
