"""Reads events that are known to have been committed."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import TypeVar

from runjournal.errors import EventsPruned, StoreError, StoreUnreachable
from runjournal.records import Batch, RunRecord
from runjournal.stores import Store

T = TypeVar("T")


async def patiently(read: Callable[[], Awaitable[T]]) -> T:
    """An outage of the store pauses those who watch or wait, as it does their run."""
    while True:
        try:
            return await read()
        except StoreUnreachable:
            await asyncio.sleep(0.25)


async def read_page(store: Store, key: str, run_id: str, seq: int) -> list[Batch]:
    if page := await store.read(key, seq):
        return page
    if (record := await store.load(key)) and not record.pruned:
        raise StoreError(f"the store is damaged: run {run_id!r} has lost its events from number {seq}")
    raise EventsPruned(run_id)


async def stored(store: Store, record: RunRecord, seq: int = 0) -> AsyncGenerator[Batch, None]:
    """The batches from the one that holds `seq`, as far as the record had got."""
    while seq < record.events:
        page = await read_page(store, record.key, record.id, seq)
        for batch in page:
            if batch.first < record.events:
                yield batch
        seq = page[-1].end
        # A store may answer without ever yielding.
        await asyncio.sleep(0)
