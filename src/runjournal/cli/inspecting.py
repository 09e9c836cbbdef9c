"""Commands that report on runs."""

import os
from datetime import UTC, datetime
from typing import Annotated

import msgspec
from cyclopts import Parameter

from runjournal.cli.common import Json, Owner, RunId, StoreUrl, brief_host, show_duration, summary
from runjournal.cli.terminal import complain, literal, one_line, plain, say, say_json, write
from runjournal.errors import InvalidRequest, RunActive, RunJournalError
from runjournal.host import RunInfo

_TABLE_ROWS = 50
_TEXT_LINES = 40
_PAGE = 1000


async def ls(
    *,
    thread: Annotated[str | None, Parameter(help="Only the runs of this thread.")] = None,
    limit: Annotated[
        int | None, Parameter(help="At most this many; 0 is all. Default: 50, or all as JSON.")
    ] = None,
    json: Json = False,
    all_owners: Annotated[bool, Parameter(help="Every owner's runs.")] = False,
    owner: Owner = "",
    store: StoreUrl = None,
) -> None:
    """List runs, newest first."""
    if limit is not None and limit < 0:
        raise InvalidRequest("--limit cannot be negative")
    most = (0 if json else _TABLE_ROWS) if limit is None else limit
    rows: list[RunInfo] = []
    async with brief_host(store) as host:
        listed, last = 0, None
        while not most or listed < most:
            size = min(most - listed, _PAGE) if most else _PAGE
            page = await host.runs(
                owner=owner, all_owners=all_owners, thread_id=thread, before=last, limit=size
            )
            say_json(*(run.info for run in page)) if json else rows.extend(run.info for run in page)
            if len(page) < size:
                break
            listed, last = listed + size, page[-1]
        elsewhere = not (json or rows or thread or all_owners) and any((await host.stats()).runs.values())
    if not json:
        say(_table(rows) if rows else "No runs.")
    if elsewhere:
        complain("other owners have runs; --all-owners lists them")
    if limit is None and len(rows) == _TABLE_ROWS:
        complain(f"these are the newest {_TABLE_ROWS}; --limit 0 lists all")


def _table(infos: list[RunInfo]) -> str:
    now = datetime.now(UTC)
    rows: list[tuple[str, ...]] = [("RUN", "STATUS", "AGENT", "AGE", "THREAD", "TITLE")]
    for info in infos:
        age = show_duration((now - info.created_at).total_seconds())
        rows.append((info.id, info.status, info.agent, age, info.thread_id, one_line(info.title, 48)))
    if any(info.owner for info in infos):
        rows = [
            (owner, *row) for owner, row in zip(["OWNER", *(info.owner for info in infos)], rows, strict=True)
        ]
    widths = [min(max(map(len, column)), 40) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


async def show(
    run_id: RunId,
    /,
    *,
    transcript: Annotated[bool, Parameter(help="All its messages, which outlive `prune`.")] = False,
    json: Json = False,
    owner: Owner = "",
    store: StoreUrl = None,
) -> None:
    """Show a run's status, outcome and last message."""
    async with brief_host(store) as host:
        run = await host.get(run_id, owner=owner)
        await run.refresh()
        info = await run.report()
        messages = await run.transcript() if transcript else []
    if json:
        extra = {"transcript": messages} if transcript else {}
        return say_json({**msgspec.structs.asdict(info), **extra})
    where = " ".join(filter(None, [info.sandbox, info.sandbox_id]))
    fields = {
        "run": info.id,
        "thread": info.thread_id,
        "status": summary(info),
        "exit code": info.exit_code,
        "agent": info.agent,
        "title": one_line(info.title, 200),
        "workspace": f"{info.workspace} ({where}){', removed' * info.sandbox_removed}",
        "created": f"{info.created_at.astimezone():%Y-%m-%d %H:%M:%S}",
        "events": f"{info.events}{', pruned' * info.pruned}",
        "epoch": info.epoch,
        "error": info.error and info.error.message.replace("\n", "\n" + " " * 11),
        "mirror": info.mirror_url,
        "clean-up": f"owed: {info.cleanup_error}" if info.cleanup_error else None,
    }
    say("\n".join(f"{name:<10} {value}" for name, value in fields.items() if value is not None))
    for message in messages:
        calls = [f"{call.function.name} {call.function.arguments}" for call in message.tool_calls or []]
        say(f"\n[{message.role}] {''.join(calls) or message.content}")
    if info.text and not transcript:
        lines = info.text.rstrip("\n").rsplit("\n", _TEXT_LINES)
        say("\n" + "\n".join(lines if len(lines) <= _TEXT_LINES else ["…", *lines[1:]]))
    for approval in info.approvals:
        from runjournal.cli.asking import describe, how_to_answer

        say(literal("\n".join(["", *describe(approval), how_to_answer(approval, run, store)])))


async def diff(run_id: RunId, /, *, owner: Owner = "", store: StoreUrl = None) -> None:
    """Print what an ended run changed in its git workspace, as a patch for `git apply`."""
    async with brief_host(store) as host:
        run = await host.get(run_id, owner=owner)
        info, patch = await run.refresh(), await run.diff()
    if not info.ended_at:
        raise RunActive(run_id)
    if patch is None:
        raise RunJournalError(f"run {run_id!r} has no patch: {info.diff_error or 'none was taken'}")
    write(1, plain(patch.decode(errors="replace")).encode() if os.isatty(1) else patch)


async def verify(run_id: RunId, /, *, owner: Owner = "", store: StoreUrl = None) -> None:
    """Replay the journal of a live run, or a kept one, and check the stored events against it."""
    async with brief_host(store) as host:
        counts = await (await host.get(run_id, owner=owner)).verify()
    pending = f"; {counts.pending} more are not stored" if counts.pending else ""
    say(f"ok: {counts.matched} events match the journal, and hosts made the other {counts.by_host}{pending}")
