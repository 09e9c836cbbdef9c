"""The entry point of the library."""

import asyncio
import os
import time
from collections.abc import Callable, Collection
from contextlib import AsyncExitStack, suppress
from hashlib import sha256
from inspect import iscoroutinefunction
from typing import Self, Unpack, get_args

from msgspec import Struct
from msgspec.structs import replace

from runjournal.agents import Agent, ClaudeCode
from runjournal.durations import Duration, seconds
from runjournal.errors import (
    HostClosed,
    InvalidRequest,
    RunConflict,
    ThreadBusy,
    UnknownRun,
)
from runjournal.events import RunStarted
from runjournal.formats.encoding import encode_batch
from runjournal.host.context import Context
from runjournal.host.identity import new_host_id
from runjournal.host.observer import LogObserver, Observer, log_trouble
from runjournal.host.private import Private
from runjournal.host.reach import Reach, SandboxOf
from runjournal.host.request import Request
from runjournal.host.run import Run
from runjournal.host.scheduler import Scheduler
from runjournal.host.settings import OnBusy, Settings, check_id, check_on_busy, checked
from runjournal.host.slots import Slots
from runjournal.host.sweep import Swept, prune, sweep
from runjournal.records import RunRecord, Spec, Status
from runjournal.sandboxes import Local, connections
from runjournal.stores import Store, store_from_url
from runjournal.tools import Rule, as_tools, name_of, takes_two

# A thread's next run waits this long for a cancel that is under way, as after a user's Stop.
_CANCEL_WAIT_S = 10


class Stats(Struct, frozen=True, kw_only=True):
    """The first three are of the whole store, and the rest of this host."""

    runs: dict[Status, int]
    cleanups_owed: int
    cleanups_failed: int
    driving: int
    viewers: int
    # For how long the run that is furthest behind has had output that is not yet committed.
    lag_s: float


class Host:
    """Starts runs, drives them, adopts those whose host has died, and serves the events of all.

    Leaving its `async with` block lets go of its runs, and their agents work on.
    With `adopt=False` it drives only the runs that it starts or is asked about.
    `on_trouble` hears of errors that the host will try again after; by default they are logged.
    `on_approval` sees each approval before a person does, and may answer it.
    `sandbox_of` gives an owner's sandbox, with their credentials, or None for the usual one. It is quick.
    `mirror` is a Durable Streams server to copy its runs to: by default $RUNJOURNAL_MIRROR, and "" for none.
    """

    def __init__(
        self,
        *,
        store: Store | str | os.PathLike[str] | None = None,
        mirror: str | None = None,
        max_running: int | None = None,
        adopt: bool = True,
        lease: Duration = 5.0,
        on_trouble: Callable[[Exception], None] = log_trouble,
        on_approval: Rule | None = None,
        sandbox_of: SandboxOf | None = None,
        **settings: Unpack[Settings],
    ) -> None:
        if max_running is not None and max_running < 1:
            raise InvalidRequest("max_running is at least 1")
        if not (lease_s := seconds("lease", lease)):
            raise InvalidRequest("a lease is longer than 0 seconds")
        if on_approval is not None and not takes_two(on_approval):
            raise InvalidRequest("on_approval is a function of an approval and its caller")
        if sandbox_of is not None and (not callable(sandbox_of) or iscoroutinefunction(sandbox_of)):
            raise InvalidRequest("sandbox_of is a plain function, not async, from an owner to a sandbox")
        self._mirror = None
        if (mirror := os.environ.get("RUNJOURNAL_MIRROR", "") if mirror is None else mirror) != "":
            from runjournal.host.mirror.address import Address

            self._mirror = Address(mirror)
        # A store that is passed in is its owner's to open and close.
        self._owns_store = store is None or isinstance(store, str | os.PathLike)
        self._store = (
            store_from_url(store) if store is None or isinstance(store, str | os.PathLike) else store
        )
        self.settings: Settings = {"agent": ClaudeCode(), "sandbox": Local(), **checked(settings)}
        self.observers: list[Observer] = [LogObserver()]
        self._max_running = max_running
        self._adopt = adopt
        self._lease_s = lease_s
        self._on_trouble = on_trouble
        self._rule = on_approval
        self._sandbox_of = sandbox_of
        self._opened: Scheduler | None = None
        self._exit = AsyncExitStack()

    async def __aenter__(self) -> Self:
        if self._opened:
            raise InvalidRequest("this host is already open")
        context = Context(
            new_host_id(),
            self._store,
            self.settings,
            Slots(self._max_running),
            self._on_trouble,
            self.observers,
            {tool.name: tool for tool in as_tools(self.settings.get("tools") or ())},
            self._rule,
        )
        sandbox = self.settings["sandbox"]
        assert sandbox
        scheduler = Scheduler(
            context, Reach(sandbox, self._sandbox_of), adopt=self._adopt, lease_s=self._lease_s
        )
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(connections())
            if self._owns_store:
                stack.push_async_callback(self._store.aclose)
                await self._store.open()
            if self._mirror:
                from runjournal.host.mirror.copier import Copier

                # It closes after the scheduler, so that no other host waits for it to take the runs over.
                context.mirror = Copier(self._mirror, self._store, context.report)
                stack.push_async_callback(context.mirror.aclose)
                self.observers.append(context.mirror)
                stack.callback(self.observers.remove, context.mirror)
            await scheduler.open()
            stack.push_async_callback(scheduler.close)
            if self._owns_store and not self._store.durable:
                stack.push_async_callback(self._cancel_all)
            stack.push_async_callback(scheduler.finish_creating)
            self._opened, self._exit = scheduler, stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            await self._exit.aclose()
        finally:
            self._opened = None

    async def start(
        self,
        prompt: str | bytes = "",
        *,
        run_id: str | None = None,
        thread_id: str | None = None,
        owner: str = "",
        on_busy: OnBusy = "error",
        **settings: Unpack[Settings],
    ) -> Run:
        """Store a run and begin to launch it. The same id with the same request joins the existing run."""
        scheduler, store = self._scheduler, self._store
        run_id = os.urandom(6).hex() if run_id is None else check_id("run id", run_id)
        if thread_id is None:
            # Derived, so that a repeated request is the same request.
            thread_id = f"t-{sha256(run_id.encode()).hexdigest()[:12]}"
        check_id("thread id", thread_id)
        if owner:
            check_id("owner", owner)
        check_on_busy(on_busy)
        if self._sandbox_of and settings.get("sandbox") is None:
            settings["sandbox"] = self._sandbox_of(owner)
        request = Request(prompt, thread_id, self.settings, checked(settings), name_of(self._rule))
        while True:
            previous = next(iter(await store.runs(owner, thread_id=thread_id, limit=1)), None)
            if existing := await store.get(owner, run_id):
                if existing.spec.fingerprint != request.fingerprint:
                    raise RunConflict(run_id)
                return Run(scheduler, existing, joined=True)
            # This may refuse the request, so it comes before anything is cancelled.
            specs = await request.specs(previous)
            if previous and not previous.ended:
                await self._make_way(previous, on_busy)
            elif await self._create(request, specs, owner, run_id, thread_id, previous):
                return await self.get(run_id, owner=owner)

    async def get(self, run_id: str, *, owner: str = "") -> Run:
        """Any run in the store, whichever host started it. Raises UnknownRun."""
        scheduler = self._scheduler
        if record := await self._store.get(owner, check_id("run id", run_id)):
            return Run(scheduler, record)
        raise UnknownRun(run_id)

    async def runs(
        self,
        *,
        owner: str = "",
        all_owners: bool = False,
        thread_id: str | None = None,
        statuses: Collection[Status] | None = None,
        workspace: str | os.PathLike[str] | None = None,
        agent: Agent | str | None = None,
        before: Run | None = None,
        limit: int = 100,
    ) -> list[Run]:
        """An owner's runs, newest first. Those that ended with no host are given their outcome first."""
        scheduler = self._scheduler
        if thread_id is not None:
            check_id("thread id", thread_id)
        if statuses is not None and not set(statuses) <= set(get_args(Status)):
            raise InvalidRequest(f"give a list; each status is one of: {', '.join(get_args(Status))}")
        if limit < 1 or not isinstance(before, Run | None):
            raise InvalidRequest("limit is at least 1, and before is the last Run of the previous page")
        whose = None if all_owners else owner or ""
        await scheduler.catch_up_all(
            lambda record: whose in (None, record.owner) and thread_id in (None, record.thread_id),
            thorough=False,
        )
        records = await self._store.runs(
            whose,
            thread_id=thread_id,
            statuses=statuses,
            workdir=None if workspace is None else os.path.abspath(workspace),
            agent=agent if agent is None or isinstance(agent, str) else agent.name,
            before=before._record.n if before else None,
            limit=limit,
        )
        return [Run(scheduler, record) for record in records]

    async def prune(self, older_than: Duration) -> int:
        """Prune the runs of every owner that ended at least this long ago. Returns how many."""
        return await prune(self._scheduler, seconds("older_than", older_than) or 0)

    async def sweep(self, *, prune_older_than: Duration | None = None) -> Swept:
        """Do once what an open host does all the time, for a cron job with `adopt=False`.

        It ends the runs that have no host and are over, cancelled or unwatched, and tries all owed clean-up.
        """
        return await sweep(self._scheduler, seconds("prune_older_than", prune_older_than))

    async def ping(self) -> None:
        """Raises unless the host is open and can read its store."""
        await self._scheduler.context.store.runs(None, limit=1)

    async def stats(self) -> Stats:
        scheduler = self._scheduler
        counts, now = await self._store.counts(), time.monotonic()
        return Stats(
            runs={status: counts.by_status.get(status, 0) for status in get_args(Status)},
            cleanups_owed=counts.cleanups_owed,
            cleanups_failed=counts.cleanups_failed,
            driving=len(scheduler.drivers),
            viewers=sum(feed.viewers for feed in scheduler.context.feeds.values()),
            lag_s=now - min(scheduler.context.behind_since.values(), default=now),
        )

    @property
    def is_open(self) -> bool:
        return self._opened is not None and self._opened.is_open

    @property
    def _scheduler(self) -> Scheduler:
        if self._opened is None or not self._opened.is_open:
            raise HostClosed
        return self._opened

    async def _make_way(self, active: RunRecord, on_busy: str) -> None:
        run = Run(self._scheduler, active)
        if on_busy == "cancel":
            await run.cancel()
        elif active.status == "cancelling":
            with suppress(TimeoutError):
                await asyncio.wait_for(run.ended(), _CANCEL_WAIT_S)
        # It may have ended with no host to say so.
        if (await run.refresh()).ended_at is None:
            raise ThreadBusy(active.thread_id, active.id)

    async def _create(
        self,
        request: Request,
        specs: tuple[Spec, Private],
        owner: str,
        run_id: str,
        thread_id: str,
        previous: RunRecord | None,
    ) -> bool:
        scheduler = self._scheduler
        slots, key = scheduler.context.slots, os.urandom(12).hex()
        spec, private = specs
        record = RunRecord(
            key=key,
            owner=owner,
            id=run_id,
            thread_id=thread_id,
            turn=previous.turn + 1 if previous else 1,
            spec=replace(spec, mirror=self._mirror.stream_url(owner, run_id)) if self._mirror else spec,
            status="starting" if slots.ask(key, time.time()) else "queued",
            host=scheduler.context.host_id,
            events=1,
            session=private.session,
        )
        first = encode_batch(0, [RunStarted(thread_id, run_id)], by_host=True)

        storing = self._store.create(record, request.stored_prompt, first, previous)
        return await scheduler.create(storing, request.sandbox, record, private)

    async def _cancel_all(self) -> None:
        """No host can take over from a store that ends with this one, so its agents must not work on."""
        scheduler = self._scheduler
        records = [record for key in list(scheduler.drivers) if (record := await self._store.load(key))]
        await asyncio.gather(*(Run(scheduler, record).cancel() for record in records))
