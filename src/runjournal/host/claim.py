"""A driver's hold on a run: its record, checkpoint and translator, and the commit that saves them."""

import time
from collections.abc import Iterable
from typing import Any

import msgspec

from runjournal.errors import StaleCommit
from runjournal.formats import translator_for
from runjournal.formats.conversation import END, Conversation
from runjournal.formats.translator import Translator
from runjournal.host.checkpoint import Checkpoint, Stop, paths_of
from runjournal.host.context import Context
from runjournal.journal import wrapper
from runjournal.records import Batch, Commit, Head, Outcome, RunRecord, Status
from runjournal.sandboxes import Shell


class Claim:
    """It keeps `record` as it commits it. After any error it is in doubt, and must be made anew."""

    translator: Translator[Any]
    # The same object, where the agent is two-way.
    conversation: Conversation[Any] | None

    def __init__(self, context: Context, record: RunRecord) -> None:
        self.context = context
        self.record = record
        self.paths = paths_of(record)
        self.checkpoint = Checkpoint.of(record)
        self.load_translator([])

    def load_translator(self, secrets: Iterable[str]) -> None:
        """Go back to the state that was last committed."""
        saved, spec = bytes(self.checkpoint.translator), self.record.spec
        self.translator = translator_for(spec.format)(self.record.id, secrets, saved, spec.brief)
        self.conversation = self.translator if isinstance(self.translator, Conversation) else None

    async def check(self) -> None:
        heads = await self.context.store.heads([self.record.key])
        if not heads or heads[0].epoch != self.record.epoch:
            raise StaleCommit(f"epoch {self.record.epoch} is not current")

    async def vouch(self) -> None:
        """Say that this run has not been the death of this host."""
        if self.record.deaths:
            await self.context.store.vouch(self.record.key, self.record.epoch)
            self.record.deaths = 0

    async def stop(self, shell: Shell, why: Stop) -> None:
        if self.checkpoint.stop != why:
            # The commit is the fence: a host that has lost the run gets no further.
            self.checkpoint.stop = why
            # A lingering agent's run completes, so a message must not slip in unread.
            await self.commit(closes_inbox=why == "linger" and self.conversation is not None)
        await wrapper.stop(shell, self.paths)

    async def commit(
        self,
        batch: Batch | None = None,
        status: Status | None = None,
        outcome: Outcome | None = None,
        patch: bytes | None = None,
        *,
        takes_entry: bool = False,
        closes_inbox: bool = False,
    ) -> None:
        record, checkpoint, state = self.record, self.checkpoint, self.translator.state
        batch, lines = batch if batch and batch.count else None, []
        if conversation := self.conversation:
            lines, conversation.lines = conversation.lines, []
            checkpoint.unsent = [] if outcome else checkpoint.unsent + lines
            # Once the agent is being stopped no entry is taken, so none may hold up a commit.
            closes_inbox |= END in lines and not (outcome or checkpoint.stop or record.status == "cancelling")
            checkpoint.referred = [key for key in checkpoint.referred if key in conversation.talk.asked]
            if status is None and record.status in ("running", "waiting"):
                status = "waiting" if checkpoint.waiting_for(record.spec, conversation.talk) else "running"
        checkpoint.translator = msgspec.Raw(
            self.translator.save_ended() if outcome else self.translator.save()
        )
        began, cancelling = time.perf_counter(), record.status == "cancelling"
        record.status = await self.context.store.commit(
            Commit(
                key=record.key,
                epoch=record.epoch,
                version=record.version,
                status=status or record.status,
                checkpoint=msgspec.json.encode(self.checkpoint),
                batch=batch,
                session=None if state.session_lost else state.session or record.session,
                outcome=outcome,
                patch=patch,
                takes=(checkpoint.taken - 1, checkpoint.offset) if takes_entry else None,
                closes_inbox_at=checkpoint.taken if closes_inbox else None,
            )
        )
        record.version, record.outcome = record.version + 1, outcome
        if record.status == "cancelling" and not cancelling and record.spec.unwatched_timeout_s:
            record.unwatched = (await self.context.store.load(record.key) or record).unwatched
        record.events = batch.end if batch else record.events
        if feed := self.context.feeds.get(record.key):
            feed.advance(
                Head(record.key, record.status, record.epoch, record.events, record.inbox),
                [batch] if batch else [],
            )
        for observer in self.context.observers:
            observer.committed(record, batch.count if batch else 0, time.perf_counter() - began, outcome)
