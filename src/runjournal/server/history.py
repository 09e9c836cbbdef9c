"""A thread's transcript as the messages that TanStack's client shows, a page at a time from the newest."""

from collections import defaultdict
from datetime import datetime
from typing import Any, Literal

import msgspec
from msgspec import Struct

from runjournal.errors import InvalidRequest, UnknownRun
from runjournal.events import FAILED_TOOL, Message
from runjournal.formats.masking import Masker
from runjournal.host import Host, Run
from runjournal.limits import MIB
from runjournal.server.interrupts import interrupts_for
from runjournal.server.open_items import OpenItems, stored_events
from runjournal.transcript import Transcript

_RUNS_AT_ONCE = 50
# A page ends with the run that takes it past this.
_PAGE_BYTES = 16 * MIB


class UIMessage(Struct, rename="camel", omit_defaults=True):
    id: str
    role: Literal["user", "assistant", "system"]
    parts: list[dict[str, Any]]
    created_at: datetime | None = None
    metadata: dict[str, Any] | None = None


class ActiveRun(Struct, rename="camel"):
    run_id: str


class Page(Struct, omit_defaults=True):
    truncated: bool
    cursor: str | None = None


class Interrupts(Struct, rename="camel"):
    run_id: str
    pending: list[dict[str, Any]]


class History(Struct, rename="camel"):
    messages: list[UIMessage]
    active_run: ActiveRun | None
    page: Page
    interrupts: Interrupts | None


async def read_history(host: Host, owner: str, thread_id: str, limit: int, before: str | None) -> History:
    runs = await host.runs(owner=owner, thread_id=thread_id, limit=_RUNS_AT_ONCE)
    active = ActiveRun(runs[0].id) if runs and not runs[0].info.ended_at else None
    end, so_far, interrupts = None, None, None
    if before is not None:
        end, run = await _read_cursor(host, owner, thread_id, before)
        runs = [run]
        # The page before may have shown a waiting run, which has gone on since.
        so_far = await run.transcript()
    elif runs and runs[0].status == "waiting":
        so_far, interrupts = await _interrupted(runs[0])
    pages: list[list[UIMessage]] = []
    cursor, room = None, _PAGE_BYTES
    while runs:
        for run in runs:
            messages = (await _messages_of(run, so_far))[:end]
            start, end, so_far = max(0, len(messages) - limit), None, None
            pages.append(messages[start:])
            room -= len(msgspec.json.encode(pages[-1]))
            limit = limit - len(pages[-1]) if room > 0 else 0
            if start:
                cursor = f"{start}:{run.id}"
                break
        runs = (
            []
            if cursor
            else await host.runs(owner=owner, thread_id=thread_id, before=run, limit=_RUNS_AT_ONCE)
        )
    messages = [message for page in reversed(pages) for message in page]
    return History(messages, active, Page(bool(cursor), cursor), interrupts)


async def _interrupted(run: Run) -> tuple[list[Message], Interrupts | None]:
    """A client that is given interrupts does not join the run, so it needs the messages up to them."""
    if not (approvals := await run.approvals()):
        return await run.prompt(), None
    seq, transcript, items = run.info.events, Transcript(), OpenItems()
    async for events in stored_events(run, 0, seq):
        transcript.add(events)
        items.add(events)
    pending = interrupts_for(run, run.id, items, approvals)
    return [*await run.prompt(), *transcript.messages()], Interrupts(run.id, pending)


async def _read_cursor(host: Host, owner: str, thread_id: str, cursor: str) -> tuple[int, Run]:
    """A cursor is a run, and how many of its messages have not been given yet."""
    count, _, run_id = cursor.partition(":")
    try:
        run = await host.get(run_id, owner=owner)
        if run.thread_id == thread_id and (end := int(count)) > 0:
            return end, run
    except (UnknownRun, ValueError):
        pass
    raise InvalidRequest("before is not a cursor of this thread")


async def _messages_of(run: Run, so_far: list[Message] | None) -> list[UIMessage]:
    info = run.info
    # The client joins a live run and builds its answer from the events, so it must not have it twice.
    by_owner = defaultdict(list)
    for message in so_far or await (run.transcript() if info.ended_at else run.prompt()):
        by_owner[message.subagent_run_id].append(message)
    messages = _ui_messages(by_owner, None, 0)
    for shown in messages:
        shown.created_at = info.created_at
        shown.metadata = {"runjournal": {"runId": run.id, "status": info.status, "error": info.error}}
    return messages


def _ui_messages(by_owner: dict[str | None, list[Message]], owner: str | None, depth: int) -> list[UIMessage]:
    """As the client groups a live stream: each text begins a message, and what follows it joins that."""
    shown: list[UIMessage] = []
    calls: dict[str | None, tuple[dict[str, Any], UIMessage]] = {}
    has_text = False
    for message in by_owner.get(owner, []):
        is_text = message.role not in ("reasoning", "tool", "activity") and not message.tool_calls
        role: Any = "system" if message.role == "developer" else message.role if is_text else "assistant"
        if message.role == "tool" and message.tool_call_id in calls:
            call, holder = calls[message.tool_call_id]
            holder.parts.append(_result(message, call))
            continue
        if not shown or shown[-1].role != role or (is_text and has_text):
            shown.append(UIMessage(message.id, role, []))
            has_text = False
        parts = shown[-1].parts
        if is_text:
            shown[-1].id, has_text = message.id, True
            parts.append({"type": "text", "content": message.content})
        elif message.role == "reasoning":
            parts.append({"type": "thinking", "content": message.content})
        elif message.role == "tool":
            parts.append(_result(message, {}))
        elif message.tool_calls:
            (made,) = message.tool_calls
            name, arguments = made.function.name, made.function.arguments
            parts.append({"type": "tool-call", "id": made.id, "name": name, "arguments": arguments})
            parts[-1] |= {"state": "input-complete", "input": _parsed(arguments)}
            calls[made.id] = parts[-1], shown[-1]
        elif isinstance(message.content, dict):
            inner = _ui_messages(by_owner, message.id, depth + 1) if depth < 20 else []
            about = {name: value for name, value in message.content.items() if value is not None}
            parts.append({"type": "subagent", "subagent": {"id": message.id, **about, "messages": inner}})
    return shown


def _result(message: Message, call: dict[str, Any]) -> dict[str, Any]:
    content = (
        message.content if isinstance(message.content, str) else msgspec.json.encode(message.content).decode()
    )
    call |= {"state": "complete" if message.error is None else "error", "output": _parsed(content)}
    result = {
        "type": "tool-result",
        "toolCallId": message.tool_call_id,
        "content": content,
        "state": call["state"],
    }
    return result if message.error is None else {**result, "error": message.error, "metadata": FAILED_TOOL}


def _parsed(text: str) -> Any:
    try:
        # With no secrets, all that this does is to refuse deep nesting.
        return Masker().value(msgspec.json.decode(text))
    except (ValueError, RecursionError):
        return text
