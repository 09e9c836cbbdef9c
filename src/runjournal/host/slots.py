"""Keeps a host to `max_running` agents, first come first served."""

import asyncio


class Slots:
    def __init__(self, limit: int | None) -> None:
        self._limit = limit
        self._taken: set[str] = set()
        self._queue: dict[str, asyncio.Event] = {}

    def ask(self, key: str) -> bool:
        """Take a slot if one is free, or else a place in the queue."""
        if self._limit is None or len(self._taken) < self._limit:
            self._taken.add(key)
        elif key not in self._taken:
            self._queue.setdefault(key, asyncio.Event())
        return key in self._taken

    async def wait(self, key: str) -> None:
        if not self.ask(key):
            await self._queue[key].wait()

    def take(self, key: str) -> None:
        """Count an adopted agent that is already running, even past the limit."""
        self._queue.pop(key, None)
        self._taken.add(key)

    def leave(self, key: str) -> None:
        self._taken.discard(key)
        self._queue.pop(key, None)
        while self._queue and self._limit and len(self._taken) < self._limit:
            first = next(iter(self._queue))
            self._queue[first].set()
            self.take(first)
