"""A host's work for its mirror: a task for each run that is ahead of its stream.

No driver waits for these tasks, and they hold no events: the store is the queue.
"""

import asyncio
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from runjournal.errors import EventsPruned, RunJournalError, StoreError
from runjournal.host.checkpoint import Checkpoint
from runjournal.host.mirror import MirrorError, only_mirror_left, owed_reason
from runjournal.host.mirror.address import Address
from runjournal.host.mirror.client import AT_ONCE, SILENT, Client
from runjournal.host.mirror.stream import Stream
from runjournal.host.observer import Observer, driven_run
from runjournal.records import Outcome, RunRecord
from runjournal.stores import Store

_LIVE_RETRY_S = (0.1, 5.0)
_ENDED_RETRY_S = (0.25, 60.0)
# Those who wait for a stream give up on a server that has been silent for this long.
_PATIENCE_S = 3.0
_TICK_S = 0.25
_CLOSE_TIMEOUT_S = 2.0


class _Hinted(msgspec.Struct):
    mirror_offset: str | None = None


@dataclass
class _Copy:
    record: RunRecord
    stream: Stream
    # That of the driver here, while there is one. Its next commit saves the stream's hint.
    checkpoint: Checkpoint | None = None
    # The run's files are gone, so its clean-up is now the copier's to confirm or put off.
    settles: bool = False
    task: asyncio.Task[bool] | None = None
    # Cuts short the pause before a retry.
    hurry: asyncio.Event = field(default_factory=asyncio.Event)


class Copier(Observer):
    def __init__(self, address: Address, store: Store, report: Callable[[Exception], None]) -> None:
        self._address = address
        self._store = store
        self._report = report
        self._client = Client(address)
        self._copies: dict[str, _Copy] = {}
        self._closed = False

    def serves(self, record: RunRecord) -> bool:
        return record.spec.mirror == self._address.stream_url(record.owner, record.id)

    def follow(self, record: RunRecord, checkpoint: Checkpoint) -> None:
        """Keep up with a run that a driver here has claimed."""
        if self.serves(record):
            self._start(record).checkpoint = checkpoint

    def committed(self, record: RunRecord, events: int, seconds: float, outcome: Outcome | None) -> None:
        if events and record.key in self._copies:
            self._start(record)

    def released(self, record: RunRecord) -> None:
        if copy := self._copies.get(record.key):
            copy.checkpoint = None
            copy.hurry.set()
            if not copy.task:
                del self._copies[record.key]

    def settle(self, record: RunRecord) -> None:
        """Take over the clean-up of a run whose files are gone."""
        self._start(record).settles = True

    def settling(self, key: str) -> bool:
        return key in self._copies and self._copies[key].settles

    def retry(self, record: RunRecord) -> None:
        """As `settle`, for one that was put off, if there is room."""
        if self.serves(record) and sum(copy.settles for copy in self._copies.values()) < AT_ONCE:
            self.settle(record)

    async def finish(self, record: RunRecord) -> bool:
        """Try an ended run now, and wait while the server answers. True if its stream is whole and closed."""
        if not self.serves(record):
            return False
        copy = self._start(record)
        copy.settles |= only_mirror_left(record.cleanup_error)
        if task := copy.task:
            await self._wait([task])
        return bool(task and task.done() and not task.cancelled() and task.result())

    async def aclose(self) -> None:
        self._closed = True
        tasks = [copy.task for copy in self._copies.values() if copy.task]
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._wait(tasks), _CLOSE_TIMEOUT_S)
        finally:
            why = SILENT if self._client.silent_s > _CLOSE_TIMEOUT_S / 2 else "its host stopped first"
            left = [copy.record for copy in self._copies.values() if copy.settles]
            while tasks := [task for task in tasks if task.cancel()]:
                await asyncio.wait(tasks, timeout=_TICK_S)
            await self._client.aclose()
        # They are owed in any case. This only says why.
        with suppress(StoreError, TimeoutError):
            async with asyncio.timeout(_CLOSE_TIMEOUT_S):
                for record in left:
                    await self._store.defer_cleanup(record.key, owed_reason(record, why), 0)

    async def _wait(self, tasks: Collection[asyncio.Task[bool]]) -> None:
        while tasks:
            _, tasks = await asyncio.wait(tasks, timeout=_TICK_S)
            if self._client.silent_s > _PATIENCE_S:
                return

    def _start(self, record: RunRecord) -> _Copy:
        if not (copy := self._copies.get(record.key)):
            stream = Stream(self._client, self._store, record, _hint(record))
            copy = self._copies[record.key] = _Copy(record, stream)
        if not copy.record.ended:
            copy.record = record
        if record.ended:
            copy.hurry.set()
        if not copy.task and not self._closed:
            copy.task = asyncio.create_task(self._work(copy), name=f"runjournal mirror {record.id}")
        return copy

    async def _work(self, copy: _Copy) -> bool:
        driven_run.set(copy.record)
        try:
            error = await self._catch_up(copy)
            if copy.settles:
                await self._conclude(copy.record, error)
            return error is None
        finally:
            copy.task, copy.settles = None, False
            if not copy.checkpoint:
                del self._copies[copy.record.key]

    async def _catch_up(self, copy: _Copy) -> str | None:
        """Returns why it gave up, which it does not while a driver here has the run live."""
        failures, pause_s, said = 0, _LIVE_RETRY_S[0], copy.record.cleanup_error
        while True:
            goal, count = (copy.record.events, copy.record.ended), copy.stream.count
            copy.hurry.clear()
            try:
                level = await copy.stream.step(*goal)
            except EventsPruned:
                return "its events are gone"
            except Exception as error:
                why = (
                    str(error) if isinstance(error, RunJournalError) else f"unexpected {type(error).__name__}"
                )
                # One failure may be only a lost reply, or a connection that had gone stale.
                if (failures := failures + 1) == 1:
                    continue
                if said != (said := owed_reason(copy.record, why)):
                    self._report(MirrorError(f"run {copy.record.id!r} is {said}"))
                if goal[1] or not (copy.checkpoint or copy.record.ended):
                    return why
                with suppress(TimeoutError):
                    await asyncio.wait_for(copy.hurry.wait(), pause_s)
                pause_s = min(pause_s * 2, _LIVE_RETRY_S[1])
                continue
            if copy.checkpoint:
                copy.checkpoint.mirror_offset = copy.stream.hint
            if level and goal == (copy.record.events, copy.record.ended):
                return None
            if copy.stream.count > count:
                failures, pause_s = 0, _LIVE_RETRY_S[0]

    async def _conclude(self, record: RunRecord, why: str | None) -> None:
        """It is tried until it works: no other host cleans up after one that lives."""
        age_s = time.time() - record.ended_at if record.ended_at else 0
        delay_s = min(max(age_s / 4, _ENDED_RETRY_S[0]), _ENDED_RETRY_S[1])
        while True:
            try:
                if why is None:
                    return await self._store.cleaned(record.key)
                return await self._store.defer_cleanup(record.key, owed_reason(record, why), delay_s)
            except StoreError as error:
                self._report(error)
                await asyncio.sleep(1)


def _hint(record: RunRecord) -> str | None:
    """Read alone, since a newer runjournal may have written the rest of the checkpoint."""
    try:
        return msgspec.json.decode(record.checkpoint, type=_Hinted).mirror_offset
    except ValueError:
        return None
