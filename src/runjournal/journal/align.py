"""Checks a replay from byte 0 against the events that are already stored."""

from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterable
from contextlib import aclosing
from typing import TypeVar

from runjournal.errors import JournalReplayDivergedError

T = TypeVar("T")


async def align_to_stored_log(
    replayed: Iterable[T] | AsyncIterable[T],
    stored: Iterable[T] | AsyncIterable[T],
    *,
    made_by_host: Callable[[T], bool] | None = None,
) -> AsyncGenerator[T, None]:
    """Yield the replayed events that come after the stored ones.

    Raises JournalReplayDivergedError at the first difference, or if the replay is the shorter.
    Stored events that `made_by_host` accepts are skipped, and so is the `timestamp` of a dict.
    """
    async with aclosing(_each(replayed)) as replay, aclosing(_each(stored)) as log:
        index = 0
        async for expected in log:
            if not (made_by_host and made_by_host(expected)):
                try:
                    actual = await anext(replay)
                except StopAsyncIteration:
                    raise JournalReplayDivergedError(index, expected, None) from None
                if actual != expected and _timeless(actual) != _timeless(expected):
                    raise JournalReplayDivergedError(index, expected, actual)
            index += 1
        async for event in replay:
            yield event


async def _each(items: Iterable[T] | AsyncIterable[T]) -> AsyncGenerator[T, None]:
    if isinstance(items, AsyncIterable):
        async for item in items:
            yield item
    else:
        for item in items:
            yield item


def _timeless(event: object) -> object:
    return {**event, "timestamp": None} if isinstance(event, dict) else event
