"""Commands that stop and remove runs."""

import os
from typing import Annotated

from cyclopts import Parameter
from msgspec.structs import asdict

from runjournal.cli.common import Json, MirrorUrl, Owner, RunId, RunIds, StoreUrl, brief_host, parse_duration
from runjournal.cli.session import Session
from runjournal.cli.terminal import say, say_json
from runjournal.errors import InvalidRequest
from runjournal.stores import store_from_url


async def cancel(run_id: RunId, /, *, owner: Owner = "", store: StoreUrl = None) -> int:
    """Stop a run's agent and all that it started, and wait until that is confirmed."""
    session = Session(store)

    async def work() -> int:
        info = await (await session.host.get(run_id, owner=owner)).cancel()
        say(f"{run_id}: {'' if info.status == 'cancelled' else 'had already '}{info.status}")
        return 0

    return await session.hold(work)


async def rm(
    run_ids: RunIds,
    /,
    *,
    force: Annotated[
        bool,
        Parameter(help="Also a run that is live, has a backlog, is out of reach or is not yet mirrored."),
    ] = False,
    owner: Owner = "",
    store: StoreUrl = None,
) -> None:
    """Remove ended runs with their events, patches and kept journals. A workspace that you named stays."""
    async with brief_host(store) as host:
        for run in [await host.get(run_id, owner=owner) for run_id in dict.fromkeys(run_ids)]:
            await run.remove(force=force)
            say(f"{run.id}: removed")


async def prune(
    *,
    older_than: Annotated[str, Parameter(help="How long ago a run must have ended, such as 30d.")],
    store: StoreUrl = None,
) -> None:
    """Drop old runs' events and kept journals, and the workspaces that a server made for their threads.

    Results, patches and transcripts stay.
    """
    age_s = parse_duration("--older-than", older_than, bare_seconds=False) or 0
    async with brief_host(_existing(store)) as host:
        count = await host.prune(age_s)
    say(f"pruned {count} run{'s' * (count != 1)}")


async def sweep(
    *,
    older_than: Annotated[str | None, Parameter(help="Also prune the runs that ended this long ago.")] = None,
    json: Json = False,
    store: StoreUrl = None,
    mirror: MirrorUrl = None,
) -> None:
    """For a cron job: end the runs that have no host and are over, and try all owed clean-up."""
    age_s = parse_duration("--older-than", older_than, bare_seconds=False)
    async with brief_host(_existing(store), mirror) as host:
        swept = await host.sweep(prune_older_than=age_s)
    say_json(swept) if json else say(", ".join(f"{count} {name}" for name, count in asdict(swept).items()))


def _existing(url: str | None) -> str | None:
    """With a mistyped path, a cron job would tend an empty store for ever."""
    path = getattr(store_from_url(url), "path", None)
    if (url or os.environ.get("RUNJOURNAL_STORE")) and path and not path.exists():
        raise InvalidRequest(f"there is no store at {path}")
    return url
