"""Makes a run ready to be pruned or removed: the record is all that knows of its files, so they go first."""

from contextlib import suppress

from runjournal.errors import SandboxError, SandboxGone
from runjournal.host.checkpoint import paths_of
from runjournal.host.cleanup import remove_files
from runjournal.host.info import info_of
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
    try:
        if has_files or scheduler.reach.find(record):
            await remove_files(scheduler.context, scheduler.reach.need(record), record, everything=True)
    except SandboxError as error:
        if not force:
            raise
        if record.spec.place.contained:
            # It may go on costing money, and the record is all that knows its name.
            name = info_of(record).sandbox_id
            scheduler.context.report(SandboxError(f"{error}; so {name} is left for you to remove"))
