"""Runs a host's own tools and rules for one run. What they give goes into the inbox, like any answer.

It lasts as long as its driver, so that a new attempt neither cuts a call nor repeats it.
"""

import asyncio
import time
from collections.abc import Awaitable, Coroutine
from typing import Any

import msgspec

from runjournal.errors import RunJournalError, StoreError
from runjournal.formats.sealing import seal, unseal
from runjournal.host.checkpoint import Checkpoint, talk_of
from runjournal.host.claim import Claim
from runjournal.host.context import Context
from runjournal.host.sending import checked_answer, entry_name
from runjournal.records import RunRecord
from runjournal.talk import Answer, Approval, Call, Caller, Input, Returned
from runjournal.tools import Rule, ToolError, invoke

# How long a call waits for a host that has its tool, as through a deploy.
TOOL_WAIT_S = 600.0
# After this long a person is asked too, while the rule goes on.
RULE_S = 60.0

_UNKNOWN = (
    "The host that was running this call went away, so its outcome is unknown:"
    " it may or may not have taken effect."
)


class NeedsOtherHost(RunJournalError):
    """The agent has called a tool that this host lacks."""


def needs_other_host(context: Context, record: RunRecord) -> bool:
    if not record.spec.brief or not record.spec.brief.tools or record.ended or record.status == "cancelling":
        return False
    checkpoint = Checkpoint.of(record)
    lacking = any(call.tool not in context.tools for call in talk_of(checkpoint).called.values())
    unread = checkpoint.taken < record.inbox
    return lacking and not unread and time.time() < (checkpoint.unserved_since or 0) + TOOL_WAIT_S


class Duties:
    """A `brief` driver begins nothing, since it would not stay for the end."""

    def __init__(self, context: Context, *, brief: bool) -> None:
        self._context = context
        self._brief = brief
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._begun_at: dict[str, float] = {}
        # How many entries the inbox is known to have. The bell rings when there is something to tend.
        self.entries = 0
        self.bell = asyncio.Event()

    @property
    def occupied(self) -> bool:
        return any(not task.done() for task in self._tasks.values())

    def notice(self, entries: int) -> None:
        if entries > self.entries:
            self.entries = entries
            self.bell.set()

    async def append(self, key: str, given: Input, name: str) -> None:
        await self._context.store.append(key, msgspec.json.encode(given), name)
        for head in await self._context.store.heads([key]):
            self.notice(head.inbox)

    async def tend(self, claim: Claim) -> None:
        assert claim.conversation
        talk, checkpoint = claim.conversation.talk, claim.checkpoint
        if not (talk.asked or talk.called or self._tasks or checkpoint.begun):
            return
        open_names = {f"rule {key}" for key in talk.asked} | {f"call {key}" for key in talk.called}
        for name in self._tasks.keys() - open_names:
            task = self._tasks[name]
            if task.done() or not task.cancel():
                del self._tasks[name], self._begun_at[name]
        checkpoint.begun = {key: epoch for key, epoch in checkpoint.begun.items() if key in talk.called}
        if not self._brief:
            await self._tend_rules(claim)
            await self._tend_calls(claim)

    async def close(self, grace_s: float = 0) -> None:
        calls = [task for name, task in self._tasks.items() if name.startswith("call")]
        try:
            if calls and grace_s:
                await asyncio.wait(calls, timeout=grace_s)
        finally:
            for task in self._tasks.values():
                task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    async def _tend_rules(self, claim: Claim) -> None:
        assert claim.conversation
        checkpoint, rule = claim.checkpoint, self._context.rule_for(claim.record)
        for key, asked in claim.conversation.talk.asked.items():
            task = self._tasks.get(f"rule {key}")
            if key in checkpoint.referred:
                continue
            if rule and task is None:
                self._begin(
                    f"rule {key}", claim, self._consult(rule, asked.approval, _caller(claim, "a", key))
                )
            elif (
                task is None
                or (task.done() and checkpoint.taken >= self.entries)
                or time.monotonic() - self._begun_at[f"rule {key}"] > RULE_S
            ):
                checkpoint.referred.append(key)
                await claim.commit()

    async def _tend_calls(self, claim: Claim) -> None:
        assert claim.conversation
        checkpoint, epoch, tools = claim.checkpoint, claim.record.epoch, self._context.tools
        calls = claim.conversation.talk.called
        if any(call.tool not in tools for call in calls.values()):
            if checkpoint.unserved_since is None:
                checkpoint.unserved_since = time.time()
                await claim.commit()
            if time.time() < checkpoint.unserved_since + TOOL_WAIT_S:
                lacking = min(call.tool for call in calls.values() if call.tool not in tools)
                raise NeedsOtherHost(f"run {claim.record.id!r} waits for a host that has the tool {lacking}")
        elif calls:
            checkpoint.unserved_since = None
        for key, call in calls.items():
            if f"call {key}" in self._tasks:
                continue
            tool = tools.get(call.tool)
            if checkpoint.begun.get(key, epoch) != epoch and not (tool and tool.idempotent):
                work = _given(Returned(key, _UNKNOWN, failed=True))
            elif tool is None:
                work = _given(Returned(key, "Not run. No host has this tool now.", failed=True))
            else:
                # Committed first, so that the next host knows that the call may have been made.
                checkpoint.begun[key] = epoch
                await claim.commit()
                if claim.record.status == "cancelling":
                    return
                secrets = claim.conversation.stream.masker.secrets
                work = self._call(key, unseal(call, secrets), _caller(claim, "c", key))
            self._begin(f"call {key}", claim, work)

    async def _consult(self, rule: Rule, approval: Approval, caller: Caller) -> Answer | None:
        try:
            match await invoke(rule, approval, caller):
                case None:
                    return None
                case bool(approved):
                    return checked_answer(approval, approved, "", [])
                case str(answer) if approval.questions:
                    return checked_answer(approval, True, "", [answer])
                case str(reason):
                    return checked_answer(approval, False, reason, [])
                case list(answers):
                    return checked_answer(approval, True, "", answers)
                case other:
                    raise TypeError(f"on_approval gives a bool, a str, a list or None; not {other!r:.80}")
        except Exception as error:
            self._context.report(error)
            return None

    async def _call(self, key: str, call: Call, caller: Caller) -> Returned:
        try:
            return Returned(key, await self._context.tools[call.tool].run(call.arguments, caller))
        except ToolError as error:
            return Returned(key, str(error).encode(errors="replace").decode(), failed=True)
        except Exception as error:
            self._context.report(error)
            return Returned(key, f"The tool failed with {type(error).__name__}.", failed=True)

    def _begin(self, name: str, claim: Claim, work: Coroutine[Any, Any, Answer | Returned | None]) -> None:
        secrets = claim.translator.stream.masker.secrets
        self._begun_at[name] = time.monotonic()
        self._tasks[name] = asyncio.create_task(self._store(claim.record.key, work, secrets))
        self._tasks[name].add_done_callback(lambda _: self.bell.set())
        # A task that is cancelled before its first step never awaits it.
        self._tasks[name].add_done_callback(lambda _: work.close())

    async def _store(self, key: str, work: Awaitable[Answer | Returned | None], secrets: list[str]) -> None:
        given = await work
        while given:
            try:
                return await self.append(key, seal(given, secrets), entry_name(given))
            except StoreError as error:
                self._context.report(error)
                await asyncio.sleep(1)


async def _given(result: Returned) -> Returned:
    return result


def _caller(claim: Claim, kind: str, number: str) -> Caller:
    record = claim.record
    call_id = f"{record.event_id_prefix}{kind}{number}"
    return Caller(run_id=record.id, thread_id=record.thread_id, owner=record.owner, call_id=call_id)
