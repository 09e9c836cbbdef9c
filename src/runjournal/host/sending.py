"""Checks messages and answers, and stores them in a run's inbox. Any host can, whichever drives the run."""

import asyncio
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from runjournal import limits
from runjournal.errors import (
    ApprovalSettled,
    InvalidRequest,
    NotListening,
    SandboxError,
    SandboxUnreachable,
    TooLarge,
    UnknownApproval,
)
from runjournal.formats.sealing import may_hold, seal
from runjournal.host.checkpoint import Checkpoint, paths_of, talk_of
from runjournal.host.settings import prompt_bytes
from runjournal.journal.wrapper import read_secrets
from runjournal.records import RunRecord
from runjournal.stores import Store
from runjournal.talk import Answer, Approval, Returned, Said, decode_input

if TYPE_CHECKING:
    from runjournal.host.scheduler import Scheduler

# An answer to an approval that a rule is still weighing waits this long, so that a quick rule comes first.
_RULE_WAIT_S = 2.0


def entry_name(given: Answer | Returned) -> str:
    """The store takes one entry of each name, which is how the first answer wins."""
    return f"answer {given.approval_id}" if isinstance(given, Answer) else f"result {given.call_id}"


def checked_answer(approval: Approval, approved: bool, reason: str, answers: Sequence[str]) -> Answer:
    answers = [answers] if isinstance(answers, str) else list(answers)
    if not all(isinstance(text, str) for text in (reason, *answers)):
        raise InvalidRequest("a reason and each answer are strings")
    if len(prompt_bytes(reason + "".join(answers), "an answer")) > limits.ANSWER_BYTES:
        raise TooLarge(f"a reason or the answers have at most {limits.show_bytes(limits.ANSWER_BYTES)}")
    wanted = len(approval.questions) if approved else 0
    if answers and not wanted:
        raise InvalidRequest(f"approval {approval.id} takes no answers; they are for approving questions")
    if len(answers) != wanted or not all(answer.strip() for answer in answers):
        asked = "; ".join(question.text for question in approval.questions)
        raise InvalidRequest(
            f"approval {approval.id} needs one answer to each of its questions: {asked:.500}"
        )
    return Answer(approval.id, approved, "" if approved else reason.strip(), answers)


async def open_approvals(store: Store, record: RunRecord) -> list[Approval]:
    """Those that wait for a person."""
    if record.status != "waiting":
        return []
    checkpoint = Checkpoint.of(record)
    unread = [
        decode_input(number, entry.data)
        for number in range(checkpoint.taken, record.inbox)
        if (entry := await store.inbox(record.key, number))
    ]
    answered = {given.approval_id for given in unread if isinstance(given, Answer)}
    waiting = checkpoint.waiting_for(record.spec, talk_of(checkpoint))
    return [approval for approval in waiting if approval.id not in answered]


async def answer(
    scheduler: "Scheduler",
    record: RunRecord,
    named: Approval | str | None,
    approved: bool,
    reason: str,
    answers: Sequence[str],
) -> Approval:
    store, deadline = scheduler.context.store, time.monotonic() + _RULE_WAIT_S
    if named is None:
        named = _the_only_one(record, await open_approvals(store, record))
    approval_id = named.id if isinstance(named, Approval) else str(named)
    while True:
        checkpoint = Checkpoint.of(record)
        talk = talk_of(checkpoint)
        if not (asked := talk.asked.get(approval_id)) or record.status == "cancelling":
            known = re.fullmatch("[1-9][0-9]{0,8}", approval_id) and int(approval_id) <= talk.approvals
            raise (ApprovalSettled if known else UnknownApproval)(record.id, approval_id)
        if asked.approval in checkpoint.waiting_for(record.spec, talk) or time.monotonic() > deadline:
            break
        await asyncio.sleep(0.02)
        record = await store.load(record.key) or record
    # An agent may fill in an empty input later.
    if (
        isinstance(named, Approval)
        and replace(named, input=named.input or asked.approval.input) != asked.approval
    ):
        raise InvalidRequest(f"that approval is another run's, not one of run {record.id!r}")
    given = checked_answer(asked.approval, approved, reason, answers)
    if await _append(scheduler, record, given, entry_name(given)) != "stored":
        raise ApprovalSettled(record.id, approval_id)
    return asked.approval


async def send(scheduler: "Scheduler", record: RunRecord, text: str, message_id: str | None) -> None:
    if not isinstance(text, str) or not text.strip():
        raise InvalidRequest("a message is a string that is not empty")
    prompt_bytes(text, "a message")
    if record.spec.brief is None:
        raise NotListening(record.id, "is a command, which takes no messages")
    if record.status == "cancelling":
        raise NotListening(record.id, "is being cancelled")
    checkpoint = Checkpoint.of(record)
    if record.inbox - checkpoint.taken + len(talk_of(checkpoint).held) >= limits.OPEN_ITEMS:
        raise NotListening(record.id, f"has {limits.OPEN_ITEMS} messages that its agent has not taken yet")
    if await _append(scheduler, record, Said(text), message_id and f"message {message_id}") == "closed":
        raise NotListening(record.id, f"has ended; start a new run in its thread {record.thread_id!r}")


def _the_only_one(record: RunRecord, approvals: list[Approval]) -> str:
    if len(approvals) > 1:
        listed = ", ".join(f"{approval.id} ({approval.tool})" for approval in approvals)
        raise InvalidRequest(f"run {record.id!r} waits for several approvals; name one of {listed}")
    if not approvals:
        raise UnknownApproval(record.id, None)
    return approvals[0].id


async def _append(scheduler: "Scheduler", record: RunRecord, given: Said | Answer, name: str | None) -> str:
    spec, secrets = record.spec, await _secrets(scheduler, record)
    text = "".join([given.text, *getattr(given, "answers", ())])
    if (
        secrets is None
        and spec.brief
        and await asyncio.to_thread(may_hold, text, spec.traces, spec.brief.seed)
    ):
        raise SandboxUnreachable(
            f"the text may hold a secret of run {record.id!r}, which this host cannot look up now;"
            " try again once the run has started, or through another host"
        )
    sealed = seal(given, secrets or [])
    outcome = await scheduler.context.store.append(record.key, msgspec.json.encode(sealed), name)
    if outcome == "stored":
        await scheduler.refresh([record.key])
        await scheduler.catch_up(record.key)
    return outcome


async def _secrets(scheduler: "Scheduler", record: RunRecord) -> list[str] | None:
    if not record.spec.secrets:
        return []
    if (driver := scheduler.drivers.get(record.key)) and driver.private:
        return list(driver.private.secrets.values())
    sandbox, ticket = scheduler.reach.find(record), Checkpoint.of(record).ticket
    if sandbox and ticket is not None:
        with suppress(SandboxError):
            shell = await sandbox.connect(record.spec.place)
            return await read_secrets(shell, paths_of(record), ticket)
    return None
