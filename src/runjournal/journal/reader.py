"""Reads a journal as lines, for use without a `Host`."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterable
from contextlib import aclosing, suppress
from itertools import accumulate

from msgspec import Struct

from runjournal.errors import InvalidRequest, JournalAttachUnavailableError
from runjournal.journal.decoder import Block, LineSplitter
from runjournal.journal.files import POLL_INTERVAL_S, QUIET_S, Strategy, read_chunks, read_range
from runjournal.journal.paths import JournalPaths
from runjournal.journal.probe import Sighting, look
from runjournal.journal.sentinel import WINDOW_BYTES
from runjournal.records import ENDED
from runjournal.sandboxes.protocol import Shell

FIRST_BYTE_TIMEOUT_S = 10.0
_LOOK_INTERVAL_S = 1.0

# Gives a run's status, or None for an unknown run. Only completed, failed and cancelled count as ended.
StatusOf = Callable[[str], Awaitable[str | None]]


class JournalLine(Struct, frozen=True, gc=False):
    """A line without its LF. `end_position` is the byte after it, from which a read can resume."""

    line: str
    end_position: int
    # Set, with an empty `line`, for a line past the limit.
    skipped_bytes: int = 0


async def read_journal(
    shell: Shell,
    paths: JournalPaths,
    *,
    from_byte: int = 0,
    strategy: Strategy | None = None,
    poll_interval: float = POLL_INTERVAL_S,
    first_byte_timeout: float = FIRST_BYTE_TIMEOUT_S,
) -> AsyncGenerator[JournalLine, None]:
    """Yield whole lines as they are written, the sentinel last. It creates and deletes nothing.

    Only the wait for the journal's first byte is bounded. Raises JournalAttachUnavailableError
    when that passes, or when the wrapper has died without a sentinel.
    """
    if min(from_byte, poll_interval, first_byte_timeout) < 0 or strategy not in (None, "follow", "poll"):
        raise InvalidRequest("a position or a time cannot be negative, and strategy is 'follow' or 'poll'")
    await _await_first_byte(shell, paths, from_byte, first_byte_timeout)
    if from_byte and await _is_past_sentinel(shell, paths, from_byte):
        return
    splitter = LineSplitter(paths.nonce, from_byte)
    next_look = 0.0
    async with aclosing(read_chunks(shell, paths.journal, from_byte, strategy, poll_interval)) as chunks:
        async for data in chunks:
            for block in splitter.feed(data):
                for line in _lines(block):
                    yield line
            if splitter.exit_code is not None:
                return
            if not data and time.monotonic() >= next_look:
                _check(await look(shell, paths), paths, splitter.position)
                next_look = time.monotonic() + _LOOK_INTERVAL_S


async def await_attachable_journal(
    shell: Shell,
    paths: JournalPaths,
    status_of: StatusOf | None = None,
    *,
    timeout: float = FIRST_BYTE_TIMEOUT_S,
) -> None:
    """Return once the run's journal exists. With `status_of`, give up as soon as none will come."""
    async for _ in _tries(paths, timeout):
        # The status comes first: if the run has ended, a journal that is then missing never comes.
        status: str | None = "unreadable"
        if status_of:
            # The caller's store can fail in any way, which says nothing about the run.
            with suppress(Exception):
                status = await status_of(paths.run_id)
        if await read_range(shell, paths.journal, 0, 0):
            return
        if status is None:
            raise JournalAttachUnavailableError(paths.run_id, "unknown-run", "there is no such run")
        if status in ENDED:
            raise JournalAttachUnavailableError(paths.run_id, "terminal-run", f"it is already {status}")


async def _await_first_byte(shell: Shell, paths: JournalPaths, position: int, timeout_s: float) -> None:
    next_look = 0.0
    async for _ in _tries(paths, timeout_s):
        if found := await read_range(shell, paths.journal, 0, 0):
            if found[0] >= max(position, 1):
                return
            if position or time.monotonic() >= next_look:
                _check(await look(shell, paths), paths, position)
                next_look = time.monotonic() + _LOOK_INTERVAL_S


async def _tries(paths: JournalPaths, timeout_s: float) -> AsyncIterator[None]:
    """Yields ever less often, and raises once the time is up."""
    started = time.monotonic()
    while True:
        yield
        waited_s = time.monotonic() - started
        if timeout_s and waited_s >= timeout_s:
            detail = f"nothing was written to {paths.journal} within {timeout_s:g} s"
            raise JournalAttachUnavailableError(paths.run_id, "journal-stalled", detail)
        await asyncio.sleep(min(0.005 + waited_s / 10, QUIET_S))


def _check(sighting: Sighting, paths: JournalPaths, position: int) -> None:
    sighting.check(paths, position)
    if sighting.wrapper == "gone" and sighting.journal_bytes == position:
        raise JournalAttachUnavailableError(
            paths.run_id, "journal-stalled", "its wrapper died without writing an exit code"
        )


async def _is_past_sentinel(shell: Shell, paths: JournalPaths, offset: int) -> bool:
    start = max(0, offset - WINDOW_BYTES)
    _, data = await read_range(shell, paths.journal, start, 2 * WINDOW_BYTES) or (0, b"")
    blocks = LineSplitter(paths.nonce, start).feed(data)
    return any(block.sentinel and block.end - len(block.sentinel) - 1 < offset for block in blocks)


def _lines(block: Block) -> Iterable[JournalLine]:
    ends = accumulate([len(line) + 1 for line in block.lines], initial=block.start)
    next(ends)
    lines = list(map(JournalLine, [line.decode("utf-8", "replace") for line in block.lines], ends))
    if block.skipped_bytes or block.unterminated:
        end = block.end - (len(block.sentinel) + 1 if block.sentinel else 0)
        lines.append(JournalLine(block.unterminated.decode("utf-8", "replace"), end, block.skipped_bytes))
    if block.sentinel:
        lines.append(JournalLine(block.sentinel.decode("utf-8", "replace"), block.end))
    return lines
