"""Folds a run's events into whole messages."""

from collections.abc import Iterable

from msgspec import Struct

from runjournal import events as ev
from runjournal.limits import MESSAGE_CHARS

# An abandoned message is always among the latest, so the answer is too.
_ANSWER_CANDIDATES = 16


class _Text:
    """Keeps the end of a text that may have any length."""

    __slots__ = ("_blocks", "_cut", "_deltas", "_kept")

    def __init__(self) -> None:
        self._blocks: list[str] = []
        self._deltas: list[str] = []
        self._kept = self._cut = 0

    def add(self, delta: str) -> None:
        self._deltas.append(delta)
        if len(self._deltas) >= 1024 or len(delta) >= 4096:
            self._pack()

    def _pack(self) -> None:
        self._blocks.append("".join(self._deltas))
        self._deltas.clear()
        self._kept += len(self._blocks[-1])
        while self._kept - len(self._blocks[0]) >= MESSAGE_CHARS:
            dropped = len(self._blocks.pop(0))
            self._kept -= dropped
            self._cut += dropped

    def __str__(self) -> str:
        self._pack()
        text = "".join(self._blocks)[-MESSAGE_CHARS:]
        cut = self._cut + self._kept - len(text)
        return f"[the first {cut} characters are cut]\n{text}" if cut else text


def _abandoned(event: ev.Custom) -> str | None:
    field = {"message.abandoned": "messageId", "tool.abandoned": "toolCallId"}.get(event.name)
    target = event.value.get(field) if field and isinstance(event.value, dict) else None
    return target if isinstance(target, str) else None


def _is_answer(message: ev.Message) -> bool:
    return message.role == "assistant" and message.subagent_run_id is None and not message.tool_calls


class _Entry(Struct, gc=False):
    """A long run has so many that the collector's walks over them would outgrow the work."""

    message: ev.Message
    # Only while more may come.
    text: _Text | None
    abandoned: bool = False
    result: "_Entry | None" = None

    def finish(self) -> ev.Message:
        if self.text and self.message.tool_calls:
            self.message.tool_calls[0].function.arguments = str(self.text)
        elif self.text:
            self.message.content = str(self.text)
        return self.message

    def close(self) -> None:
        self.finish()
        self.text = None


class Transcript:
    """Text, reasoning and tool calls with their results, in order, without what was abandoned."""

    def __init__(self, *, answer_only: bool = False) -> None:
        self._answer_only = answer_only
        self._entries: list[_Entry] = []
        # The latest with each id, since a model may use a call's id again.
        self._latest: dict[str, _Entry] = {}

    def add(self, events: Iterable[ev.Event]) -> None:
        latest = self._latest
        for event in events:
            match event:
                case ev.TextMessageContent() | ev.ReasoningMessageContent():
                    if (entry := latest.get(event.message_id)) and entry.text:
                        entry.text.add(event.delta)
                case ev.TextMessageEnd() | ev.ReasoningMessageEnd() if entry := latest.get(event.message_id):
                    entry.close()
                case ev.TextMessageStart():
                    self._begin(
                        ev.Message(event.message_id, event.role or "assistant", ""), event.subagent_run_id
                    )
                case ev.ReasoningMessageStart():
                    self._begin(ev.Message(event.message_id, "reasoning", ""), event.subagent_run_id)
                case ev.ToolCallStart():
                    function = ev.FunctionCall(event.tool_call_name, "")
                    call = ev.ToolCall(event.tool_call_id, "function", function)
                    self._begin(ev.Message(call.id, "assistant", tool_calls=[call]), event.subagent_run_id)
                case ev.ToolCallArgs() if (entry := latest.get(event.tool_call_id)) and entry.text:
                    entry.text.add(event.delta)
                case ev.ToolCallEnd() if entry := latest.get(event.tool_call_id):
                    entry.close()
                case ev.ToolCallResult():
                    self._add_result(event)
                case ev.SubagentStarted():
                    about = {"name": event.name, "description": event.description, "status": "running"}
                    about["parentToolCallId"] = event.parent_tool_call_id
                    message = ev.Message(event.subagent_run_id, "activity", about, activity_type="subagent")
                    self._begin(message, event.parent_subagent_run_id)
                case ev.SubagentFinished() | ev.SubagentError() if entry := latest.get(event.subagent_run_id):
                    if isinstance(entry.message.content, dict):
                        failed = isinstance(event, ev.SubagentError)
                        entry.message.content["status"] = "error" if failed else "finished"
                case ev.Custom() if entry := latest.get(_abandoned(event) or ""):
                    entry.abandoned = True
                    if entry.result:
                        entry.result.abandoned = True

    def messages(self) -> list[ev.Message]:
        return [entry.finish() for entry in self._entries if not entry.abandoned]

    def _add_result(self, event: ev.ToolCallResult) -> None:
        message = ev.Message(event.message_id, "tool", event.content, tool_call_id=event.tool_call_id)
        if event.failed:
            message.error = event.content if isinstance(event.content, str) else "failed"
        self._begin(message, event.subagent_run_id)
        if call := self._latest.get(event.tool_call_id):
            call.result = self._latest.get(message.id)

    def _begin(self, message: ev.Message, owner: str | None) -> None:
        message.subagent_run_id = owner
        if self._answer_only:
            if not _is_answer(message):
                return
            if len(self._entries) == _ANSWER_CANDIDATES:
                self._latest.pop(self._entries.pop(0).message.id, None)
        self._entries.append(_Entry(message, None if message.role in ("tool", "activity") else _Text()))
        self._latest[message.id] = self._entries[-1]


def last_answer(messages: list[ev.Message]) -> str | None:
    """The last thing that the agent itself, and not a sub-agent, said."""
    return next((str(message.content) for message in reversed(messages) if _is_answer(message)), None)
