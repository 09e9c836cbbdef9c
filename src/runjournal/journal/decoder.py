"""Journal bytes to lines, and lines to events. Where the reads were cut changes nothing."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from runjournal import events as ev
from runjournal import limits
from runjournal.formats.translator import Translator
from runjournal.journal.sentinel import WINDOW_BYTES, split_sentinel

# Bounds the events in memory at once, however short the lines are.
_BLOCK_LINES = 4096


class Block(Struct):
    """What follows `start`, in the order of these fields."""

    start: int
    end: int
    lines: list[bytes] = []
    # The length of one line past the limit.
    skipped_bytes: int = 0
    # What stood before the sentinel on its line.
    unterminated: bytes = b""
    sentinel: bytes = b""
    exit_code: int | None = None


class LineSplitter:
    """Splits at LF alone, and stops at the first sentinel."""

    def __init__(self, nonce: str, offset: int = 0) -> None:
        self.offset = offset
        self.position = offset
        self.exit_code: int | None = None
        self._nonce, self._mark = nonce, nonce.encode()
        self._unfinished: list[bytes] = []

    def feed(self, data: bytes) -> Iterator[Block]:
        """`position` counts the bytes fed, and `offset` those up to the end of the last block."""
        while data and self.exit_code is None:
            *lines, rest = data.split(b"\n", _BLOCK_LINES)
            if not lines:
                self._hold(data)
                return
            suspect = self._mark in data
            self.position += len(data) - len(rest)
            if self._unfinished:
                lines[0] = b"".join([*self._unfinished, lines[0]])
                self._unfinished = []
                suspect = suspect or self._mark in lines[0][-WINDOW_BYTES:]
            if suspect or self.position - self.offset > limits.LINE_BYTES:
                yield from self._inspect(lines)
            else:
                yield self._block(self.position, lines=lines)
            data = rest

    def rest(self) -> Block:
        """The unfinished line of a journal that will get no more bytes."""
        length, unfinished, self._unfinished = self.position - self.offset, self._unfinished, []
        if length > limits.LINE_BYTES:
            return self._block(self.position, skipped_bytes=length)
        return self._block(self.position, unterminated=b"".join(unfinished))

    def _hold(self, data: bytes) -> None:
        self.position += len(data)
        self._unfinished.append(data)
        if self.position - self.offset > limits.LINE_BYTES + WINDOW_BYTES:
            # The line will be skipped, but it may still end in the sentinel.
            self._unfinished = [b"".join(part[-WINDOW_BYTES:] for part in self._unfinished)[-WINDOW_BYTES:]]

    def _inspect(self, lines: list[bytes]) -> Iterator[Block]:
        dropped = self.position - self.offset - sum(map(len, lines)) - len(lines)
        plain: list[bytes] = []
        end = self.offset
        for line in lines:
            end += dropped + len(line) + 1
            text, self.exit_code = split_sentinel(line, self._nonce) or (line, None)
            length, dropped = dropped + len(text), 0
            sentinel = line[len(text) :]
            if length > limits.LINE_BYTES:
                yield self._block(end, lines=plain, skipped_bytes=length, sentinel=sentinel)
            elif sentinel:
                yield self._block(end, lines=plain, unterminated=text, sentinel=sentinel)
            else:
                plain.append(line)
                continue
            if sentinel:
                return
            plain = []
        if plain:
            yield self._block(end, lines=plain)

    def _block(self, end: int, **content: Any) -> Block:
        start, self.offset = self.offset, end
        return Block(start, end, exit_code=self.exit_code, **content)


def translate(translator: Translator[Any], block: Block) -> list[ev.Event]:
    lines, state = block.lines, translator.state
    if state.setup:
        if (rest := state.setup.feed(translator.stream, lines)) is None:
            state.setup.feed(translator.stream, [block.unterminated])
            return translator.take()
        lines, state.setup = rest, None
    translator.feed(lines)
    if block.skipped_bytes:
        translator.stream.custom("journal.skipped", bytes=block.skipped_bytes, limit=limits.LINE_BYTES)
    if block.unterminated:
        translator.feed_last(block.unterminated)
    return translator.take()
