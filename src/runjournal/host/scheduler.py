"""A host's background work: it renews the lease, adopts orphans, and passes on what other hosts did."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress

from runjournal.errors import (
    HostClosed,
    NoHost,
    SandboxError,
    StoreError,
    StoreUnavailable,
)
from runjournal.host.adoption import Adoption
from runjournal.host.checkpoint import can_drive, paths_of
from runjournal.host.context import Context
from runjournal.host.driver import Driver
from runjournal.host.duties import NeedsOtherHost, needs_other_host
from runjournal.host.feed import Feed
from runjournal.host.mirror import only_mirror_left
from runjournal.host.private import Private
from runjournal.host.reach import Reach
from runjournal.host.unwatched import Unwatched
from runjournal.journal.probe import look
from runjournal.records import ENDED, RunRecord
from runjournal.sandboxes import Sandbox

_TICK_S = 0.05
_CHORES_S = 0.25
_OUT_OF_REACH_S = 60
_LISTING_WAIT_S = 0.5
_CLOSE_TIMEOUT_S = 5.0
_LEAVE_TIMEOUT_S = 2.0
# How many clean-ups, or runs to bring up to date, a host works on at once.
AT_ONCE = 16


class Scheduler:
    """With `adopt` it takes every orphan that it can reach; without, only those that have viewers here."""

    def __init__(self, context: Context, reach: Reach, *, adopt: bool, lease_s: float) -> None:
        self.context = context
        self.drivers: dict[str, Driver] = {}
        # By key, the runs that are being stored, and so have no driver yet.
        self.creating: dict[str, asyncio.Task[bool]] = {}
        self.is_open = False
        self.adopts = adopt
        self.reach = reach
        self._lease_s = lease_s
        self._lease_ends = 0.0
        self._adoption = Adoption(context.host_id)
        self._unwatched = Unwatched(context.store)
        # Orphans and clean-ups that this host cannot take, and until when it leaves each alone.
        self._passed_over: dict[str, float] = {}
        self._not_ours: dict[str, float] = {}
        self._damaged: set[str] = set()
        self._polled_at = 0.0
        self._cleaned_to = 0
        self._tasks: list[asyncio.Task[None]] = []

    async def open(self) -> None:
        await self._extend_lease()
        self.is_open = True
        loops = (
            self._renew,
            self._shed,
            self._listen,
            self._adopt,
            self._watch,
            *[self._clean] * self.adopts,
        )
        self._tasks = [asyncio.create_task(self._forever(work)) for work in loops]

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
            # Where the store cannot be told, the lease runs out.
            with suppress(StoreError, TimeoutError):
                async with asyncio.timeout(_LEAVE_TIMEOUT_S):
                    await self.context.store.leave(self.context.host_id)

    async def create(
        self, storing: Awaitable[bool], sandbox: Sandbox, record: RunRecord, private: Private
    ) -> bool:
        """Drive a new run once it is stored, even if the caller has given up by then."""

        async def create() -> bool:
            try:
                created = await storing
            except BaseException:
                # It may have been stored all the same, and only this host has its secrets.
                self.drive(sandbox, record, private)
                raise
            finally:
                del self.creating[record.key]
            if created:
                self.drive(sandbox, record, private, claimed=True)
            else:
                self.context.slots.leave(record.key)
            return created

        creating = self.creating[record.key] = asyncio.create_task(create())
        creating.add_done_callback(lambda done: done.cancelled() or done.exception())
        return await asyncio.shield(creating)

    async def finish_creating(self) -> None:
        await asyncio.gather(*self.creating.values(), return_exceptions=True)

    def drive(
        self, sandbox: Sandbox, record: RunRecord, private: Private | None = None, **options: bool
    ) -> None:
        self.reach.lend(sandbox)
        if record.key not in self.drivers and self.is_open:
            driver = self.drivers[record.key] = Driver(self.context, sandbox, record, private, **options)
            driver.task.add_done_callback(lambda _: self.drivers.pop(record.key))

    async def catch_up(self, key: str) -> None:
        """Make a run's record true, where it had no host."""
        await self._take_for_a_caller(key, brief=not self.adopts)
        if driver := self.drivers.get(key):
            await driver.caught_up.wait()

    async def catch_up_all(self, wanted: Callable[[RunRecord], bool], *, thorough: bool) -> list[str]:
        """Make true the statuses of the wanted runs that had no host, and return their keys.

        Unless it is `thorough`, it does not read the backlog of an agent that is at work.
        """
        keys, turns = [], asyncio.Semaphore(AT_ONCE)

        async def catch_up(key: str) -> None:
            async with turns:
                if (
                    (thorough or key not in self._passed_over)
                    and (record := await self.load(key))
                    and wanted(record)
                ):
                    keys.append(key)
                    if not self.adopts and (thorough or not await self._at_work(record)):
                        self._take(record, brief=True)
                        if driver := self.drivers.get(key):
                            await driver.caught_up.wait()

        await asyncio.gather(*(catch_up(orphan.key) for orphan in await self.context.store.orphans()))
        # A host that adopts takes its share anyway, and goes on with a backlog, so it need not be waited for.
        with suppress(TimeoutError):
            async with asyncio.timeout(_LISTING_WAIT_S if self.adopts and not thorough else None):
                while self.adopts and await self._still_orphans(keys):
                    await asyncio.sleep(_TICK_S / 2)
                for driver in [driver for driver in self.drivers.values() if wanted(driver.record)]:
                    await driver.caught_up.wait()
        return keys

    @asynccontextmanager
    async def watching(self, record: RunRecord, *, counts: bool = True) -> AsyncIterator[Feed]:
        """One that `counts` is a viewer, as far as `unwatched_timeout` goes."""
        if not self.is_open:
            raise HostClosed
        feeds, key = self.context.feeds, record.key
        feed = feeds[key] = feeds.get(key) or Feed(self.context.store, record)
        feed.viewers += 1
        self._unwatched.count(record, counts)
        try:
            if feed.viewers == 1 and key not in self.drivers and (record.cleanup_owed or not record.ended):
                with suppress(StoreUnavailable):
                    await self._take_for_a_caller(key)
                    # A hint may have come between the reading of the record and now.
                    await self.refresh([key])
            yield feed
        finally:
            self._unwatched.count(record, -counts)
            feed.viewers -= 1
            if not feed.viewers:
                del feeds[key]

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

    async def _take_for_a_caller(self, key: str, *, brief: bool = False) -> None:
        for orphan in [] if key in self.drivers else await self.context.store.orphans(key):
            # A suspect waits for its trial.
            if not (self.adopts and orphan.deaths and orphan.status not in ENDED):
                await self._take_key(key, brief=brief)

    async def _take_key(self, key: str, *, brief: bool = False) -> None:
        if key not in self.drivers and (record := await self.load(key)):
            self._take(record, brief=brief)

    async def _forever(self, work: Callable[[], Awaitable[None]]) -> None:
        while True:
            try:
                await work()
            except Exception as error:
                self._unwatched.troubled()
                self.context.report(error)
                await asyncio.sleep(0.5)

    async def _renew(self) -> None:
        await asyncio.sleep(self._lease_s / 5)
        await self._extend_lease()

    async def _extend_lease(self) -> None:
        # By the wall clock, which goes on while the machine sleeps, as the store's does.
        ends = time.time() + self._lease_s
        await self.context.store.renew(self.context.host_id, self._lease_s)
        self._lease_ends = ends

    async def _shed(self) -> None:
        """A create or a claim may land after its caller has given up. No other host would take that run."""
        await asyncio.sleep(self._lease_s)
        for key, epoch in await self.context.store.held(self.context.host_id):
            if key not in self.drivers and key not in self.creating:
                await self.context.store.release(key, epoch)

    async def _listen(self) -> None:
        store, feeds = self.context.store, self.context.feeds
        if time.monotonic() - self._polled_at >= store.poll_s:
            self._polled_at = time.monotonic()
            await self.refresh(feeds.keys() | self.drivers.keys())
        # A driver here feeds its own viewers. The other viewers need to hear of each commit, and a
        # driver that waits needs to hear of an answer.
        eager = self._watched_only()
        eager.update(key for key, driver in self.drivers.items() if driver.record.status == "waiting")
        changed = await store.changed(eager, max(self._polled_at + store.poll_s - time.monotonic(), 0.001))
        await self.refresh(key for key in changed if key in feeds or key in self.drivers)

    def _watched_only(self) -> set[str]:
        """The live runs that have viewers here, and no driver."""
        feeds = self.context.feeds
        return {key for key in feeds.keys() - self.drivers.keys() if not feeds[key].ended}

    async def _adopt(self) -> None:
        context, now = self.context, time.monotonic()
        watched = set() if self.adopts else self._watched_only()
        orphans = await context.store.orphans() if self.adopts or watched else []
        self._passed_over = {o.key: self._passed_over[o.key] for o in orphans if o.key in self._passed_over}
        free = [o for o in orphans if o.key not in self.drivers and self._passed_over.get(o.key, 0) <= now]
        free = [
            orphan
            for orphan in free
            if (self.adopts or orphan.key in watched) and orphan.key not in self._damaged
        ]
        on_trial = bool(free) and any(driver.on_trial for driver in self.drivers.values())
        chosen = self._adoption.choose(free, room=context.slots.room, on_trial=on_trial)
        await asyncio.gather(*(self._take_key(orphan.key) for orphan in chosen))
        await asyncio.sleep(_TICK_S)

    async def _watch(self) -> None:
        await asyncio.sleep(_CHORES_S)
        await self._unwatched.tell()
        if self.adopts or any(driver.record.spec.unwatched_timeout_s for driver in self.drivers.values()):
            await self.refresh(await self._unwatched.judge())

    async def _clean(self) -> None:
        """It goes round a few at a time, so that no backlog, and nothing out of reach, holds up the rest."""
        room = AT_ONCE - sum(driver.record.ended for driver in self.drivers.values())
        due = await self.context.store.cleanups(self._cleaned_to, room) if room > 0 else []
        for owed in due:
            if self._not_ours.get(owed.key, 0) > time.monotonic():
                continue
            if self.context.mirror or not only_mirror_left(owed.error):
                await self._take_key(owed.key)
        if room > 0:
            self._cleaned_to = due[-1].n if len(due) == room else 0
        if not self._cleaned_to:
            self._not_ours = {key: until for key, until in self._not_ours.items() if until > time.monotonic()}
        busy = self._cleaned_to and any(owed.key not in self._not_ours for owed in due)
        await asyncio.sleep(_TICK_S if busy else _CHORES_S)

    async def load(self, key: str) -> RunRecord | None:
        """None also for a damaged record, which is reported once."""
        if key in self._damaged:
            return None
        try:
            return await self.context.store.load(key)
        except StoreUnavailable:
            raise
        except StoreError as error:
            # One damaged record must not keep the other runs from their host.
            self._damaged.add(key)
            self.context.report(error)
            return None

    def _take(self, record: RunRecord, *, brief: bool = False) -> None:
        sandbox, key, mirror = self.reach.find(record), record.key, self.context.mirror
        if only_mirror_left(record.cleanup_error) or (mirror and mirror.settling(key)):
            # That needs no driver and no sandbox.
            if mirror:
                mirror.retry(record)
        elif sandbox is None or not (record.ended or can_drive(record)):
            if key in self.context.feeds and not record.ended:
                why = "a newer runjournal started it" if sandbox else self.reach.why_not(record)
                self.context.report(
                    NoHost(f"run {record.id!r} has no host, and this one cannot drive it: {why}")
                )
            (self._not_ours if record.ended else self._passed_over)[key] = time.monotonic() + _OUT_OF_REACH_S
        elif not brief and needs_other_host(self.context, record):
            if key in self.context.feeds and key not in self._passed_over:
                self.context.report(NeedsOtherHost(f"run {record.id!r} waits for a host that has its tools"))
            self._passed_over[key] = time.monotonic() + _CHORES_S
        # With its own lease lapsed it would lose the run at once, and each loss counts as a death.
        elif record.ended or time.time() < self._lease_ends:
            self.drive(sandbox, record, brief=brief)

    async def _still_orphans(self, keys: list[str]) -> bool:
        left = set(keys) - self._passed_over.keys() - self.drivers.keys()
        return bool(left) and any(orphan.key in left for orphan in await self.context.store.orphans())

    async def _at_work(self, record: RunRecord) -> bool:
        # A two-way agent may be waiting for a host, which only its journal tells.
        if record.status != "running" or record.spec.brief or not (sandbox := self.reach.find(record)):
            return record.status == "queued"
        try:
            sighting = await look(await sandbox.connect(record.spec.place), paths_of(record))
        except SandboxError:
            return False
        return sighting.wrapper == "alive" and not sighting.exited
