"""Holds one run: claims it, makes attempts until it has ended, and cleans up.

Trouble on the host's side never ends a run. The driver forgets what it knew, reloads and goes on.
"""

import asyncio
import time
from contextlib import suppress

from runjournal.errors import StaleCommit
from runjournal.host.attempt import Attempt
from runjournal.host.checkpoint import can_drive
from runjournal.host.claim import Claim
from runjournal.host.cleanup import clean_up
from runjournal.host.context import Context
from runjournal.host.duties import Duties, NeedsOtherHost
from runjournal.host.interrupt import Interrupted, Interrupter
from runjournal.host.observer import driven_run
from runjournal.host.private import Private
from runjournal.records import Head, RunRecord
from runjournal.sandboxes import Sandbox

_RETRY_S = (0.05, 2.0)
# How long a suspect run that has not been vouched for keeps a host from trying the next.
_TRIAL_S = 10.0
# A host that is shutting down gives a call of one of its tools this long to finish.
_CALL_GRACE_S = 3


class _CaughtUp(Exception):
    pass


class Driver:
    """A `brief` driver only brings a run's record up to date, launches nothing, and releases the run."""

    def __init__(
        self,
        context: Context,
        sandbox: Sandbox,
        record: RunRecord,
        private: Private | None = None,
        *,
        claimed: bool = False,
        brief: bool = False,
    ) -> None:
        self._context = context
        self._sandbox = sandbox
        self.record = record
        self.private = private
        self._claimed = claimed
        self._brief = brief
        self._releasing = self._leaving = self._knows_of_cancel = False
        self._began = time.monotonic()
        self._interrupter = Interrupter()
        self._duties = Duties(context, brief=brief)
        # Set once waiting longer would not make the record any truer.
        self.caught_up = asyncio.Event()
        self.task = asyncio.create_task(self._drive(), name=f"runjournal driver {record.id}")

    @property
    def on_trial(self) -> bool:
        unproved = self.record.deaths or not self._claimed
        return bool(unproved) and not self.record.ended and time.monotonic() - self._began < _TRIAL_S

    def notice(self, head: Head) -> None:
        """Tell the driver what the store says of its run."""
        self._duties.notice(head.inbox)
        cancelled = head.status == "cancelling" and not self._knows_of_cancel
        if self._claimed and (cancelled or head.epoch > self.record.epoch):
            self._knows_of_cancel |= cancelled
            self._interrupter.interrupt()

    def let_go(self) -> None:
        """End at the next wait. A launch, an ending or a clean-up that is under way is finished first."""
        self._leaving = True
        self._interrupter.interrupt()

    async def _drive(self) -> None:
        pause_s, reload = _RETRY_S[0], False
        driven_run.set(self.record)
        if self._claimed:
            self._announce(takeover=False)
        try:
            while True:
                version = self.record.version
                try:
                    return await (self._release() if self._releasing else self._try(reload=reload))
                except (_CaughtUp, NeedsOtherHost) as why:
                    if isinstance(why, NeedsOtherHost):
                        self._context.report(why)
                    await self._duties.close(_CALL_GRACE_S)
                    self._releasing = True
                except (Interrupted, StaleCommit):
                    pass
                except Exception as error:
                    self._context.report(error)
                    self._releasing |= self._brief
                    self.caught_up.set()
                    moved = self.record.version != version
                    pause_s = _RETRY_S[0] if moved else min(pause_s * 2, _RETRY_S[1])
                    with suppress(Interrupted):
                        async with self._interrupter.allowed():
                            await asyncio.sleep(pause_s)
                if self._leaving:
                    return await self._duties.close(_CALL_GRACE_S)
                self._interrupter.pending, reload = False, True
        finally:
            self.caught_up.set()
            self._context.slots.leave(self.record.key)
            self._context.behind_since.pop(self.record.key, None)
            for observer in self._context.observers if self._claimed else ():
                observer.released(self.record)
            await self._duties.close()

    async def _try(self, *, reload: bool) -> None:
        context, known = self._context, self.record
        if not self._claimed and not known.ended:
            async with self._interrupter.allowed():
                record = await context.store.claim(known.key, context.host_id)
        else:
            record = await context.store.load(known.key) if reload else known
            if record and not record.ended and record.epoch != known.epoch:
                record = None
        if record is None:
            return
        self.record = record
        if self._claimed and record.epoch == known.epoch and record.events > known.events:
            # A commit went through, and its reply was lost.
            for observer in context.observers:
                observer.committed(record, record.events - known.events, 0, record.outcome)
        if not self._claimed and not record.ended:
            self._claimed = True
            self._announce(takeover=True)
        self._knows_of_cancel = record.status == "cancelling"
        if not record.ended:
            if not can_drive(record):
                raise _CaughtUp
            self._duties.notice(record.inbox)
            claim = Claim(context, record)
            if context.mirror:
                context.mirror.follow(record, claim.checkpoint)
            await Attempt(
                claim, self._sandbox, self.private, self._interrupter, self._duties, self._on_caught_up
            ).run()
        context.slots.leave(record.key)
        await clean_up(context, self._sandbox, record)

    def _announce(self, *, takeover: bool) -> None:
        for observer in self._context.observers:
            observer.claimed(self.record, takeover=takeover)

    def _on_caught_up(self) -> None:
        if self._brief:
            raise _CaughtUp
        self.caught_up.set()

    async def _release(self) -> None:
        """It is tried until it works: a host that lives on keeps its lease, and with it the claim."""
        if self._claimed:
            await self._context.store.release(self.record.key, self.record.epoch)
