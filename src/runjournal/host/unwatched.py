"""For `unwatched_timeout`: tells the store which runs have viewers here, and stops those that have none."""

import time

from runjournal.records import RunRecord
from runjournal.stores import Store

# After its own start or an outage, a host gives viewers this long to come back before it stops a run.
RETURN_S = 10.0
_STALL_S = 0.7


async def cancel(store: Store, unwatched: dict[str, float]) -> list[str]:
    for key, watched_at in unwatched.items():
        await store.cancel_unwatched(key, watched_at)
    return list(unwatched)


class Unwatched:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._viewers: dict[str, int] = {}
        self._every_s: dict[str, float] = {}
        self._told_at: dict[str, float] = {}
        self._steady_since = time.monotonic()
        self._judged_at = self._steady_since

    def count(self, record: RunRecord, change: int) -> None:
        if (timeout_s := record.spec.unwatched_timeout_s) and not record.ended:
            self._viewers[record.key] = self._viewers.get(record.key, 0) + change
            self._every_s[record.key] = timeout_s / 4
            # A viewer's coming and going are told at once.
            self._told_at.pop(record.key, None)

    async def tell(self) -> None:
        now = time.monotonic()
        due = [
            key for key, every_s in self._every_s.items() if now - self._told_at.get(key, -every_s) >= every_s
        ]
        if due:
            await self._store.watch(due)
        for key in due:
            self._told_at[key] = now
            if not self._viewers[key]:
                del self._viewers[key], self._every_s[key], self._told_at[key]

    async def judge(self) -> list[str]:
        """Returns the runs that it has cancelled."""
        found, now = await self._store.unwatched(), time.monotonic()
        # A stall of the store, or of this host, may have kept viewers from being heard.
        if now - self._judged_at > _STALL_S:
            self._steady_since = now
        self._judged_at = now
        return await cancel(self._store, found) if now - self._steady_since >= RETURN_S else []

    def troubled(self) -> None:
        self._steady_since = time.monotonic()
