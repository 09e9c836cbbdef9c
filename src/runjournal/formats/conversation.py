"""What all two-way protocols share: messages, approvals, host tools, and when the inbox closes.

A conversation is a translator that also takes inbox entries, and gives lines for the agent's stdin.
It is as pure as any other: the same entries at the same places in a journal give the same of both.
"""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from runjournal import events as ev
from runjournal.formats.sealing import quote, seal, unseal
from runjournal.formats.translator import JsonTranslator, S, Verdict
from runjournal.limits import APPROVAL_BYTES, OPEN_ITEMS, show_bytes
from runjournal.talk import (
    Answer,
    Approval,
    Asked,
    Brief,
    Call,
    Halt,
    Input,
    Option,
    Question,
    Returned,
    Said,
    Talk,
)

# In `lines`, it ends the agent's stdin.
END = ""

DENIED = "The user denied this."


class AgentOption(Struct):
    label: str
    description: str | None = None


class AgentQuestion(Struct, rename="camel"):
    """A question as Claude Code, Codex and Grok Build all put it."""

    question: str
    id: str = ""
    options: list[AgentOption] | None = None
    multi_select: bool | None = None


class _Head(Struct, omit_defaults=True):
    type: str | None = None
    method: str | None = None
    id: int | str | None = None
    request_id: str | None = None


class Conversation(JsonTranslator[S]):
    def __init__(
        self, run_id: str, secrets: Iterable[str] = (), saved: bytes = b"{}", brief: Brief | None = None
    ) -> None:
        super().__init__(run_id, secrets, saved)
        assert brief
        self.brief = brief
        self.talk = self.state.talk = self.state.talk or Talk()
        # For the agent, sealed. The host takes them, and commits them before it delivers them.
        self.lines: list[str] = []

    @abstractmethod
    def open(self) -> None:
        """Send the protocol's first lines."""

    @property
    @abstractmethod
    def listening(self) -> bool:
        """Whether the agent can take a message now."""

    @property
    @abstractmethod
    def busy(self) -> bool:
        """Whether the agent is opening, or has work that it has not finished."""

    @abstractmethod
    def say(self, entry: int, text: str) -> None:
        """Send the prompt or a message. `text` is a reference, which the host expands."""

    @abstractmethod
    def reply(self, handle: Any, answer: Answer) -> bool:
        """Send an answer. True if that carried its text, which otherwise follows as a message."""

    @abstractmethod
    def interrupt(self, unanswered: list[Any]) -> None:
        """Ask the agent to end its turn. `unanswered` has the handles of the approvals that were open."""

    def give_result(self, handle: Any, text: str, *, failed: bool) -> None:
        """Send a host tool's result. Only for a protocol that uses `call`."""
        raise NotImplementedError

    @property
    def final_verdict(self) -> Verdict | None:
        return self.state.verdict if self.talk.closed or not self.busy else None

    def receive(self, entry: int, given: Input) -> None:
        """Take the next entry of the inbox."""
        talk = self.talk
        match given:
            case Said():
                if entry:
                    self._show(unseal(given.text))
                else:
                    talk.opened = True
                    self.open()
                talk.held.append(entry)
            case Answer() if asked := talk.asked.pop(given.approval_id, None):
                self._resolved(given.approval_id, "approved" if given.approved else "denied", unseal(given))
                if not self.reply(asked.handle, given) and given.text:
                    talk.held.append(entry)
            case Returned() if call := talk.called.pop(given.call_id, None):
                self.give_result(call.handle, quote(entry), failed=given.failed)
            case Halt() if not talk.halted:
                talk.halted, unanswered = True, [asked.handle for asked in talk.asked.values()]
                self.withdraw_all()
                self.interrupt(unanswered)
        self._pass_on()

    def unreadable(self, line: str) -> None:
        # A request that is nested too deeply to read still needs its refusal.
        with suppress(ValueError, RecursionError):
            head = msgspec.to_builtins(msgspec.json.decode(line, type=_Head))
            self.misshapen(self.stream.masker.value(head))

    def end(self, why: str) -> None:
        self.withdraw_all()
        super().end(why)

    def save_ended(self) -> bytes:
        # It tells a settled approval from an unknown one.
        return msgspec.json.encode({"talk": Talk(approvals=self.talk.approvals)})

    def send(self, message: object) -> None:
        if not self.talk.closed:
            self.lines.append(msgspec.json.encode(message).decode())

    def keep(self, value: Any) -> Any:
        """The agent's own data, made fit for a handle, and so to be sent back as it came."""
        return seal(value, self.stream.masker.secrets)

    def shown(self, arguments: Any) -> Any:
        """A tool's input, made fit for the state and for a person."""
        arguments = self.stream.masker.value(arguments)
        if len(encoded := msgspec.json.encode(arguments)) <= APPROVAL_BYTES:
            return arguments
        start = encoded[: APPROVAL_BYTES // 16].decode(errors="ignore")
        return f"{start}\n[cut: an approval shows at most {show_bytes(APPROVAL_BYTES)}]"

    def proceed(self) -> None:
        """Call when `listening` or `busy` may have changed. With nothing left to do, the inbox closes."""
        self._pass_on()
        # A halted agent is killed with its stdin open, while its children can still be traced.
        if not self.busy and not self.talk.halted:
            self._close()

    def fail(self, reason: str, *, login: bool = False, session_lost: bool = False) -> None:
        """The conversation cannot go on."""
        if login:
            reason = f"Not logged in ({reason.strip().rstrip('.')}). {self.brief.login_hint}".strip()
        elif session_lost:
            self.state.session_lost = True
            reason = f"{reason.strip().rstrip('.')}. The thread's next run starts a new conversation."
        self.state.verdict = Verdict(error=self.reason(reason))
        self._close()

    def ask(
        self,
        handle: Any,
        tool: str,
        arguments: Any,
        call_key: str | None,
        reason: str | None = None,
        questions: Sequence[AgentQuestion] = (),
    ) -> None:
        """Open an approval, unless the run's permissions settle it."""
        talk, stream, permissions = self.talk, self.stream, self.brief.permissions
        call_id = stream.call_id(call_key) if call_key else None
        if permissions == "allow" and not questions and not talk.halted:
            self.reply(handle, Answer("", True))
            return
        if permissions == "deny" or talk.halted or talk.closed or len(talk.asked) >= OPEN_ITEMS:
            refusal = "Nobody can approve or answer this in this run."
            stream.custom("permission.denied", toolCallId=call_id, tool=tool, text=refusal)
            self.reply(handle, Answer("", False, refusal))
            return
        arguments, mask = self.shown(arguments), self.reason
        shown = [
            Question(
                mask(asked.question),
                [
                    Option(mask(o.label), mask(o.description or ""))
                    for o in (asked.options or [])[:OPEN_ITEMS]
                ],
                bool(asked.multi_select),
            )
            for asked in questions[:OPEN_ITEMS]
        ]
        talk.approvals += 1
        approval = Approval(
            id=str(talk.approvals),
            tool=stream.name(tool),
            input=arguments,
            tool_call_id=call_id,
            reason=mask(reason) if reason else None,
            questions=shown,
        )
        talk.asked[approval.id] = Asked(approval, handle)
        stream.events.append(ev.Custom("approval.requested", approval_value(approval)))

    def withdraw(self, request_id: object) -> None:
        """The agent no longer waits for what it asked under this id, the first item of a handle."""
        for approval_id in [key for key, asked in self.talk.asked.items() if asked.handle[0] == request_id]:
            del self.talk.asked[approval_id]
            self._resolved(approval_id, "cancelled")
        self.talk.called = {key: c for key, c in self.talk.called.items() if c.handle[0] != request_id}

    def withdraw_all(self) -> None:
        for approval_id in self.talk.asked:
            self._resolved(approval_id, "cancelled")
        self.talk.asked, self.talk.called = {}, {}

    def call(self, handle: Any, tool: str, arguments: Any) -> None:
        """Have the host run one of its tools."""
        talk = self.talk
        if all(spec.name != tool for spec in self.brief.tools):
            self.give_result(handle, "There is no such tool.", failed=True)
        elif len(talk.called) >= OPEN_ITEMS or len(msgspec.json.encode(arguments)) > APPROVAL_BYTES:
            limit = f"{OPEN_ITEMS} calls at once, with {show_bytes(APPROVAL_BYTES)} of arguments each"
            self.give_result(handle, f"Not run. The limit is {limit}.", failed=True)
        elif not talk.halted:
            call = Call(tool, self.keep(arguments), handle)
            talk.calls += 1
            talk.called[str(talk.calls)] = call

    def _pass_on(self) -> None:
        talk = self.talk
        while talk.held and self.listening and not talk.halted and not talk.closed:
            entry, self.state.verdict = talk.held.pop(0), None
            self.say(entry, quote(entry))

    def _close(self) -> None:
        if not self.talk.closed:
            self.withdraw_all()
            self.talk.closed = True
            self.lines.append(END)

    def _show(self, text: str) -> None:
        message = self.stream.open_text("user", role="user")
        self.stream.write(message, text)
        self.stream.close(message)

    def _resolved(self, approval_id: str, outcome: str, answer: Answer | None = None) -> None:
        told = {"reason": answer.text, "answers": answer.answers} if answer else {}
        told = {name: self.stream.masker.value(value) for name, value in told.items() if value}
        value = {"approvalId": approval_id, "outcome": outcome, **told}
        self.stream.events.append(ev.Custom("approval.resolved", value))


def approval_value(approval: Approval) -> dict[str, Any]:
    """An approval as events show it."""
    value = {"approvalId": approval.id, "toolCallId": approval.tool_call_id, "tool": approval.tool}
    more = {"reason": approval.reason, "questions": msgspec.to_builtins(approval.questions)}
    return {**value, "input": approval.input, **{name: given for name, given in more.items() if given}}
