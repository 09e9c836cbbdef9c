"""A program that prints its own AG-UI events, one to a line.

The host starts and ends the run, so the program's RUN_* events become its verdict. Message and
sub-agent ids are replaced, since a program may print the same ones in every run of a thread.
"""

from typing import Any, Literal

import msgspec

from runjournal import events as ev
from runjournal.formats.stream import Item, Kind
from runjournal.formats.translator import JsonTranslator, State, UnknownShape, Verdict
from runjournal.records import Usage

_REMEMBERED_MESSAGES = 64
_USAGE_ENTRIES = 64


class TextChunk(ev.OwnedEvent, tag="TEXT_MESSAGE_CHUNK"):
    message_id: str | None = None
    role: ev.Role | None = None
    name: str | None = None
    delta: str | None = None


class ReasoningChunk(ev.OwnedEvent, tag="REASONING_MESSAGE_CHUNK"):
    message_id: str | None = None
    delta: str | None = None


class ToolChunk(ev.OwnedEvent, tag="TOOL_CALL_CHUNK"):
    tool_call_id: str | None = None
    tool_call_name: str | None = None
    parent_message_id: str | None = None
    delta: str | None = None


Chunk = TextChunk | ReasoningChunk | ToolChunk
_CHUNK_KINDS: dict[type, Literal["text", "reasoning", "tool"]] = {
    TextChunk: "text",
    ReasoningChunk: "reasoning",
    ToolChunk: "tool",
}


class AgUiState(State):
    started: bool = False
    # The program's ids of its latest messages, with our id and the owner of each.
    messages: dict[str, tuple[str, str | None]] = msgspec.field(default_factory=dict)
    # What chunks have opened. It ends at the next event that does not continue it.
    chunked: tuple[Kind, str] | None = None


class AgUiTranslator(JsonTranslator[AgUiState]):
    state_type = AgUiState
    # JSON has one kind of number, and some libraries write a whole one as 1.7e12.
    line_decoder = msgspec.json.Decoder(ev.Event | Chunk, strict=False)

    @property
    def owes_verdict(self) -> bool:
        return self.state.started and self.state.verdict is None

    def misshapen(self, line: dict[str, Any]) -> None:
        if line.get("type") == "RUN_ERROR":
            self._verdict(ev.RunError(str(line.get("message") or msgspec.json.encode(line).decode())))
        elif line.get("type") == "RUN_FINISHED":
            self._verdict(ev.RunFinished(result=line.get("result")))

    def translate(self, line: ev.Event | Chunk) -> None:
        stream = self.stream
        extras = line.timestamp, line.raw_event, line.metadata
        if extras != (None, None, None):
            extras = line.timestamp, stream.masker.value(line.raw_event), stream.masker.value(line.metadata)
        elif type(line) is ev.TextMessageContent and not (
            line.subagent_run_id is not None or self.state.chunked
        ):
            # Nearly every line.
            return stream.write(self._text(line.message_id, None), line.delta)
        before = len(stream.events)
        owner = stream.owner(line.subagent_run_id) if isinstance(line, ev.OwnedEvent) else None
        if isinstance(line, Chunk):
            self._chunk(line, owner)
        else:
            if self.state.chunked and not isinstance(line, ev.Raw):
                self._end_chunks()
            self._event(line, owner)
        if extras != (None, None, None) and len(stream.events) > before:
            last = stream.events[-1]
            last.timestamp, last.raw_event, last.metadata = extras

    def _event(self, event: ev.Event, owner: str | None) -> None:
        stream = self.stream
        match event:
            case ev.TextMessageContent():
                stream.write(self._text(event.message_id, owner), event.delta)
            case ev.ReasoningMessageContent():
                stream.write(self._reasoning(event.message_id, owner), event.delta)
            case ev.ToolCallArgs():
                call = stream.find("tool", event.tool_call_id)
                if call is None or call.closed:
                    raise UnknownShape
                stream.write(call, event.delta)
            case ev.TextMessageStart():
                self._text(event.message_id, owner, event.role, event.name)
            case ev.ReasoningMessageStart():
                self._reasoning(event.message_id, owner)
            case ev.ReasoningStart():
                if not stream.find("span", event.message_id):
                    stream.open_span(event.message_id, owner)
            case ev.ToolCallStart():
                self._tool(event.tool_call_id, event.tool_call_name, event.parent_message_id, owner)
            case ev.ToolCallResult():
                stream.result(event.tool_call_id, event.content, owner=owner)
            case ev.StepStarted():
                stream.open_step(f"{owner} {stream.name(event.step_name)}", event.step_name, owner)
            case ev.StepFinished():
                self._close("step", f"{owner} {stream.name(event.step_name)}")
            case ev.TextMessageEnd():
                self._close("text", event.message_id)
            case ev.ReasoningMessageEnd():
                self._close("reasoning", event.message_id)
            case ev.ReasoningEnd():
                self._close("span", event.message_id)
            case ev.ToolCallEnd():
                self._close("tool", event.tool_call_id)
            case ev.SubagentStarted() | ev.SubagentFinished() | ev.SubagentError():
                self._subagent(event)
            case ev.RunStarted() | ev.RunFinished() | ev.RunError():
                self._verdict(event)
            case _:
                self._pass_on(stream.masker.value(event), owner)

    def _chunk(self, chunk: Chunk, owner: str | None) -> None:
        kind = _CHUNK_KINDS[type(chunk)]
        key = chunk.tool_call_id if isinstance(chunk, ToolChunk) else chunk.message_id
        if key is not None:
            key = self.stream.name(key)
        elif self.state.chunked and self.state.chunked[0] == kind:
            key = self.state.chunked[1]
        else:
            raise UnknownShape
        if self.state.chunked != (kind, key):
            self._end_chunks()
        item = self.stream.find(kind, key)
        if item is None or item.closed:
            if isinstance(chunk, TextChunk):
                item = self._text(key, owner, chunk.role, chunk.name)
            elif isinstance(chunk, ReasoningChunk):
                item = self._reasoning(key, owner)
            elif chunk.tool_call_id is not None and chunk.tool_call_name is not None:
                item = self._tool(chunk.tool_call_id, chunk.tool_call_name, chunk.parent_message_id, owner)
            else:
                raise UnknownShape
        self.state.chunked = kind, item.key
        self.stream.write(item, chunk.delta or "")

    def _end_chunks(self) -> None:
        if self.state.chunked:
            self._close(*self.state.chunked)
            self.state.chunked = None

    def _text(
        self, key: str, owner: str | None, role: ev.Role | None = None, name: str | None = None
    ) -> Item:
        return self.stream.find("text", key) or self._opened(self.stream.open_text(key, owner, role, name))

    def _reasoning(self, key: str, owner: str | None) -> Item:
        return self.stream.find("reasoning", key) or self._opened(self.stream.open_reasoning(key, owner))

    def _tool(self, key: str, name: str, parent: str | None, owner: str | None) -> Item:
        if (call := self.stream.find("tool", key)) and not call.closed:
            return call
        parent_id, parent_owner = self._message(parent, owner) if parent is not None else (None, None)
        return self.stream.open_tool(key, name, owner, parent_id if parent_owner == owner else None)

    def _close(self, kind: Kind, key: str) -> None:
        if item := self.stream.find(kind, key):
            self.stream.close(item)

    def _opened(self, item: Item) -> Item:
        self._remember(item.key, item.id, item.owner)
        return item

    def _remember(self, key: str, message_id: str, owner: str | None) -> None:
        messages = self.state.messages
        messages.pop(key, None)
        messages[key] = message_id, owner
        if len(messages) > _REMEMBERED_MESSAGES:
            del messages[next(iter(messages))]

    def _message(self, their_id: str, owner: str | None) -> tuple[str, str | None]:
        key = self.stream.name(their_id)
        known = self.state.messages.get(key) or (self.stream.mint(), owner)
        self._remember(key, *known)
        return known

    def _subagent(self, event: ev.SubagentStarted | ev.SubagentFinished | ev.SubagentError) -> None:
        stream = self.stream
        item = stream.find("subagent", event.subagent_run_id)
        if isinstance(event, ev.SubagentStarted):
            if item is None:
                parent = stream.owner(event.parent_subagent_run_id)
                call_id = event.parent_tool_call_id
                stream.open_subagent(event.subagent_run_id, event.name, event.description, parent, call_id)
        elif item and isinstance(event, ev.SubagentError):
            stream.close_subagent(item, error=event.message)
        elif item and isinstance(event, ev.SubagentFinished):
            stream.close_subagent(item, result=event.result)

    def _verdict(self, event: ev.RunStarted | ev.RunFinished | ev.RunError) -> None:
        state = self.state
        if isinstance(event, ev.RunStarted):
            state.started, state.verdict = True, None
            return
        if isinstance(event, ev.RunError):
            state.verdict = Verdict(error=self.reason(event.message) or "The program reported an error.")
        else:
            state.verdict = self.success(event.result, event.outcome)
        if models := (event.usage or [])[:_USAGE_ENTRIES]:
            for model in models:
                model.provider, model.model = (
                    n and self.stream.name(n) for n in (model.provider, model.model)
                )
            state.usage = Usage(
                sum(model.input_tokens or 0 for model in models),
                sum(model.output_tokens or 0 for model in models),
                models=models,
            )

    def _pass_on(self, event: ev.Event, owner: str | None) -> None:
        known = self.state.messages
        if self.stream.masker.active:
            # Masking can spoil a JSON pointer. The line then goes out as RAW.
            msgspec.convert(event.to_dict(), type(event))
        match event:
            case ev.ActivitySnapshot() | ev.ActivityDelta():
                event.message_id, owner = self._message(event.message_id, owner)
            case ev.ReasoningEncryptedValue(subtype="tool-call"):
                event.entity_id, owner = self.stream.call_id(event.entity_id), None
            case ev.ReasoningEncryptedValue():
                event.entity_id, owner = self._message(event.entity_id, owner)[0], None
            case ev.MessagesSnapshot():
                for message in event.messages:
                    message.id, message.subagent_run_id = known.get(message.id, (message.id, None))
        if isinstance(event, ev.OwnedEvent):
            event.subagent_run_id = owner
        self.stream.events.append(event)
