"""The line that the wrapper appends when the agent has exited."""

import msgspec

from runjournal.journal.paths import JournalPaths

WINDOW_BYTES = 4096


def exit_sentinel_line(paths: JournalPaths, exit_code: int) -> str:
    """The bytes that the wrapper writes, with their LF."""
    return f'{{"__exit":{exit_code:d},"__nonce":"{paths.nonce}"}}\n'


def split_sentinel(line: bytes, nonce: str) -> tuple[bytes, int] | None:
    """If the line ends in a sentinel: what stands before it, and the exit code."""
    if nonce.encode() not in line[-WINDOW_BYTES:]:
        return None
    start = len(line)
    while (start := line.rfind(b"{", max(0, len(line) - WINDOW_BYTES), start)) != -1:
        try:
            fields = msgspec.json.decode(line[start:])
        except (ValueError, RecursionError):
            continue
        code = fields.get("__exit")
        # Not isinstance: True is an int.
        if (
            fields.get("__nonce") == nonce
            and type(code) in (int, float)
            and abs(code) < 2**31
            and code % 1 == 0
        ):
            return line[:start], int(code)
        break
    return None


def parse_journal_exit(text: str | bytes, paths: JournalPaths) -> int | None:
    """The exit code in the last sentinel of a line, or of the end of a journal."""
    data = text.encode(errors="replace") if isinstance(text, str) else text
    for line in reversed(data.split(b"\n")):
        if found := split_sentinel(line, paths.nonce):
            return found[1]
    return None
