"""Makes any text safe to print, and prints it."""

import os
import re
import select
import sys
from contextlib import suppress

import msgspec

from runjournal.formats.encoding import escape_json
from runjournal.formats.masking import ESCAPE_SEQUENCE

_CONTROL = re.compile(
    ESCAPE_SEQUENCE.pattern
    + r"|(\r(?!\n))|([\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff])"
)


def plain(text: str) -> str:
    """Drop whole escape sequences and mark any other control, so that nothing moves the cursor back."""
    return _CONTROL.sub(lambda found: "\n" if found[1] else "\ufffd" if found[2] else "", text)


def literal(text: str) -> str:
    """Spell out every control and invisible character, for text of which nothing may be hidden."""
    return "".join(char if char.isprintable() or char in "\n\t" else ascii(char)[1:-1] for char in text)


def one_line(text: str, width: int) -> str:
    line = " ".join(plain(text[: width * 8]).split())
    return line if len(line) <= width else line[: width - 1] + "…"


def write(fd: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        try:
            view = view[os.write(fd, view) :]
        except BlockingIOError:
            # Some parents leave a shared pipe non-blocking.
            select.select([], [fd], [])


def say(text: str) -> None:
    write(sys.stdout.fileno(), f"{plain(text)}\n".encode())


def say_json(*values: object) -> None:
    write(sys.stdout.fileno(), escape_json(msgspec.json.Encoder().encode_lines(values)))


def complain(text: str) -> None:
    with suppress(OSError):
        write(2, f"runjournal: {plain(text)}\n".encode())
