"""A handle on one run. It works the same on any host, whichever one drives the run."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress

import msgspec

from runjournal.errors import (
    EventsPruned,
    HostClosed,
    RunActive,
    RunConflict,
    UnknownRun,
)
from runjournal.events import Event, Message
from runjournal.formats.encoding import decode_batch
from runjournal.formats.sealing import unseal
from runjournal.host import removal, sending
from runjournal.host.checkpoint import paths_of
from runjournal.host.info import Report, Result, RunInfo, info_of
from runjournal.host.mirror import MirrorOwed
from runjournal.host.reading import patiently, stored
from runjournal.host.scheduler import Scheduler
from runjournal.host.settings import check_id
from runjournal.host.verify import Verified, verify
from runjournal.journal.paths import JournalPaths
from runjournal.records import Batch, Claimed, Place, RunRecord, Status
from runjournal.stores import Store
from runjournal.talk import Approval
from runjournal.transcript import Transcript, last_answer


class Run:
    """`status` and `info` are as last read; `refresh` reads them again."""

    def __init__(self, scheduler: Scheduler, record: RunRecord, *, joined: bool = False) -> None:
        self._scheduler = scheduler
        self._record = record
        self.id = record.id
        self.thread_id = record.thread_id
        self.owner = record.owner
        # `Host.start` found that the run already existed.
        self.joined = joined

    def __repr__(self) -> str:
        return f"<Run {self.id!r} {self.status}>"

    @property
    def status(self) -> Status:
        return self._record.status

    @property
    def info(self) -> RunInfo:
        return info_of(self._record)

    @property
    def place(self) -> Place:
        """Where it works."""
        return self._record.spec.place

    def journal(self) -> JournalPaths:
        """The run's files in its sandbox, and its nonce."""
        return paths_of(self._record)

    async def refresh(self) -> RunInfo:
        """Read the run again. If it has no host, first commit what it has written, and its end."""
        await self._scheduler.catch_up((await self._load()).key)
        await self._load()
        return self.info

    async def events(self, after: str | None = None) -> AsyncGenerator[Event, None]:
        """Every event, or those after the one with id `after`, until the run ends."""
        prefix = self._record.event_id_prefix
        async with aclosing(self.batches(after)) as batches:
            async for batch in batches:
                for seq, event in enumerate(decode_batch(batch), batch.first):
                    event.id = f"{prefix}{seq}"
                    yield event

    async def batches(self, after: str | None = None) -> AsyncGenerator[Batch, None]:
        """The same events as they are stored, for passing on without decoding. See `event_id_prefix`."""
        record = await patiently(self._load)
        seq = self.seq_after(after)
        async with self._scheduler.watching(record) as feed, aclosing(feed.batches(seq)) as batches:
            async for batch in batches:
                yield batch
        await patiently(self._load)

    async def batches_and_waits(
        self, after: str | None, every_s: float
    ) -> AsyncGenerator[Batch | None, None]:
        """As `batches`, with None now and then while all have been given and the run is `waiting`."""
        record = await patiently(self._load)
        seq = self.seq_after(after)
        async with self._scheduler.watching(record) as feed, aclosing(feed.batches(seq)) as batches:
            while seq < (head := feed.head).events or not feed.ended:
                if seq < head.events:
                    yield (batch := await anext(batches))
                    seq = batch.end
                elif head.status != "waiting":
                    await feed.moved()
                else:
                    yield None
                    if feed.head is head:
                        with suppress(TimeoutError):
                            await asyncio.wait_for(feed.moved(), every_s)

    async def add_alias(self, alias: str, note: bytes) -> None:
        """Have `Host.get` find the run by one more id. Repeatable; raises RunConflict if the id is taken."""
        await self._store.add_alias(self._record.key, check_id("run id", alias), note)
        if await self.alias_note(alias) != note:
            raise RunConflict(alias)

    async def alias_note(self, alias: str) -> bytes | None:
        return await self._store.alias_note(self._record.key, alias)

    @property
    def event_id_prefix(self) -> str:
        """The id of an event in a batch is this followed by its seq."""
        return self._record.event_id_prefix

    def seq_after(self, event_id: str | None) -> int:
        """The seq at which a resume from this id begins. Raises InvalidEventId or EventsPruned."""
        if self._record.pruned:
            raise EventsPruned(self.id)
        return self._record.seq_after(event_id)

    async def started(self) -> RunInfo:
        """Wait until the agent has been launched, or the run has ended without that."""
        return await self._wait_while("queued", "starting")

    async def ended(self, *, as_viewer: bool = True) -> RunInfo:
        """Wait for the end, without reading the text or the patch. A viewer holds off `unwatched_timeout`."""
        return await self._wait_while(
            "queued", "starting", "running", "waiting", "cancelling", counts=as_viewer
        )

    async def wait(self) -> Result:
        await self.ended()
        return Result(**msgspec.structs.asdict(await patiently(self.report)), diff=await patiently(self.diff))

    async def mirrored(self) -> bool:
        """Whether the run's stream is whole and closed. If that is owed, this host first tries to do it."""
        record, mirror = await patiently(self._load), self._scheduler.context.mirror
        if not (record.spec.mirror and record.ended):
            return False
        return not record.cleanup_owed or bool(mirror and await mirror.finish(record))

    async def report(self) -> Report:
        """How it stands now, with its last assistant message."""
        text = await self.text()
        approvals = await sending.open_approvals(self._store, self._record)
        return Report(**msgspec.structs.asdict(self.info), text=text, approvals=approvals)

    async def approvals(self) -> list[Approval]:
        """The approvals and questions that wait for a person now, oldest first."""
        await self.refresh()
        return await sending.open_approvals(self._store, self._record)

    async def waiting(self) -> list[Approval]:
        """Wait until there are some of those, and return them. Empty once the run has ended."""

        async def read() -> list[Approval]:
            return await sending.open_approvals(self._store, await self._load())

        async with self._scheduler.watching(await patiently(self._load)) as feed:
            while not feed.ended:
                head = feed.head
                if head.status == "waiting" and (found := await patiently(read)):
                    return found
                if feed.head is head:
                    await feed.moved()
        await patiently(self._load)
        return []

    async def approve(
        self, approval: Approval | str | None = None, *, answers: Sequence[str] = ()
    ) -> Approval:
        """Let a tool run, or answer questions. With no `approval`, it is the only one that is open.

        The first answer wins: any other raises ApprovalSettled. Raises UnknownApproval too.
        """
        return await self._answer(approval, True, "", answers)

    async def deny(self, approval: Approval | str | None = None, *, reason: str = "") -> Approval:
        """Refuse a tool, or decline to answer. The agent is told the reason."""
        return await self._answer(approval, False, reason, ())

    async def send(self, text: str, *, message_id: str | None = None) -> None:
        """Give the agent a message, or raise NotListening. One with the id of an earlier one is not sent."""
        if message_id is not None:
            check_id("message id", message_id)
        await sending.send(self._scheduler, await self._load(), text, message_id)

    async def cancel(self, *, wait: bool = True) -> RunInfo:
        """Stop the agent, and wait until that is confirmed. A run that has ended stays as it is."""
        if not (await self._load()).ended:
            await self._store.request_cancel(self._record.key)
            await self._scheduler.refresh([self._record.key])
        return await (self.ended() if wait else self._wait_while())

    async def text(self) -> str:
        """The last assistant message so far."""
        record = await self._load()
        if record.pruned:
            return last_answer(await self.transcript()) or ""
        # It is nearly always close to the end, so the search widens from there.
        window = 4096
        while True:
            start = record.events - window if window * 4 < record.events else 0
            answer = last_answer(await self._fold(Transcript(answer_only=True), start))
            if answer is not None or start == 0:
                return answer or ""
            window *= 16

    async def claims(self) -> list[Claimed]:
        """Which host took the run when, oldest first."""
        return await self._store.claims(self._record.key)

    async def diff(self) -> bytes | None:
        return await self._store.attachment(self._record.key, "patch")

    async def transcript(self) -> list[Message]:
        """The prompt, then text, reasoning and tool calls with their results. It outlives pruning."""
        record = await self._load()
        if record.pruned:
            saved = await self._store.attachment(record.key, "transcript")
            messages = msgspec.json.decode(saved or b"[]", type=list[Message])
        else:
            messages = await self._fold(Transcript(), 0)
        return [*await self.prompt(), *messages]

    async def prompt(self) -> list[Message]:
        """The start of the transcript: the prompt as a user's message, if there was one."""
        entry = await self._store.inbox(self._record.key, 0)
        prompt = entry.data.decode(errors="replace") if entry else ""
        prompt = unseal(prompt) if self._record.spec.brief else prompt
        return [Message(f"{self.id}-prompt", "user", prompt)] if prompt else []

    async def verify(self) -> Verified:
        """Replay the journal against the stored events, or raise JournalReplayDivergedError."""
        record = await self._load()
        sandbox = self._scheduler.reach.need(record)
        try:
            return await verify(self._store, await sandbox.connect(record.spec.place), record)
        finally:
            # To connect may have woken it.
            if record.ended and not record.cleanup_owed:
                await sandbox.release(record.spec.place, record.key, destroy=False)

    async def prune(self) -> None:
        """Drop the events and journal of an ended run, and keep its result, patch and transcript."""
        record = await self._remove_files()
        messages = [] if record.pruned else await self._fold(Transcript(), 0)
        await self._store.prune(record.key, msgspec.json.encode(messages))

    async def remove(self, *, force: bool = False) -> None:
        """Remove all of an ended run.

        `force` first stops a live one and drops what is unread, and forgets one that is out of reach
        or is still owed to its mirror.
        """
        if force and not (await self._load()).ended:
            await removal.abandon(self._scheduler, self._record)
            await self.cancel()
        record, store = await self._remove_files(force=force), self._store
        await store.delete(record.key)
        if record.destroyed_its_place:
            # The turn before is now the thread's last, and must not lead the next there.
            for last in await store.runs(record.owner, thread_id=record.thread_id, limit=1):
                if last.spec.place == record.spec.place:
                    await store.retire(last.key)

    @property
    def _store(self) -> Store:
        if not self._scheduler.is_open:
            raise HostClosed
        return self._scheduler.context.store

    async def _load(self) -> RunRecord:
        if (record := await self._store.load(self._record.key)) is None:
            raise UnknownRun(self.id)
        self._record = record
        return record

    async def _answer(
        self, approval: Approval | str | None, approved: bool, reason: str, answers: Sequence[str]
    ) -> Approval:
        await self.refresh()
        return await sending.answer(self._scheduler, self._record, approval, approved, reason, answers)

    async def _wait_while(self, *statuses: Status, counts: bool = True) -> RunInfo:
        async with self._scheduler.watching(await patiently(self._load), counts=counts) as feed:
            while feed.head.status in statuses:
                await feed.moved()
        await patiently(self._load)
        return self.info

    async def _fold(self, transcript: Transcript, seq: int) -> list[Message]:
        async for batch in stored(self._store, self._record, seq):
            transcript.add(decode_batch(batch))
        return transcript.messages()

    async def _remove_files(self, *, force: bool = False) -> RunRecord:
        await self.refresh()
        if not self._record.ended:
            raise RunActive(self.id)
        if driver := self._scheduler.drivers.get(self._record.key):
            # It is cleaning up.
            await asyncio.wait([driver.task])
        if self._record.spec.mirror and not await self.mirrored() and not force:
            raise MirrorOwed(self._record)
        await removal.remove_all_files(self._scheduler, record := await self._load(), force=force)
        return record
