"""Approvals and questions as AG-UI interrupts, in the form that TanStack's client can answer too."""

import re
from collections.abc import Iterable
from hashlib import sha256
from typing import Any

import msgspec
from msgspec import Struct

from runjournal.formats.conversation import approval_value
from runjournal.host import Run
from runjournal.limits import EVENT_BYTES
from runjournal.server.open_items import Chunk, OpenItems
from runjournal.server.wire import UnknownInterrupt
from runjournal.talk import Approval

_ID = re.compile(r"(\w+-)([1-9][0-9]{0,17})\.([0-9]{1,9})\.(.+)", re.DOTALL)
_DECISION = {"approved": {"type": "boolean"}, "reason": {"type": "string"}}


class InterruptId(Struct, frozen=True):
    """All that any server needs for a resume. The prefix tells the run from a later one with its id."""

    event_id_prefix: str
    # How many events came before the interrupt.
    seq: int
    approval_id: str
    run_id: str

    def __str__(self) -> str:
        return f"{self.event_id_prefix}{self.seq}.{self.approval_id}.{self.run_id}"

    @staticmethod
    def parse(text: str) -> "InterruptId":
        if not (found := _ID.fullmatch(text)):
            raise UnknownInterrupt(text)
        return InterruptId(found[1], int(found[2]), found[3], found[4])


def interrupts_for(run: Run, leg_id: str, items: OpenItems, approvals: Iterable[Approval]) -> list[Chunk]:
    """As many as fit in one event. The resume is interrupted again for the rest."""
    interrupts: list[Chunk] = []
    room = EVENT_BYTES // 2
    for approval in approvals:
        name = str(InterruptId(run.event_id_prefix, items.seq, approval.id, run.id))
        interrupt = _interrupt(name, leg_id, approval)
        if subagent := items.callers.get(approval.tool_call_id):
            interrupt["subagentRunId"] = subagent
        if (room := room - len(msgspec.json.encode(interrupt))) < 0 and interrupts:
            break
        interrupts.append(interrupt)
    return interrupts


def _interrupt(name: str, leg_id: str, approval: Approval) -> Chunk:
    schema, call_id = _response_schema(len(approval.questions)), approval.tool_call_id
    # TanStack's client offers no way to answer an interrupt that lacks this.
    binding = {"v": 1, "kind": "generic", "interruptId": name, "interruptedRunId": leg_id, "generation": 0}
    binding["responseSchemaHash"] = _hash(schema)
    metadata: Chunk = {"runjournal": approval_value(approval), "tanstack:interruptBinding": binding}
    if call_id and not approval.questions:
        metadata |= {"kind": "approval", "toolName": approval.tool, "input": approval.input}
        binding |= {"kind": "tool-approval", "toolName": approval.tool, "toolCallId": call_id}
        # These hashes stand for a tool that the page does not define, and a plain yes or no.
        binding["inputSchemaHash"] = f"sha256:{sha256(b'undefined').hexdigest()}"
        binding["approvalSchemaHash"] = _hash({"approve": None, "reject": None})
        binding["originalArgs"] = approval.input
    asked = "\n".join(question.text for question in approval.questions)
    return {
        "id": name,
        "reason": "input_required" if approval.questions else "tool_call" if call_id else "confirmation",
        "message": asked or approval.reason or f"Allow {approval.tool}?",
        **({"toolCallId": call_id} if call_id else {}),
        "responseSchema": schema,
        "metadata": metadata,
    }


def _response_schema(questions: int) -> dict[str, Any]:
    answers = {"type": "array", "items": {"type": "string"}, "minItems": questions, "maxItems": questions}
    return {
        "type": "object",
        "properties": {"answers": answers} if questions else _DECISION,
        "required": ["answers" if questions else "approved"],
    }


def _hash(value: object) -> str:
    return f"sha256:{sha256(msgspec.json.encode(value, order='sorted')).hexdigest()}"
