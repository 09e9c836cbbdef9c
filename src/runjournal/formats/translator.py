"""What all formats share: the saved state, the agent's verdict, and reading JSON lines."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar, Generic, TypeVar

import msgspec
from msgspec import Struct

from runjournal import events as ev
from runjournal.formats.encoding import mend_surrogates
from runjournal.formats.masking import Masker
from runjournal.formats.setup import Setup
from runjournal.formats.stream import Stream, StreamState
from runjournal.limits import OUTPUT_BYTES, REASON_CHARS, show_bytes
from runjournal.records import Usage
from runjournal.talk import Brief, Talk


class Verdict(Struct, omit_defaults=True):
    """What the agent said of its own ending. The sentinel has the last word."""

    error: str | None = None
    output: Any = None
    # Set where the agent stopped short on purpose, which excuses its exit code.
    finish_reason: str | None = None
    outcome: ev.RunOutcome | None = None


class State(Struct, kw_only=True, omit_defaults=True):
    """A translator's whole memory. It is stored, so text from the agent enters it only masked."""

    stream: StreamState = msgspec.field(default_factory=StreamState)
    verdict: Verdict | None = None
    usage: Usage | None = None
    session: str | None = None
    # The agent no longer knows the conversation that it was asked to resume.
    session_lost: bool = False
    talk: Talk | None = None
    # Until the workspace is ready.
    setup: Setup | None = None


S = TypeVar("S", bound=State)


class Translator(ABC, Generic[S]):
    """A pure state machine: lines in, events out."""

    state_type: type[S]
    # A host leaves alone a run whose checkpoint has a version that it does not know.
    version: ClassVar[int] = 1

    def __init__(
        self, run_id: str, secrets: Iterable[str] = (), saved: bytes = b"{}", brief: Brief | None = None
    ) -> None:
        self.run_id = run_id
        self.state = msgspec.json.decode(saved, type=self.state_type)
        self.stream = Stream(run_id, self.state.stream, Masker(secrets))

    @abstractmethod
    def feed(self, lines: list[bytes]) -> None:
        """Translate whole lines, given without their LF."""

    def feed_last(self, line: bytes) -> None:
        """Translate the last line, where the agent did not end it."""
        self.feed([line])

    @property
    def owes_verdict(self) -> bool:
        """Whether a clean exit now would still be a failure."""
        return self.state.verdict is None

    @property
    def final_verdict(self) -> Verdict | None:
        """The verdict, once the agent has nothing left to do but exit."""
        return self.state.verdict

    @property
    def linger_s(self) -> float | None:
        """How long the agent may stay after its final verdict, where the usual time does not fit."""
        return None

    def end(self, why: str) -> None:
        """Close all that is open, since the run is over."""
        self.stream.close_all(why)

    def take(self) -> list[ev.Event]:
        events, self.stream.events = self.stream.events, []
        return events

    def save(self) -> bytes:
        return msgspec.json.encode(self.state)

    def save_ended(self) -> bytes:
        """What is worth keeping once the run has ended."""
        return b"{}"

    def announce_session(self, agent: str, session_id: str | None, **details: Any) -> None:
        if session_id and self.stream.name(session_id) != self.state.session:
            self.state.session = self.stream.name(session_id)
            self.stream.custom(f"{agent}.session-id", sessionId=self.state.session, **details)

    def reason(self, text: str) -> str:
        return self.stream.masker.text(text)[:REASON_CHARS]

    def success(self, output: Any, outcome: ev.RunOutcome | None = None) -> Verdict:
        """It goes into the run's record, so it is bounded."""
        verdict = self.stream.masker.value(Verdict(output=output, outcome=outcome))
        parts = filter(None, (verdict.output, verdict.outcome))
        if sum(len(msgspec.json.encode(part)) for part in parts) > OUTPUT_BYTES:
            return Verdict(error=f"the agent's result is larger than {show_bytes(OUTPUT_BYTES)}")
        return verdict


class UnknownShape(Exception):
    """Raised by `JsonTranslator.translate`, before any event, to pass a line on as RAW."""


_UNREADABLE = (ValueError, RecursionError, UnknownShape)


class JsonTranslator(Translator[S]):
    """A format of one JSON object to a line. No line can make it raise."""

    line_decoder: ClassVar["msgspec.json.Decoder[Any]"]

    @abstractmethod
    def translate(self, line: Any) -> None:
        """Translate what `line_decoder` made of a line."""

    @abstractmethod
    def misshapen(self, line: dict[str, Any]) -> None:
        """Take a verdict from a masked line that went out as RAW, so that a bad detail cannot hide one."""

    def unreadable(self, line: str) -> None:
        """A line that went out as plain output."""

    def feed(self, lines: list[bytes]) -> None:
        decode, translate = self.line_decoder.decode, self.translate
        for line in filter(None, lines):
            try:
                translate(decode(line))
            except _UNREADABLE:
                self._salvage(line)

    def _salvage(self, line: bytes) -> None:
        text = line.decode("utf-8-sig", "replace").removesuffix("\r")
        if not text.strip():
            return
        mended = mend_surrogates(text.encode()).decode()
        try:
            self.translate(self.line_decoder.decode(mended))
        except _UNREADABLE:
            try:
                value = self.stream.masker.value(msgspec.json.decode(mended, type=dict))
            except _UNREADABLE:
                self.stream.custom("agent.output", text=text)
                self.unreadable(mended)
            else:
                self.stream.events.append(ev.Raw(value))
                self.misshapen(value)
