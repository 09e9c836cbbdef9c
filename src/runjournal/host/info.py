"""What callers are told of a run."""

from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec import Struct

from runjournal.records import Failure, Outcome, RunRecord, Status, Usage
from runjournal.talk import Approval


class RunInfo(Struct, frozen=True, kw_only=True):
    """A run as its record describes it."""

    id: str
    thread_id: str
    owner: str
    status: Status
    agent: str
    format: str
    # The start of the prompt, or of the command.
    title: str
    sandbox: str
    workspace: str
    # Where that is, such as the name of a container. It holds no credential.
    sandbox_id: str | None
    created_at: datetime
    ended_at: datetime | None
    # How many times it has been claimed.
    epoch: int
    events: int
    exit_code: int | None
    error: Failure | None
    usage: Usage | None
    # Structured output, where the agent was asked for it.
    output: Any
    finish_reason: str | None
    diff_error: str | None
    # For `rm`, because the workspace never became ready, or by somebody else.
    sandbox_removed: bool
    cleanup_owed: bool
    cleanup_error: str | None
    pruned: bool
    # The Durable Streams stream that its events are copied to.
    mirror_url: str | None


class Report(RunInfo, frozen=True, kw_only=True):
    # The last assistant message.
    text: str
    # What it is `waiting` for.
    approvals: list[Approval]


class Result(Report, frozen=True, kw_only=True):
    # A patch for `git apply`, empty if nothing changed. Where it is None, `diff_error` says why.
    diff: bytes | None


def info_of(record: RunRecord) -> RunInfo:
    outcome = record.outcome or Outcome(status=record.status)
    told = msgspec.structs.asdict(outcome)
    told["sandbox_removed"] |= told.pop("sandbox_gone")
    del told["prepared"], told["unsaved"]
    ended_at, exited_at = record.ended_at, told.pop("exited_at")
    if ended_at and exited_at and record.created_at - 1 < exited_at < ended_at - 2:
        ended_at = max(exited_at + 0.5, record.created_at)
    address = record.spec.place.address
    return RunInfo(
        id=record.id,
        thread_id=record.thread_id,
        owner=record.owner,
        agent=record.spec.agent,
        format=record.spec.format,
        title=record.spec.title,
        sandbox=record.spec.place.kind,
        workspace=record.spec.place.workdir,
        sandbox_id=address.get("container") or address.get("target") or address.get("name"),
        created_at=datetime.fromtimestamp(record.created_at, UTC),
        ended_at=datetime.fromtimestamp(ended_at, UTC) if ended_at else None,
        epoch=record.epoch,
        events=record.events,
        cleanup_owed=record.cleanup_owed,
        cleanup_error=record.cleanup_error,
        pruned=record.pruned,
        mirror_url=record.spec.mirror,
        **told,
    )
