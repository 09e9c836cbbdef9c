"""Reads a launched run's journal into the store, and stops its agent where there is cause."""

import asyncio
import time
import zlib
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing

from runjournal import limits
from runjournal.errors import JournalDamaged, SandboxUnreachable
from runjournal.formats.encoding import encode_batch
from runjournal.host.claim import Claim
from runjournal.host.inbox import Inbox
from runjournal.host.timers import Timers
from runjournal.journal import wrapper
from runjournal.journal.decoder import Block, LineSplitter, translate
from runjournal.journal.files import read_chunks, read_range
from runjournal.journal.probe import Sighting, look
from runjournal.records import Batch
from runjournal.sandboxes import Shell

# Nobody who only asks how a run stands waits longer than this for its backlog.
CATCH_UP_S = 5.0

# How long an agent that was asked to stop has, before it is made to.
HALT_S = 2.0

_OPENING_BYTES = 64
# A longer block is translated in a thread, so that the loop still renews the lease.
_LONG_BLOCK_BYTES = 2 * limits.MIB


class Follower:
    """`on_caught_up` is called once all that the agent had written is committed, if it is still at work."""

    def __init__(
        self, claim: Claim, shell: Shell, inbox: Inbox | None, on_caught_up: Callable[[], None]
    ) -> None:
        self._claim = claim
        self._shell = shell
        self._inbox = inbox
        self._on_caught_up = on_caught_up
        self._splitter = LineSplitter(claim.paths.nonce, claim.checkpoint.offset)
        self._timers = Timers(claim.record.spec, claim.checkpoint, metered=shell.capabilities.metered)
        self._checked_at_bytes = -1
        self._timers.read(0, claim.translator, excused=self._excused)

    async def run(self, sighting: Sighting | None) -> None:
        """Returns when nothing more will be read. With no `sighting` it first looks at the wrapper."""
        claim, checkpoint = self._claim, self._claim.checkpoint
        if checkpoint.stop:
            await claim.stop(self._shell, checkpoint.stop)
        try:
            await self._follow(sighting)
            await self._check_opening()
        except JournalDamaged:
            await claim.stop(self._shell, checkpoint.stop or "damaged")

    @property
    def _excused(self) -> bool:
        return self._inbox is not None and self._inbox.pending

    async def _follow(self, sighting: Sighting | None) -> None:
        claim, checkpoint, splitter, timers = (
            self._claim,
            self._claim.checkpoint,
            self._splitter,
            self._timers,
        )
        patience: float | None = time.monotonic() + CATCH_UP_S
        inbox, chunks = self._inbox, read_chunks(self._shell, claim.paths.journal, checkpoint.offset)
        async with aclosing(inbox.between(chunks) if inbox else chunks) as chunks:
            while checkpoint.exit_code is None and checkpoint.stop not in (
                "limit",
                "damaged",
                "untranslatable",
            ):
                if sighting is None or timers.should_look() or splitter.position > limits.JOURNAL_BYTES:
                    sighting = await self._supervise(chunks)
                    continue
                at_end = splitter.position >= sighting.journal_bytes
                if inbox and not checkpoint.stop and claim.record.status != "cancelling":
                    await inbox.take()
                    if sighting.wrapper != "gone" and not sighting.exited:
                        await inbox.deliver()
                        # The rest of a backlog may withdraw a call.
                        await (inbox.tend_duties() if at_end else asyncio.sleep(0))
                if at_end and sighting.wrapper == "gone":
                    if checkpoint.stop:
                        # The last, unfinished line goes out with the ending.
                        claim.translator.stream.events = translate(claim.translator, splitter.rest())
                        return
                    await claim.stop(self._shell, "lost")
                    sighting = None
                    continue
                at_work = not (
                    checkpoint.stop or sighting.exited or (inbox and inbox.conversation.talk.closed)
                )
                if patience and ((at_end and at_work) or time.monotonic() > patience):
                    patience = None
                    self._on_caught_up()
                if claim.record.deaths and patience is None and not (inbox and inbox.occupied):
                    await claim.vouch()
                await self._take(await anext(chunks))

    async def _take(self, data: bytes) -> None:
        claim, checkpoint = self._claim, self._claim.checkpoint
        if data:
            claim.context.behind_since.setdefault(claim.record.key, time.monotonic())
        if data and not self._splitter.position and not checkpoint.opening[1]:
            checkpoint.opening = self._checksum(data[:_OPENING_BYTES])
        for block in self._splitter.feed(data):
            was_pending = self._excused
            try:
                long = block.end - block.start > _LONG_BLOCK_BYTES
                batch = await asyncio.to_thread(self._translate, block) if long else self._translate(block)
            except MemoryError:
                raise
            except Exception as error:
                # Translation is pure, so every host would fail here again.
                claim.context.report(error)
                return await self._give_up()
            checkpoint.offset, checkpoint.exit_code, checkpoint.quiet_s = block.end, block.exit_code, 0
            # Lines that give nothing can be read again.
            gave = (
                batch.count
                or was_pending
                or self._excused
                or (self._inbox and self._inbox.conversation.lines)
            )
            await (claim.commit(batch) if gave else asyncio.sleep(0))
        self._timers.read(len(data), claim.translator, excused=self._excused)
        if not self._timers.behind:
            claim.context.behind_since.pop(claim.record.key, None)
        if not data and self._timers.unsaved:
            checkpoint.quiet_s = self._timers.quiet_s
            await claim.commit()

    def _translate(self, block: Block) -> Batch:
        return encode_batch(self._claim.record.events, translate(self._claim.translator, block))

    async def _give_up(self) -> None:
        self._claim.load_translator(self._claim.translator.stream.masker.secrets)
        await self._claim.stop(self._shell, "untranslatable")

    async def _supervise(self, chunks: AsyncIterator[bytes]) -> Sighting | None:
        """Look at the run, and stop it if there is cause. None says to look again."""
        claim, position = self._claim, self._splitter.position
        sighting = await look(self._shell, claim.paths)
        self._timers.looked()
        sighting.check(claim.paths, position)
        if sighting.journal_bytes != self._checked_at_bytes:
            await self._check_opening()
            self._checked_at_bytes = sighting.journal_bytes
        if sighting.journal_bytes + sighting.stderr_bytes > limits.JOURNAL_BYTES:
            await claim.stop(self._shell, "limit")
        elif sighting.wrapper == "unstarted":
            raise JournalDamaged("the wrapper's marker is missing")
        elif sighting.wrapper != "gone" and sighting.exited:
            # A git filter can hang. Without it the wrapper goes on to its sentinel.
            if self._timers.patch_is_overdue():
                await wrapper.stop(self._shell, claim.paths, spare_patch=False)
        elif sighting.wrapper != "gone" and not claim.checkpoint.stop:
            expired = self._timers.expired(caught_up=position == sighting.journal_bytes)
            if why := ("cancel" if claim.record.status == "cancelling" else expired):
                if why == "cancel" and self._inbox:
                    try:
                        await self._halt(self._inbox, chunks)
                    except SandboxUnreachable:
                        # It is stopped all the same. The error may have ended `chunks`, so the attempt ends.
                        await claim.stop(self._shell, claim.checkpoint.stop or why)
                        raise
                await claim.stop(self._shell, claim.checkpoint.stop or why)
                return None
        return sighting

    async def _halt(self, inbox: Inbox, chunks: AsyncIterator[bytes]) -> None:
        """An agent that ends its own turn saves its conversation, and says what the turn has cost."""
        claim, checkpoint = self._claim, self._claim.checkpoint
        if claim.translator.final_verdict:
            return
        checkpoint.stop = "cancel"
        await claim.commit()
        await wrapper.note_processes(self._shell, claim.paths)
        await inbox.halt()
        deadline = time.monotonic() + HALT_S
        while inbox.conversation.busy and checkpoint.exit_code is None and time.monotonic() < deadline:
            await self._take(await anext(chunks))
            if checkpoint.stop != "cancel":
                return
            await inbox.deliver()

    async def _check_opening(self) -> None:
        """On Linux `>/dev/stdout` empties the journal, which may then grow past the offset unnoticed."""
        if length := self._claim.checkpoint.opening[1]:
            found = await read_range(self._shell, self._claim.paths.journal, 0, length)
            if found is None or self._checksum(found[1]) != self._claim.checkpoint.opening:
                raise JournalDamaged("the journal's first bytes have changed")

    def _checksum(self, data: bytes) -> tuple[int, int]:
        return zlib.crc32(self._claim.translator.stream.masker.data(data)), len(data)
