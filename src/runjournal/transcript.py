"""Folds a run's events into whole messages."""

from collections import deque
from collections.abc import Iterable

from runjournal import events as ev
from runjournal.limits import MESSAGE_CHARS

# An abandoned message is always among the latest, so the answer is too.
_ANSWER_CANDIDATES = 16


class _Text:
    """Keeps the end of a text that may have any length."""

    def __init__(self) -> None:
        self._blocks: deque[str] = deque()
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
            dropped = len(self._blocks.popleft())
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


class Transcript:
    """Text, reasoning and tool calls with their results, in order, without what was abandoned."""

    def __init__(self, *, answer_only: bool = False) -> None:
        self._answer_only = answer_only
        self._messages: list[ev.Message] = []
        self._texts: dict[str, _Text] = {}

    def add(self, events: Iterable[ev.Event]) -> None:
        texts = self._texts
        for event in events:
            match event:
                case ev.TextMessageContent() | ev.ReasoningMessageContent():
                    if text := texts.get(event.message_id):
                        text.add(event.delta)
                case ev.TextMessageStart():
                    self._begin(ev.Message(event.message_id, event.role or "assistant", ""), event)
                case ev.ReasoningMessageStart():
                    self._begin(ev.Message(event.message_id, "reasoning", ""), event)
                case ev.ToolCallStart():
                    call = ev.ToolCall(
                        event.tool_call_id, "function", ev.FunctionCall(event.tool_call_name, "")
                    )
                    self._begin(ev.Message(call.id, "assistant", tool_calls=[call]), event)
                case ev.ToolCallArgs() if event.tool_call_id in texts:
                    texts[event.tool_call_id].add(event.delta)
                case ev.ToolCallResult():
                    result = ev.Message(
                        event.message_id, "tool", event.content, tool_call_id=event.tool_call_id
                    )
                    if event.failed:
                        result.error = event.content if isinstance(event.content, str) else "failed"
                    self._begin(result, event)
                case ev.Custom() if target := _abandoned(event):
                    self._messages = [m for m in self._messages if target not in (m.id, m.tool_call_id)]
                    texts.pop(target, None)

    def _begin(self, message: ev.Message, event: ev.OwnedEvent) -> None:
        message.subagent_run_id = event.subagent_run_id
        if self._answer_only:
            if not _is_answer(message):
                return
            if len(self._messages) == _ANSWER_CANDIDATES:
                self._texts.pop(self._messages.pop(0).id, None)
        self._messages.append(message)
        if message.role != "tool":
            self._texts[message.id] = _Text()

    def messages(self) -> list[ev.Message]:
        for message in self._messages:
            if message.tool_calls:
                message.tool_calls[0].function.arguments = str(self._texts[message.id])
            elif message.role != "tool":
                message.content = str(self._texts[message.id])
        return self._messages


def last_answer(messages: list[ev.Message]) -> str | None:
    """The last thing that the agent itself, and not a sub-agent, said."""
    return next((str(message.content) for message in reversed(messages) if _is_answer(message)), None)
