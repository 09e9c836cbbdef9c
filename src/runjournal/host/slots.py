"""Keeps a host to `max_running` agents. The run that was created first goes first, wherever that was."""

import asyncio
import heapq
import math


class Slots:
    def __init__(self, limit: int | None) -> None:
        self._limit = limit or math.inf
        self._taken: set[str] = set()
        self._waiting: dict[str, asyncio.Event] = {}
        self._order: list[tuple[float, str]] = []

    @property
    def room(self) -> float:
        return self._limit - len(self._taken)

    def ask(self, key: str, created_at: float) -> bool:
        """Take a slot if one is free, or else a place in the queue."""
        if self.room > 0:
            self._taken.add(key)
        elif key not in self._taken and key not in self._waiting:
            self._waiting[key] = asyncio.Event()
            heapq.heappush(self._order, (created_at, key))
        return key in self._taken

    async def wait(self, key: str) -> None:
        """Call after `ask`."""
        if key in self._waiting:
            await self._waiting[key].wait()

    def take(self, key: str) -> None:
        """Count an adopted agent that is already running, even past the limit."""
        self._waiting.pop(key, None)
        self._taken.add(key)

    def leave(self, key: str) -> None:
        self._taken.discard(key)
        self._waiting.pop(key, None)
        while self._order and self.room > 0:
            if turn := self._waiting.get(first := heapq.heappop(self._order)[1]):
                turn.set()
                self.take(first)
