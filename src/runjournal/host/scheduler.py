"""A host's background work: it renews the lease, adopts orphans, and passes on what other hosts did."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager

from runjournal.errors import HostClosed, SandboxUnreachable
from runjournal.host.checkpoint import can_drive
from runjournal.host.context import Context
from runjournal.host.driver import Driver
from runjournal.host.feed import Feed
from runjournal.host.request import Private
from runjournal.records import RunRecord
from runjournal.sandboxes import Sandbox

_TICK_S = 0.05
_CLOSE_TIMEOUT_S = 5.0


class Scheduler:
    """With `adopt` it takes every orphan that it can reach; without, only those that have viewers here."""

    def __init__(self, context: Context, sandboxes: list[Sandbox], *, adopt: bool, lease_s: float) -> None:
        self.context = context
        self.drivers: dict[str, Driver] = {}
        self.is_open = False
        self._sandboxes = sandboxes
        self._adopts = adopt
        self._lease_s = lease_s
        self._beyond_reach: set[str] = set()
        self._adopted_at = 0.0
        self._tasks: list[asyncio.Task[None]] = []

    async def open(self) -> None:
        await self.context.store.renew(self.context.host_id, self._lease_s)
        self.is_open = True
        self._tasks = [asyncio.create_task(self._forever(work)) for work in (self._renew, self._tend)]

    async def close(self) -> None:
        self.is_open = False
        for feed in self.context.feeds.values():
            feed.close()
        drivers = list(self.drivers.values())
        for driver in drivers:
            driver.let_go()
        try:
            if drivers:
                await asyncio.wait([driver.task for driver in drivers], timeout=_CLOSE_TIMEOUT_S)
        finally:
            tasks = self._tasks + [driver.task for driver in drivers]
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            await self.context.store.leave(self.context.host_id)

    def sandbox_for(self, record: RunRecord) -> Sandbox | None:
        return next((sandbox for sandbox in self._sandboxes if sandbox.reaches(record.spec.place)), None)

    def reach(self, record: RunRecord) -> Sandbox:
        if sandbox := self.sandbox_for(record):
            return sandbox
        raise SandboxUnreachable(
            f"this host cannot reach the {record.spec.place.kind} sandbox of run {record.id!r}"
        )

    def drive(
        self, sandbox: Sandbox, record: RunRecord, private: Private | None = None, **options: bool
    ) -> Driver:
        if record.key not in self.drivers:
            driver = self.drivers[record.key] = Driver(self.context, sandbox, record, private, **options)
            driver.task.add_done_callback(lambda _: self.drivers.pop(record.key))
        return self.drivers[record.key]

    async def catch_up(self, records: Iterable[RunRecord]) -> None:
        """Commit what these runs wrote while they had no host, and end those whose agents are gone."""
        orphans = set(await self.context.store.orphans()) - self.drivers.keys()
        tasks = [
            self.drive(sandbox, record, brief=True).task
            for record in records
            if record.key in orphans
            and (sandbox := self.sandbox_for(record))
            and (record.ended or can_drive(record))
        ]
        if tasks:
            await asyncio.wait(tasks)

    @asynccontextmanager
    async def watching(self, record: RunRecord) -> AsyncIterator[Feed]:
        if not self.is_open:
            raise HostClosed
        feeds = self.context.feeds
        feed = feeds[record.key] = feeds.get(record.key) or Feed(self.context.store, record)
        feed.viewers += 1
        try:
            if (
                feed.viewers == 1
                and record.key not in self.drivers
                and (record.cleanup_owed or not record.ended)
            ):
                await self._adopt()
            yield feed
        finally:
            feed.viewers -= 1
            if not feed.viewers:
                del feeds[record.key]

    async def refresh(self, keys: Iterable[str]) -> None:
        """Pass on to viewers and drivers what the store now says of these runs."""
        missing = set(keys)
        for head in await self.context.store.heads(missing) if missing else []:
            missing.remove(head.key)
            if feed := self.context.feeds.get(head.key):
                feed.advance(head)
            if driver := self.drivers.get(head.key):
                driver.notice(head)
        for key in missing & self.context.feeds.keys():
            self.context.feeds[key].close(removed=True)

    async def _forever(self, work: Callable[[], Awaitable[None]]) -> None:
        while True:
            try:
                await work()
            except Exception as error:
                self.context.on_trouble(error)
                await asyncio.sleep(1)

    async def _renew(self) -> None:
        await asyncio.sleep(self._lease_s / 5)
        await self.context.store.renew(self.context.host_id, self._lease_s)

    async def _tend(self) -> None:
        feeds = self.context.feeds
        if time.monotonic() - self._adopted_at >= _TICK_S:
            self._adopted_at = time.monotonic()
            await self.refresh(feeds.keys() | self.drivers.keys())
            if self._adopts or feeds.keys() - self.drivers.keys():
                await self._adopt()
        # A driver here feeds its own viewers. Only the others need to hear of each commit.
        if driven_elsewhere := [
            key for key, feed in feeds.items() if key not in self.drivers and not feed.ended
        ]:
            await self.context.store.changed(_TICK_S)
            await self.refresh(driven_elsewhere)
        else:
            await asyncio.sleep(_TICK_S)

    async def _adopt(self) -> None:
        store = self.context.store
        orphans = await store.orphans()
        self._beyond_reach.intersection_update(orphans)
        for key in orphans:
            wanted = self._adopts or key in self.context.feeds
            if not wanted or key in self.drivers or key in self._beyond_reach:
                continue
            if (record := await store.load(key)) is None or not self.is_open:
                continue
            if (sandbox := self.sandbox_for(record)) and (record.ended or can_drive(record)):
                self.drive(sandbox, record)
                continue
            self._beyond_reach.add(key)
            if key in self.context.feeds and not record.ended:
                why = "a newer runjournal started it" if sandbox else "its sandbox is out of reach"
                self.context.on_trouble(
                    SandboxUnreachable(f"run {record.id!r} has no host, and this one cannot drive it: {why}")
                )
