"""Takes a claimed run from its checkpoint to its end: launch, follow, finish.

An attempt may be cut off at any `await`, by an error or by the death of the host. Nothing in it
outlives that but what it has committed, and the next attempt starts from there.
"""

import time
from contextlib import aclosing
from typing import Any

import msgspec

from runjournal import limits
from runjournal.errors import JournalDamaged, SandboxGone, StaleCommit, StartFailed
from runjournal.formats import translator_for
from runjournal.formats.encoding import encode_batch
from runjournal.formats.translator import Translator
from runjournal.host.checkpoint import Checkpoint, Stop, paths_of
from runjournal.host.context import Context
from runjournal.host.ending import Evidence, conclude
from runjournal.host.evidence import read_patch, read_stderr
from runjournal.host.interrupt import Interrupter
from runjournal.host.request import Private, recover
from runjournal.host.timers import Timers
from runjournal.journal import wrapper
from runjournal.journal.decoder import LineSplitter, translate
from runjournal.journal.files import read_chunks, read_range
from runjournal.journal.probe import Sighting, look
from runjournal.records import Batch, Commit, Failure, Head, Outcome, RunRecord, Status
from runjournal.sandboxes import Sandbox, Shell


class CaughtUp(Exception):
    """A brief attempt has done all that it can without waiting."""


class Attempt:
    """A `brief` one launches nothing and waits for nothing. It keeps `record` as it commits it."""

    def __init__(
        self, context: Context, sandbox: Sandbox, record: RunRecord, private: Private | None, *, brief: bool
    ) -> None:
        self._context = context
        self._sandbox = sandbox
        self._record = record
        self._private = private
        self._brief = brief
        self._paths = paths_of(record)
        self._checkpoint = Checkpoint.of(record)
        self._translator = self._load_translator([])
        self._timers = Timers(record.spec, self._checkpoint)

    async def run(self, interrupter: Interrupter) -> None:
        try:
            if self._checkpoint.ticket is None and self._record.status != "cancelling":
                await self._stage(interrupter)
            found = await self._see_through(interrupter)
        except StartFailed as error:
            failure = Failure("start-failed", self._translator.reason(str(error)))
            found = Evidence(failure=failure, exit_code=error.exit_code)
        except SandboxGone as error:
            failure = Failure("sandbox-lost", self._translator.reason(str(error)))
            found = Evidence(failure=failure, stop=self._checkpoint.stop or "lost")
        outcome, events = conclude(self._record, self._translator, found)
        batch = encode_batch(self._record.events, events, by_host=True)
        await self._commit([batch], outcome.status, outcome, found.patch)

    async def _stage(self, interrupter: Interrupter) -> None:
        """Write a ticket into the sandbox, then make it the run's only one by a fenced commit."""
        record, store = self._record, self._context.store
        if self._brief:
            raise CaughtUp
        if not self._context.slots.ask(record.key):
            if record.status == "starting":
                await self._commit(status="queued")
            async with interrupter.allowed():
                await self._context.slots.wait(record.key)
        if record.status == "queued":
            await self._commit(status="starting")
        private = self._private or recover(
            record.spec, (await store.inbox(record.key))[0], self._context.settings
        )
        self._translator = self._load_translator([*private.secrets.values()])
        shell = await self._sandbox.connect(record.spec.place, create=True)
        await wrapper.stage(shell, self._paths, record.epoch, private.spec, private.secrets, private.prompt)
        self._checkpoint.ticket = record.epoch
        try:
            await self._commit()
        except StaleCommit:
            # The run's new host may have cleaned up before this one staged.
            now = await store.load(record.key)
            if now is None or (now.epoch != record.epoch and Checkpoint.of(now).ticket != record.epoch):
                await wrapper.unstage(shell, self._paths, record.epoch, ended=now is None or now.ended)
            raise

    async def _see_through(self, interrupter: Interrupter) -> Evidence:
        """Launch the ticket unless that is done, and read the journal until the agent is gone."""
        checkpoint, spec = self._checkpoint, self._record.spec
        if checkpoint.ticket is None:
            return Evidence(stop="cancel")
        self._context.slots.take(self._record.key)
        shell = await self._sandbox.connect(spec.place, create=False)
        sighting = None
        if checkpoint.launched_at is None:
            if self._record.status == "cancelling":
                if await wrapper.revoke(shell, self._paths):
                    return Evidence(stop="cancel")
            elif self._brief and (await look(shell, self._paths)).wrapper == "unstarted":
                raise CaughtUp
            else:
                await wrapper.launch(shell, self._paths, checkpoint.ticket)
                sighting = None if self._brief else Sighting("alive")
            checkpoint.launched_at = time.time()
            await self._commit(status="running")

        secrets = await wrapper.read_secrets(shell, self._paths, checkpoint.ticket) if spec.secrets else []
        self._translator = self._load_translator(secrets or [])
        try:
            if secrets is None:
                raise JournalDamaged("what to mask is unknown, so the journal cannot be read")
            async with interrupter.allowed():
                await self._follow(shell, sighting)
        except JournalDamaged:
            await self._stop(shell, checkpoint.stop or "damaged")
        return Evidence(stop=checkpoint.stop) if secrets is None else await self._gather(shell)

    async def _follow(self, shell: Shell, sighting: Sighting | None) -> None:
        checkpoint = self._checkpoint
        splitter = LineSplitter(self._paths.nonce, checkpoint.offset)
        self._timers = timers = Timers(self._record.spec, checkpoint)
        timers.read(0, done=self._translator.done)
        if checkpoint.stop:
            await self._stop(shell, checkpoint.stop)
        async with aclosing(read_chunks(shell, self._paths.journal, checkpoint.offset)) as chunks:
            while checkpoint.exit_code is None and checkpoint.stop not in ("limit", "damaged"):
                if sighting is None or timers.should_look() or splitter.position > limits.JOURNAL_BYTES:
                    sighting = await self._supervise(shell, splitter.position)
                    continue
                if splitter.position >= sighting.journal_bytes:
                    if sighting.wrapper == "gone" and checkpoint.stop:
                        # The last, unfinished line goes out with the ending.
                        self._translator.stream.events = translate(self._translator, splitter.rest())
                        return
                    if sighting.wrapper == "gone":
                        await self._stop(shell, "lost")
                        sighting = None
                        continue
                    if self._brief and not checkpoint.stop and not sighting.exited:
                        raise CaughtUp
                data = await anext(chunks)
                for block in splitter.feed(data):
                    events = translate(self._translator, block)
                    checkpoint.offset, checkpoint.exit_code, checkpoint.quiet_s = (
                        block.end,
                        block.exit_code,
                        0,
                    )
                    # Lines that give no event can be read again.
                    if events:
                        await self._commit([encode_batch(self._record.events, events)])
                timers.read(len(data), done=self._translator.done)
                if not data and timers.unsaved:
                    checkpoint.quiet_s = timers.quiet_s
                    await self._commit()

    async def _supervise(self, shell: Shell, position: int) -> Sighting | None:
        """Look at the run, and stop it if there is cause. None says to look again."""
        sighting = await look(shell, self._paths)
        self._timers.looked()
        sighting.check(self._paths, position)
        if sighting.journal_bytes + sighting.stderr_bytes > limits.JOURNAL_BYTES:
            await self._stop(shell, "limit")
        elif sighting.wrapper == "unstarted":
            raise JournalDamaged("the wrapper's marker is missing")
        elif sighting.wrapper != "gone" and not sighting.exited and not self._checkpoint.stop:
            cancelling = self._record.status == "cancelling"
            if (
                stop := "cancel"
                if cancelling
                else self._timers.expired(caught_up=position == sighting.journal_bytes)
            ):
                await self._stop(shell, stop)
                return None
        return sighting

    async def _stop(self, shell: Shell, stop: Stop) -> None:
        if self._checkpoint.stop != stop:
            # The commit is the fence: a host that has lost the run gets no further.
            self._checkpoint.stop = stop
            await self._commit()
        await wrapper.stop(shell, self._paths)

    async def _gather(self, shell: Shell) -> Evidence:
        checkpoint, spec, masker = self._checkpoint, self._record.spec, self._translator.stream.masker
        if (
            spec.timeout_s
            and not checkpoint.stop
            and await read_range(shell, f"{self._paths.base}.timeout", 0, 0)
        ):
            await self._stop(shell, "timeout")
        found = Evidence(stop=checkpoint.stop, exit_code=checkpoint.exit_code)
        found.stderr = await read_stderr(shell, self._paths, masker)
        if spec.diff:
            found.patch, found.diff_error = await read_patch(shell, self._paths, masker)
        return found

    def _load_translator(self, secrets: list[str]) -> Translator[Any]:
        saved = bytes(self._checkpoint.translator)
        return translator_for(self._record.spec.format)(self._record.id, secrets, saved)

    async def _commit(
        self,
        batches: list[Batch] | None = None,
        status: Status | None = None,
        outcome: Outcome | None = None,
        patch: bytes | None = None,
    ) -> None:
        record, state = self._record, self._translator.state
        self._checkpoint.translator = msgspec.Raw(b"{}" if outcome else self._translator.save())
        record.status = await self._context.store.commit(
            Commit(
                key=record.key,
                epoch=record.epoch,
                version=record.version,
                status=status or record.status,
                checkpoint=msgspec.json.encode(self._checkpoint),
                batches=batches or [],
                session=None if state.session_lost else state.session or record.session,
                outcome=outcome,
                patch=patch,
            )
        )
        record.version += 1
        record.events = batches[-1].end if batches else record.events
        if feed := self._context.feeds.get(record.key):
            feed.advance(Head(record.key, record.status, record.epoch, record.events), batches)
