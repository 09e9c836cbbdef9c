"""A host's background work: it renews the lease, adopts orphans, and passes on what other hosts did."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress

from runjournal.errors import (
    HostClosed,
    NoHost,
    SandboxError,
    SandboxUnreachable,
    StoreError,
    StoreUnavailable,
)
from runjournal.host.checkpoint import can_drive, paths_of
from runjournal.host.context import Context
from runjournal.host.driver import Driver
from runjournal.host.duties import needs_other_host
from runjournal.host.feed import Feed
from runjournal.host.request import Private
from runjournal.journal.probe import look
from runjournal.records import RunRecord
from runjournal.sandboxes import Sandbox

_TICK_S = 0.05
_LISTING_WAIT_S = 0.5
_CLOSE_TIMEOUT_S = 5.0


class Scheduler:
    """With `adopt` it takes every orphan that it can reach; without, only those that have viewers here."""

    def __init__(self, context: Context, sandboxes: list[Sandbox], *, adopt: bool, lease_s: float) -> None:
        self.context = context
        self.drivers: dict[str, Driver] = {}
        self.is_open = False
        self._sandboxes = sandboxes
        # Those that were given for one run, so that it can be reached again after its driver has gone.
        self._lent_sandboxes: deque[Sandbox] = deque(maxlen=256)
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
        known = (*self._sandboxes, *self._lent_sandboxes)
        return next((sandbox for sandbox in known if sandbox.reaches(record.spec.place)), None)

    def reach(self, record: RunRecord) -> Sandbox:
        if sandbox := self.sandbox_for(record):
            return sandbox
        raise SandboxUnreachable(
            f"this host cannot reach the {record.spec.place.kind} sandbox of run {record.id!r}"
        )

    def drive(
        self, sandbox: Sandbox, record: RunRecord, private: Private | None = None, **options: bool
    ) -> None:
        if sandbox not in self._sandboxes and sandbox not in self._lent_sandboxes:
            self._lent_sandboxes.appendleft(sandbox)
        if record.key not in self.drivers:
            driver = self.drivers[record.key] = Driver(self.context, sandbox, record, private, **options)
            driver.task.add_done_callback(lambda _: self.drivers.pop(record.key))

    async def catch_up(self, key: str) -> None:
        """Make a run's record true, where it had no host."""
        if key not in self.drivers and key in await self.context.store.orphans():
            await self._adopt_one(key, brief=not self._adopts)
        if driver := self.drivers.get(key):
            await driver.caught_up.wait()

    async def catch_up_listing(self, owner: str | None, thread_id: str | None) -> None:
        """Make true the statuses of runs that had no host."""

        def listed(record: RunRecord) -> bool:
            return owner in (None, record.owner) and thread_id in (None, record.thread_id)

        orphans = await self.context.store.orphans()
        await asyncio.gather(
            *(self._adopt_one(key, brief=not self._adopts, listed=listed) for key in orphans)
        )
        # A host that adopts goes on with a backlog afterwards, so its callers need not wait for one.
        with suppress(TimeoutError):
            async with asyncio.timeout(_LISTING_WAIT_S if self._adopts else None):
                for driver in [driver for driver in self.drivers.values() if listed(driver.record)]:
                    await driver.caught_up.wait()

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
                self.context.report(error)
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
        # A driver here feeds its own viewers. The other viewers need to hear of each commit, and a
        # driver that waits needs to hear of an answer.
        eager = [key for key, feed in feeds.items() if key not in self.drivers and not feed.ended]
        eager += [key for key, driver in self.drivers.items() if driver.record.status == "waiting"]
        if eager:
            await self.context.store.changed(_TICK_S)
            await self.refresh(eager)
        else:
            await asyncio.sleep(_TICK_S)

    async def _adopt(self) -> None:
        orphans = await self.context.store.orphans()
        self._beyond_reach.intersection_update(orphans)
        for key in orphans:
            if self._adopts or key in self.context.feeds:
                await self._adopt_one(key)

    async def _adopt_one(
        self, key: str, *, brief: bool = False, listed: Callable[[RunRecord], bool] | None = None
    ) -> None:
        """With `listed` it is for a listing, which need not read the backlog of an agent that is at work."""
        if key in self.drivers or key in self._beyond_reach:
            return
        try:
            record = await self.context.store.load(key)
        except StoreUnavailable:
            raise
        except StoreError as error:
            # One damaged record must not keep the other runs from their host.
            self._beyond_reach.add(key)
            return self.context.report(error)
        if record is None or (listed and not listed(record)):
            return
        sandbox = self.sandbox_for(record)
        if sandbox is None or not (record.ended or can_drive(record)):
            self._beyond_reach.add(key)
            if key in self.context.feeds and not record.ended:
                why = "a newer runjournal started it" if sandbox else "its sandbox is out of reach"
                self.context.report(
                    NoHost(f"run {record.id!r} has no host, and this one cannot drive it: {why}")
                )
        elif not brief and needs_other_host(self.context, record):
            return
        elif not (brief and listed and await _at_work(sandbox, record)) and self.is_open:
            self.drive(sandbox, record, brief=brief)


async def _at_work(sandbox: Sandbox, record: RunRecord) -> bool:
    # A two-way agent may be waiting for a host, which only its journal tells.
    if record.status != "running" or record.spec.brief:
        return record.status == "queued"
    try:
        sighting = await look(await sandbox.connect(record.spec.place, create=False), paths_of(record))
    except SandboxError:
        return False
    return sighting.wrapper == "alive" and not sighting.exited
