"""Work over all of a store: pruning, and one round of what an open host does all the time."""

import asyncio

from msgspec import Struct

from runjournal.errors import StoreUnavailable
from runjournal.host import unwatched
from runjournal.host.cleanup import clean_up
from runjournal.host.mirror import only_mirror_left
from runjournal.host.run import Run
from runjournal.host.scheduler import AT_ONCE, Scheduler
from runjournal.records import ENDED


class Swept(Struct, kw_only=True):
    # Of the runs that had no host: those that it ended, and those that go on or are out of its reach.
    ended: int = 0
    live: int = 0
    cleaned: int = 0
    # Clean-ups that failed again, or are out of its reach.
    owed: int = 0
    pruned: int = 0


async def prune(scheduler: Scheduler, age_s: float) -> int:
    count = after = 0
    while records := await scheduler.context.store.prunable(age_s, after):
        for record in records:
            try:
                await Run(scheduler, record).prune()
                count += 1
            except StoreUnavailable:
                raise
            except Exception as error:
                scheduler.context.report(error)
        after = records[-1].n
    return count


async def sweep(scheduler: Scheduler, age_s: float | None) -> Swept:
    context, store, swept, after = scheduler.context, scheduler.context.store, Swept(), 0
    if found := await store.unwatched():
        # This may be the first moment after an outage.
        await asyncio.sleep(unwatched.RETURN_S)
        await scheduler.refresh(await unwatched.cancel(store, found))
    heads = await store.heads(await scheduler.catch_up_all(lambda _: True, thorough=True))
    swept.ended = sum(head.status in ENDED for head in heads)
    swept.live = len(heads) - swept.ended

    async def clean(key: str) -> bool:
        if not (record := await scheduler.load(key)):
            return False
        sandbox = None if only_mirror_left(record.cleanup_error) else scheduler.reach.find(record)
        if sandbox and await clean_up(context, sandbox, record):
            return True
        if context.mirror and await context.mirror.finish(record):
            return not (await store.load(key) or record).cleanup_owed
        return False

    while owed := await store.cleanups(after, AT_ONCE, due=False):
        cleaned = sum(await asyncio.gather(*(clean(each.key) for each in owed)))
        swept.cleaned, swept.owed = swept.cleaned + cleaned, swept.owed + len(owed) - cleaned
        after = owed[-1].n
    swept.pruned = 0 if age_s is None else await prune(scheduler, age_s)
    return swept
