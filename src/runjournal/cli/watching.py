"""Commands that follow runs to their end."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing, suppress
from typing import Annotated

from cyclopts import Parameter

from runjournal.cli.common import Json, Owner, RunId, RunIds, StoreUrl, command_line, exit_status, summary
from runjournal.cli.session import Session
from runjournal.cli.terminal import complain, say, say_json, write
from runjournal.errors import HostClosed, StoreError, UnknownRun
from runjournal.formats.encoding import decode_batch, envelope
from runjournal.host import Run, RunInfo
from runjournal.host.evidence import NO_REPOSITORY
from runjournal.host.reading import patiently
from runjournal.records import Batch

_STATUS_INTERVAL_S = 0.125


async def attach(
    run_id: RunId,
    /,
    *,
    after: Annotated[str | None, Parameter(help="Start after the event with this id.")] = None,
    json: Json = False,
    owner: Owner = "",
    store: StoreUrl = None,
) -> int:
    """Replay a run, then follow it. Takes the run over if it has no host. Ctrl-C only stops watching."""
    session = Session(store)

    async def work() -> int:
        return await follow(session, await session.host.get(run_id, owner=owner), after, json=json)

    return await session.hold(work)


async def wait(
    run_ids: RunIds,
    /,
    *,
    json: Json = False,
    owner: Owner = "",
    store: StoreUrl = None,
) -> int:
    """Wait for runs to end. The exit status is that of the first one that did not complete."""
    session = Session(store)

    async def ended(run: Run) -> RunInfo:
        if await run.waiting():
            complain(f"run {run.id} waits for an approval; see it with: {command_line('show', run, store)}")
        return await run.ended()

    async def work() -> int:
        runs = [await session.host.get(run_id, owner=owner) for run_id in run_ids]
        infos = await asyncio.gather(*map(ended, runs))
        for info in infos:
            say_json(info) if json else say(f"{info.id}: {summary(info)}")
        return next(filter(None, map(exit_status, infos)), 0)

    return await session.hold(work)


async def follow(session: Session, run: Run, after: str | None, *, json: bool) -> int:
    session.run, session.last_event_id = run, after
    session.watch_stdout()
    await (_print_json(session, run, after) if json else _print_for_people(session, run, after))
    return exit_status(run.info)


async def _print(
    session: Session, run: Run, after: str | None, render: Callable[[Batch], list[tuple[int, bytes]]]
) -> None:
    async with aclosing(run.batches(after)) as batches:
        async for batch in batches:
            await session.write(render(batch))
            session.last_event_id = f"{run.event_id_prefix}{batch.end - 1}"


async def _print_json(session: Session, run: Run, after: str | None) -> None:
    template = envelope(run.event_id_prefix) + b"\n"
    await _print(session, run, after, lambda batch: [(1, batch.framed(template))])


async def _print_for_people(session: Session, run: Run, after: str | None) -> None:
    from runjournal.cli.asking import Asker
    from runjournal.cli.render import STDERR, Renderer

    renderer, shown = Renderer(verbatim=run.info.format == "text"), run.seq_after(after)

    def render(batch: Batch) -> list[tuple[int, bytes]]:
        nonlocal shown
        renderer.events(decode_batch(batch))
        shown = batch.end
        return renderer.take()

    async def show_status() -> None:
        with suppress(OSError):
            while True:
                await asyncio.sleep(_STATUS_INTERVAL_S)
                renderer.status(run.status)
                await session.write(renderer.take())

    async def caught_up() -> None:
        stored = run.info.events
        while shown < stored:
            await asyncio.sleep(0.01)

    async def ask() -> None:
        with suppress(OSError, HostClosed, StoreError, UnknownRun):
            await patiently(Asker(session, run, renderer, caught_up).serve)

    def clear_status() -> None:
        renderer.note("")
        with suppress(OSError):
            write(STDERR, b"".join(data for fd, data in renderer.take() if fd == STDERR)[:-1])

    session.before_leaving = clear_status
    if not run.info.ended_at:
        renderer.note(f"run {run.id} · to come back to it: {command_line('attach', run, session.store)}")
    beside = [asyncio.create_task(work()) for work in (show_status, ask)]
    try:
        await _print(session, run, after, render)
    finally:
        for task in beside:
            task.cancel()
    renderer.ending(run.info)
    if patch := await run.diff():
        renderer.note(f"files changed; see them with: {command_line('diff', run, session.store)}")
    # Work in the user's own folder is not at risk for want of a repository.
    expected = run.info.diff_error == NO_REPOSITORY and not run.place.own
    if run.info.diff_error and not expected and not run.info.sandbox_removed:
        renderer.note(f"{'no patch: ' * (patch is None)}{run.info.diff_error}", "yellow")
    await session.write(renderer.take())
