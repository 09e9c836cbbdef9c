"""What is open at one point of a run's log.

An AG-UI run cannot finish with anything open, so an interrupt closes it all and the resume opens it again.
It is read from the log, since by the time of a resume the run's checkpoint may have moved on.
"""

from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from runjournal import events as ev
from runjournal.formats.encoding import decode_batch
from runjournal.host import Run
from runjournal.server.streams import id_before
from runjournal.talk import Approval

Chunk = dict[str, Any]

# By the type that opens an item: the type that closes it, and the field that names it.
_ITEMS = {
    "TEXT_MESSAGE_START": ("TEXT_MESSAGE_END", "messageId"),
    "REASONING_START": ("REASONING_END", "messageId"),
    "REASONING_MESSAGE_START": ("REASONING_MESSAGE_END", "messageId"),
    "TOOL_CALL_START": ("TOOL_CALL_END", "toolCallId"),
    "STEP_STARTED": ("STEP_FINISHED", "stepName"),
}
_ENDS = dict(_ITEMS.values())
_DELTAS = ("TEXT_MESSAGE_CONTENT", "REASONING_MESSAGE_CONTENT")


async def stored_events(run: Run, start: int, end: int) -> AsyncIterator[list[ev.Event]]:
    """Those with a seq from `start` up to `end`, which the run has reached."""
    if start < end:
        async with aclosing(run.batches(id_before(run, start))) as batches:
            async for batch in batches:
                yield decode_batch(batch)[: end - batch.first]
                if batch.end >= end:
                    return


class OpenItems:
    """As they stand after the first `seq` events."""

    def __init__(self) -> None:
        self.seq = 0
        self.approvals: dict[str, Approval] = {}
        # The sub-agent of each tool call that has no result.
        self.callers: dict[str | None, str | None] = {}
        # By sub-agent, the text message to which TanStack's client adds tool calls, as far as the log tells.
        self._holders: dict[str | None, str] = {}
        self._subagents: dict[str, ev.SubagentStarted] = {}
        # The events that would open each again, by the type that closes it, its name and its sub-agent.
        self._items: dict[tuple[str, str, str | None], list[Chunk]] = {}

    @property
    def streaming(self) -> bool:
        """Whether a message or a tool's arguments are unfinished."""
        return any(end != "STEP_FINISHED" for end, _, _ in self._items)

    @property
    def message_ids(self) -> set[str]:
        return {name for end, name, _ in self._items if _ENDS[end] == "messageId"}

    async def advance(self, run: Run, seq: int) -> None:
        async for events in stored_events(run, self.seq, seq):
            self.add(events)

    def add(self, events: list[ev.Event]) -> None:
        self.seq += len(events)
        for event in events:
            if event.type not in _DELTAS:
                self._note(event)

    def closings(self, interrupt_ids: Mapping[str, list[str]]) -> list[Chunk]:
        """`interrupt_ids` has those that each sub-agent raised."""
        ends: list[Chunk] = [
            {"type": end, _ENDS[end]: name, **({"subagentRunId": owner} if owner else {})}
            for end, name, owner in reversed(self._items)
        ]
        for name in reversed(self._subagents):
            outcome = {"type": "suspended", "interruptIds": interrupt_ids.get(name, [])}
            ends.append({"type": "SUBAGENT_FINISHED", "subagentRunId": name, "outcome": outcome})
        return ends

    def openings(self) -> list[Chunk]:
        # A sub-agent may outlive its parent, and clients refuse a parent that their run has not started.
        subagents = [
            started
            if started.parent_subagent_run_id in self._subagents
            else replace(started, parent_subagent_run_id=None)
            for started in self._subagents.values()
        ]
        items = [chunk for chunks in self._items.values() for chunk in chunks]
        return [*(started.to_dict() for started in subagents), *items]

    def _note(self, event: ev.Event) -> None:
        if event.type in _ITEMS:
            (end, field), chunk = _ITEMS[event.type], event.to_dict()
            self._items[end, chunk[field], chunk.get("subagentRunId")] = [chunk]
        elif event.type in _ENDS:
            chunk = event.to_dict()
            self._items.pop((event.type, chunk[_ENDS[event.type]], chunk.get("subagentRunId")), None)
        match event:
            case ev.TextMessageStart(role="assistant"):
                self._holders[event.subagent_run_id] = event.message_id
            case ev.ToolCallStart():
                self.callers[event.tool_call_id] = event.subagent_run_id
                # With no parent, that client would show a call that is opened again as a second one.
                if holder := self._holders.get(event.subagent_run_id):
                    chunk.setdefault("parentMessageId", holder)
            case ev.ToolCallArgs():
                # Clients begin the arguments anew when a call is opened again.
                key = "TOOL_CALL_END", event.tool_call_id, event.subagent_run_id
                self._items.get(key, []).append(event.to_dict())
            case ev.ToolCallResult():
                self.callers.pop(event.tool_call_id, None)
            case ev.SubagentStarted():
                self._subagents[event.subagent_run_id] = event
            case ev.SubagentFinished() | ev.SubagentError():
                self._subagents.pop(event.subagent_run_id, None)
            case ev.Custom(name="approval.requested", value={"approvalId": str(name), **told}):
                fields = {**told, "id": name, "tool_call_id": told.get("toolCallId")}
                # A plain command may print events of this name, in any shape.
                with suppress(msgspec.ValidationError):
                    self.approvals[name] = msgspec.convert(fields, Approval)
            case ev.Custom(name="approval.resolved", value={"approvalId": str(name)}):
                self.approvals.pop(name, None)
                self._holders.clear()
