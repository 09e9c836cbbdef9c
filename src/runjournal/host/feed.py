"""Hands a run's committed events to all its viewers on one host."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator
from contextlib import suppress
from functools import partial

from runjournal.errors import HostClosed, UnknownRun
from runjournal.host.reading import patiently, read_page
from runjournal.limits import MIB
from runjournal.records import ENDED, Batch, Head, RunRecord
from runjournal.stores import Store

_RECENT_BYTES = MIB
_RECENT_BATCHES = 16


class Feed:
    """Each viewer keeps only its own seq. One that falls behind the recent batches reads the store."""

    def __init__(self, store: Store, record: RunRecord) -> None:
        self.head = Head(record.key, record.status, record.epoch, record.events, record.inbox)
        self.viewers = 0
        self._store = store
        self._run_id = record.id
        self._recent: deque[Batch] = deque()
        self._recent_bytes = 0
        self._waiting: list[asyncio.Future[None]] = []
        self._reading = asyncio.Lock()
        self._error: Exception | None = None

    @property
    def ended(self) -> bool:
        return self.head.status in ENDED

    def advance(self, head: Head, batches: list[Batch] | None = None) -> None:
        """Call only with what is committed."""
        if self.ended:
            return
        if head.events >= self.head.events:
            self._remember(batches or [])
        elif head.status in ENDED:
            # A failover has lost commits. The viewers must still hear of the end.
            self._forget()
        else:
            return
        if head != self.head:
            self.head = head
            self._wake()

    def close(self, *, removed: bool = False) -> None:
        self._error = UnknownRun(self._run_id) if removed else HostClosed()
        self._wake()

    async def moved(self) -> None:
        if not self._error:
            self._waiting.append(woken := asyncio.get_running_loop().create_future())
            try:
                await woken
            except asyncio.CancelledError:
                with suppress(ValueError):
                    self._waiting.remove(woken)
                raise
        if self._error and not self.ended:
            raise self._error

    async def batches(self, seq: int) -> AsyncGenerator[Batch, None]:
        """Every event from `seq` to the end of the run."""
        while True:
            if seq < self.head.events:
                for batch in self._recall(seq) or await patiently(partial(self._read, seq)):
                    yield batch.since(seq)
                    seq = batch.end
            elif self.ended:
                return
            else:
                await self.moved()

    def _recall(self, seq: int) -> list[Batch]:
        recent = self._recent
        # Nearly every viewer wants just the newest.
        if recent and recent[-1].first == seq:
            return [recent[-1]]
        return [batch for batch in recent if batch.end > seq] if recent and recent[0].first <= seq else []

    async def _read(self, seq: int) -> list[Batch]:
        # A store may answer without ever yielding, and a long replay must not starve the loop.
        await asyncio.sleep(0)
        if self._error:
            raise self._error
        # Viewers that wake together share one read.
        async with self._reading:
            page = self._recall(seq) or await read_page(self._store, self.head.key, self._run_id, seq)
            self._remember(page)
        return page

    def _remember(self, batches: list[Batch]) -> None:
        recent = self._recent
        for batch in batches:
            if recent and (gap := batch.first - recent[-1].end):
                if gap < 0:
                    continue
                self._forget()
            recent.append(batch)
            self._recent_bytes += len(batch.data)
            while len(recent) > _RECENT_BATCHES or (self._recent_bytes > _RECENT_BYTES and len(recent) > 1):
                self._recent_bytes -= len(recent.popleft().data)

    def _forget(self) -> None:
        self._recent.clear()
        self._recent_bytes = 0

    def _wake(self) -> None:
        waiting, self._waiting = self._waiting, []
        for woken in waiting:
            if not woken.done():
                woken.set_result(None)
