"""Makes a run ready to be pruned or removed: the record is all that knows of its files, so they go first."""

from contextlib import nullcontext, suppress

from runjournal.errors import SandboxError, SandboxGone
from runjournal.host.checkpoint import paths_of
from runjournal.host.cleanup import remove_files
from runjournal.host.scheduler import Scheduler
from runjournal.journal import wrapper
from runjournal.records import RunRecord
from runjournal.sandboxes.abandoned import Abandoned


async def abandon(scheduler: Scheduler, record: RunRecord) -> None:
    """With the journal gone, whichever host drives the run has nothing left to read, and ends it."""
    await scheduler.context.store.request_cancel(record.key)
    try:
        with suppress(SandboxGone):
            shell = await scheduler.reach.need(record).connect(record.spec.place)
            await wrapper.stop(shell, paths_of(record))
            await wrapper.remove(shell, paths_of(record))
    except SandboxError:
        scheduler.drive(Abandoned(), record)


async def remove_all_files(scheduler: Scheduler, record: RunRecord, *, force: bool) -> None:
    has_files = record.cleanup_owed or (record.spec.keep_journal and not record.pruned)
    has_files |= record.spec.place.ours and not record.pruned and not record.destroyed_its_place
    if sandbox := (scheduler.reach.need(record) if has_files and not force else scheduler.reach.find(record)):
        with suppress(SandboxError) if force else nullcontext():
            await remove_files(scheduler.context, sandbox, record, everything=True)
