"""Removes what an ended run has left in its sandbox, and the sandbox itself when that is due."""

import asyncio
from contextlib import suppress

from runjournal.errors import RunJournalError, SandboxGone, StoreError
from runjournal.host.checkpoint import paths_of
from runjournal.host.context import Context
from runjournal.host.mirror import owed_reason
from runjournal.journal import wrapper
from runjournal.records import RunRecord
from runjournal.sandboxes import Sandbox
from runjournal.stores import Store

_CLEANUP_TIMEOUT_S = 60
_CLEANUP_RETRY_S = 30


async def clean_up(context: Context, sandbox: Sandbox, record: RunRecord) -> bool:
    """False if it stays owed. It needs no claim: the run has ended, and deleting twice is harmless."""
    assert record.ended
    try:
        await remove_files(context, sandbox, record, everything=False)
    except StoreError:
        raise
    except Exception as error:
        reason = str(error) if isinstance(error, RunJournalError) else repr(error)
        context.report(error)
        await context.store.defer_cleanup(record.key, reason, _CLEANUP_RETRY_S)
        return False
    if not record.spec.mirror:
        await context.store.cleaned(record.key)
    elif context.mirror and context.mirror.serves(record):
        context.mirror.settle(record)
    else:
        # With no delay, for a host that has the mirror. The others now leave the run alone.
        await context.store.defer_cleanup(
            record.key, owed_reason(record, "its last host had no such mirror"), 0
        )
    return not record.spec.mirror


async def remove_files(context: Context, sandbox: Sandbox, record: RunRecord, *, everything: bool) -> None:
    """Remove what an ended run left in its sandbox. `everything` takes a kept journal and an idle place."""
    place, keep_journal = record.spec.place, record.spec.keep_journal
    destroy = record.removes_its_place or (
        everything and place.ours and await _is_last_user(context.store, record)
    )
    has_files = not everything or record.cleanup_owed or keep_journal
    with suppress(SandboxGone):
        async with asyncio.timeout(_CLEANUP_TIMEOUT_S):
            if has_files and not (destroy and place.contained):
                shell = await sandbox.connect(place)
                await wrapper.remove(shell, paths_of(record), keep_journal=keep_journal and not everything)
            if has_files or destroy:
                await sandbox.release(place, record.key, destroy=destroy)


async def has_other_users(store: Store, record: RunRecord) -> bool:
    page = await store.runs(record.owner, thread_id=record.thread_id, limit=2)
    while page:
        if any(
            run.spec.place == record.spec.place and not run.pruned and run.key != record.key for run in page
        ):
            return True
        page = await store.runs(record.owner, thread_id=record.thread_id, before=page[-1].n)
    return False


async def _is_last_user(store: Store, record: RunRecord) -> bool:
    latest = await store.runs(record.owner, thread_id=record.thread_id, limit=1)
    if not latest or await has_other_users(store, record):
        return False
    # Once it is retired, no new turn can take the place while it is being destroyed.
    return latest[0].spec.place != record.spec.place or await store.retire(latest[0].key)
