"""Takes a claimed run from its checkpoint to its end: stage, launch, follow, finish.

An attempt may be cut off at any `await`, by an error or by the death of the host. Nothing in it
outlives that but what it has committed, and the next attempt starts from there.
"""

import os
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass

from runjournal.errors import SandboxGone, SandboxUnreachable, StaleCommit, StartFailed
from runjournal.events import Custom
from runjournal.formats.encoding import encode_batch
from runjournal.host.adoption import DEATHS
from runjournal.host.checkpoint import Checkpoint
from runjournal.host.claim import Claim
from runjournal.host.cleanup import has_other_users
from runjournal.host.duties import Duties
from runjournal.host.ending import Evidence, conclude
from runjournal.host.evidence import gather
from runjournal.host.follower import Follower
from runjournal.host.inbox import Inbox
from runjournal.host.interrupt import Interrupted, Interrupter
from runjournal.host.private import Private, recover
from runjournal.journal import wrapper
from runjournal.journal.files import make_folder, read_range
from runjournal.journal.probe import Sighting, look
from runjournal.records import Failure
from runjournal.sandboxes import Sandbox, Shell


@dataclass
class Attempt:
    claim: Claim
    sandbox: Sandbox
    private: Private | None
    interrupter: Interrupter
    duties: Duties
    # Called when the record is as true as it can be without waiting for the agent, or launching it.
    on_caught_up: Callable[[], None]
    _staged: bool = False

    async def run(self) -> None:
        claim = self.claim
        try:
            if claim.record.deaths > DEATHS or claim.checkpoint.stop == "deadly":
                found = await self._put_down()
            else:
                if claim.checkpoint.ticket is None and claim.record.status != "cancelling":
                    await self._stage()
                found = await self._see_through()
        except SandboxUnreachable:
            await claim.vouch()
            raise
        except StartFailed as error:
            failure = Failure("start-failed", claim.translator.reason(str(error)))
            found = Evidence(failure=failure, exit_code=error.exit_code)
        except SandboxGone as error:
            failure = Failure("sandbox-lost", claim.translator.reason(str(error)))
            found = Evidence(failure=failure, stop=claim.checkpoint.stop, gone=True)
        found.launched = claim.checkpoint.launched_at is not None
        outcome, events = conclude(claim.record, claim.translator, found)
        batch = encode_batch(claim.record.events, events, by_host=True)
        await claim.commit(batch, outcome.status, outcome, found.patch)

    async def _put_down(self) -> Evidence:
        """Stop a run that kills its hosts, without reading a byte that it has written."""
        claim = self.claim
        if claim.checkpoint.ticket is not None:
            shell = await self.sandbox.connect(claim.record.spec.place)
            if not await wrapper.revoke(shell, claim.paths):
                await claim.stop(shell, "deadly")
        return Evidence(stop="deadly")

    async def _stage(self) -> None:
        """Write a ticket into the sandbox, then make it the run's only one by a fenced commit."""
        claim, record, context = self.claim, self.claim.record, self.claim.context
        self.on_caught_up()
        if not context.slots.ask(record.key, record.created_at or time.time()):
            await claim.vouch()
            if record.status == "starting":
                await claim.commit(status="queued")
            async with self.interrupter.allowed():
                await context.slots.wait(record.key)
        if record.status == "queued":
            await claim.commit(status="starting")
        if not (private := self.private):
            prompt = await context.store.inbox(record.key, 0)
            private = recover(record.spec, prompt.data if prompt else b"", context.settings)
        claim.load_translator(private.secrets.values())
        spec, prefix, shell = record.spec, "", None
        # No two stages share a name: one that landed late would give a late launch its ticket back.
        ticket = int.from_bytes(os.urandom(6))
        try:
            # Only these can take long, and a cancel must not wait for them.
            async with self.interrupter.allowed() if spec.source or spec.place.contained else nullcontext():
                shell = await self.sandbox.acquire(spec.place, record.key, self._progress, fresh=spec.fresh)
                await make_folder(shell, wrapper.door(claim.paths, ticket))
                # If the run is still ours its clean-up is yet to come, and nothing can be written after that.
                await claim.check()
                if spec.source:
                    from runjournal.journal.packing import upload

                    prefix = await upload(
                        shell, claim.paths, ticket, spec.source, private.credential, self._progress
                    )
            await wrapper.stage(
                shell, claim.paths, ticket, private.spec, private.secrets, private.prompt, prefix
            )
            claim.checkpoint.ticket, self._staged = ticket, True
            await claim.commit()
        except (StaleCommit, Interrupted):
            await self._undo_staging(shell, ticket)
            raise

    async def _undo_staging(self, shell: Shell | None, ticket: int) -> None:
        """The run's new host may have cleaned up before this one made its folder, or even the sandbox."""
        claim, record = self.claim, self.claim.record
        now = await claim.context.store.load(record.key)
        ended = now is None or now.ended
        if shell and (now is None or Checkpoint.of(now).ticket != ticket):
            await wrapper.unstage(shell, claim.paths, ticket, ended=ended)
        if ended:
            if now and not now.pruned:
                destroy = now.destroyed_its_place
            else:
                # Nothing else will come back for a place that no run names.
                destroy = record.spec.place.ours and not await has_other_users(claim.context.store, record)
            await self.sandbox.release(record.spec.place, record.key, destroy=destroy)

    async def _progress(self, text: str) -> None:
        claim = self.claim
        event = Custom("sandbox.progress", {"text": claim.translator.reason(text)})
        await claim.commit(encode_batch(claim.record.events, [event], by_host=True))

    async def _see_through(self) -> Evidence:
        """Launch the ticket unless that is done, and read the journal until the agent is gone."""
        claim, checkpoint, spec = self.claim, self.claim.checkpoint, self.claim.record.spec
        if checkpoint.ticket is None:
            return Evidence(stop="cancel")
        claim.context.slots.take(claim.record.key)
        shell = await self.sandbox.connect(spec.place)
        sighting = None
        if checkpoint.launched_at is None:
            if claim.record.status != "cancelling":
                sighting = await self._launch(shell, checkpoint.ticket)
            elif await wrapper.revoke(shell, claim.paths):
                return Evidence(stop="cancel")
            checkpoint.launched_at = time.time()
            await claim.commit(status="running")

        secrets = await wrapper.read_secrets(shell, claim.paths, checkpoint.ticket) if spec.secrets else []
        if secrets is None:
            # What to mask is unknown, so nothing that the agent wrote can be read.
            await claim.stop(shell, checkpoint.stop or "damaged")
            return Evidence(stop=checkpoint.stop)
        claim.load_translator(secrets)
        inbox = Inbox(claim, shell, self.duties) if claim.conversation else None
        async with self.interrupter.allowed():
            await Follower(claim, shell, inbox, self.on_caught_up).run(sighting)
        if (
            spec.timeout_s
            and not checkpoint.stop
            and await read_range(shell, f"{claim.paths.base}.timeout", 0, 0)
        ):
            await claim.stop(shell, "timeout")
        if checkpoint.stop == "damaged":
            # It raises if the journal went with all the rest.
            await self.sandbox.connect(spec.place)
        return await gather(shell, claim)

    async def _launch(self, shell: Shell, ticket: int) -> Sighting | None:
        """Returns a sighting where the wrapper is new, so that there is no need to look at it."""
        claim = self.claim
        new = self._staged or (await look(shell, claim.paths)).wrapper == "unstarted"
        if new:
            self.on_caught_up()
        # The ticket sets the run's own secrets. Those of this host would not be masked.
        withheld = [*claim.record.spec.withheld, *(claim.context.settings.get("secrets") or ())]
        withheld += ["PGPASSWORD"] if claim.context.store.url.startswith("postgres") else []
        await wrapper.launch(shell, claim.paths, ticket, withheld, bare=bool(claim.record.spec.jail))
        return Sighting("alive") if new else None
