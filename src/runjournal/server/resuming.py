"""Takes a chat client's answers to its interrupts, and begins the next leg of the run."""

import os
from contextlib import suppress
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from starlette.requests import HTTPConnection

from runjournal.errors import ApprovalSettled, InvalidRequest, UnknownRun
from runjournal.host import Run
from runjournal.host.sending import checked_answer
from runjournal.server.interrupts import InterruptId
from runjournal.server.legs import Leg, LegCursor
from runjournal.server.logs import note
from runjournal.server.open_items import OpenItems
from runjournal.server.service import Service
from runjournal.server.wire import UnknownInterrupt
from runjournal.talk import Answer, Approval


class Reply(Struct, forbid_unknown_fields=True):
    """`answers` imply a yes. Any other field is refused: a tool would run without its `editedArgs`."""

    approved: bool | None = None
    reason: str = ""
    answers: list[str] = []


class ResumeEntry(Struct, rename="camel"):
    interrupt_id: str
    status: Literal["resolved", "cancelled"]
    payload: Reply | bool | None = None

    def answer_to(self, approval: Approval) -> Answer:
        reply = self.payload if isinstance(self.payload, Reply) else Reply(self.payload)
        if self.status == "cancelled":
            return checked_answer(approval, False, reply.reason, ())
        if reply.approved is None and not reply.answers:
            wanted = "answers" if approval.questions else "approved"
            raise InvalidRequest(f"the payload for interrupt {self.interrupt_id!r} needs `{wanted}`")
        return checked_answer(approval, reply.approved is not False, reply.reason, reply.answers)


async def resume(
    service: Service,
    connection: HTTPConnection,
    owner: str,
    entries: list[ResumeEntry],
    leg_id: str | None,
    thread_id: str | None,
) -> LegCursor:
    """Nothing changes unless every entry is sound. A repeat answers nothing twice."""
    names = sorted({entry.interrupt_id for entry in entries})
    ids = [InterruptId.parse(entry.interrupt_id) for entry in entries]
    if len(names) < len(entries) or len({replace(each, approval_id="") for each in ids}) > 1:
        raise InvalidRequest("resume names each interrupt once, and all are from one RUN_FINISHED")
    leg = Leg(os.urandom(6).hex() if leg_id is None else leg_id, ids[0].seq, names)
    with service.starting(owner, leg.id, thread_id):
        run, items = await _interrupted_run(service, owner, ids[0], thread_id), OpenItems()
        note(connection.scope, run_id=run.id)
        await items.advance(run, leg.seq)
        if unknown := [each for each in ids if each.approval_id not in items.approvals]:
            raise UnknownInterrupt(str(unknown[0]))
        answers = [
            entry.answer_to(items.approvals[each.approval_id])
            for entry, each in zip(entries, ids, strict=True)
        ]
        await run.add_alias(leg.id, msgspec.json.encode(leg))
    for answer in answers:
        # The first answer wins, and the stream tells which that was.
        with suppress(ApprovalSettled):
            if answer.approved:
                await run.approve(answer.approval_id, answers=answer.answers)
            else:
                await run.deny(answer.approval_id, reason=answer.text)
    return LegCursor(run, leg, None, items)


async def _interrupted_run(service: Service, owner: str, named: InterruptId, thread_id: str | None) -> Run:
    with suppress(UnknownRun, InvalidRequest):
        run = await service.host.get(named.run_id, owner=owner)
        is_that_run = (run.id, run.event_id_prefix) == (named.run_id, named.event_id_prefix)
        if is_that_run and thread_id in (None, run.thread_id) and named.seq <= run.info.events:
            return run
    raise UnknownInterrupt(str(named))
