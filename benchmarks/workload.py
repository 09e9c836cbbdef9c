"""Journals to read, and how a figure is taken."""

import json
import os
import resource
import statistics
import sys
import tempfile
import uuid
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

REPEATS = 3
RESULT = b'{"type":"result","subtype":"success","is_error":false}\n'
# A benchmark of another store replaces these two.
PREFIX = ""
new_store: Callable[[], str] = str


def delta_line(text: str) -> bytes:
    """A text delta as Claude Code prints it: about 276 bytes for a short text."""
    event = {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}}
    line = {"type": "stream_event", "event": event, "session_id": str(uuid.UUID(int=1))}
    line |= {"parent_tool_use_id": None, "uuid": str(uuid.UUID(int=2)), "api_message_id": "msg_001"}
    return json.dumps(line, ensure_ascii=False, separators=(",", ":")).encode() + b"\n"


def write_deltas(path: Path, count: int, text: str = "words #") -> Path:
    """Each delta is `text` with its number in place of the #."""
    before, after = delta_line(text).split(b"#")
    with path.open("wb") as file:
        file.writelines(b"%s%d %s" % (before, n, after) for n in range(count))
    return path


@contextmanager
def scratch() -> Iterator[Path]:
    """A state folder and workspace of its own, on the disk that holds the temporary folder."""
    back = os.getcwd()
    with tempfile.TemporaryDirectory(prefix="runjournal-bench-") as folder:
        os.environ.update(RUNJOURNAL_HOME=f"{folder}/state", RUNJOURNAL_STORE=new_store())
        os.chdir(folder)
        try:
            yield Path(folder)
        finally:
            os.chdir(back)
    # Or the next measure's commits would wait for this one's writes.
    os.sync()


@contextmanager
def alone(name: str) -> Iterator[Path]:
    """With a home of its own, so that none of the user's SSH files is read or written."""
    # Not at the top, where it would count in every measure of memory.
    import pytest

    try:
        with scratch() as folder:
            os.environ["HOME"] = str(folder)
            os.environ.pop("SSH_AUTH_SOCK", None)
            yield folder
    except pytest.skip.Exception as why:
        report(name, f"skipped: {why}")


async def median(measure: Callable[[], Awaitable[float]], repeats: int = REPEATS) -> float:
    return statistics.median([await measure() for _ in range(repeats)])


def peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def report(name: str, figure: str) -> None:
    print(f"{PREFIX + name:<70} {figure}", flush=True)
