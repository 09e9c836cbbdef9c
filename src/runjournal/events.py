"""The events of AG-UI 1.0 as typed structs, and the shapes inside them."""

from typing import Annotated, Any, ClassVar, Literal

import msgspec
from msgspec import Meta, Struct

_SAFE_INTEGER = 2**53 - 1
Count = Annotated[int, Meta(ge=0, le=_SAFE_INTEGER)]
Timestamp = Annotated[int, Meta(ge=-_SAFE_INTEGER, le=_SAFE_INTEGER)]
Pointer = Annotated[str, Meta(pattern=r"\A(?:/(?:[^/~]|~[01])*+)*+\Z")]
Role = Literal["developer", "system", "assistant", "user"]

# The metadata of a failed tool's result. AG-UI has no field for this, and TanStack's clients look here.
FAILED_TOOL = {"tanstack": {"state": "output-error"}}


class _Wire(Struct, rename="camel", omit_defaults=True, gc=False):
    pass


class TokenUsage(_Wire):
    """Cached and cache-write tokens are parts of the input; reasoning is part of the output."""

    provider: str | None = None
    model: str | None = None
    input_tokens: Count | None = None
    output_tokens: Count | None = None
    total_tokens: Count | None = None
    reasoning_tokens: Count | None = None
    cached_input_tokens: Count | None = None
    cache_write_input_tokens: Count | None = None


class Source(_Wire):
    type: Literal["data", "url", "file"]
    value: str
    mime_type: str | None = None
    provider: str | None = None

    def __post_init__(self) -> None:
        if self.type == "data" and self.mime_type is None:
            raise ValueError("inline data needs a mimeType")


class Part(_Wire):
    type: Literal["text", "image", "audio", "video", "document"]
    text: str | None = None
    source: Source | None = None

    def __post_init__(self) -> None:
        if (self.text if self.type == "text" else self.source) is None:
            raise ValueError("a part needs its text or its source")


class FunctionCall(_Wire):
    name: str
    arguments: str


class ToolCall(_Wire):
    id: str
    type: Literal["function"]
    function: FunctionCall


class Message(_Wire):
    id: str
    role: Literal["developer", "system", "assistant", "user", "tool", "reasoning", "activity"]
    content: str | list[Part] | dict[str, Any] | None = None
    name: str | None = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None
    error: str | None = None
    activity_type: str | None = None
    encrypted_value: str | None = None
    subagent_run_id: str | None = None

    def __post_init__(self) -> None:
        match self.role, self.content:
            case ("assistant", None | str()) | ("user", str() | list()):
                pass
            case "developer" | "system" | "reasoning", str():
                pass
            case "tool", str() | list() if self.tool_call_id is not None:
                pass
            case "activity", dict() if self.activity_type is not None:
                pass
            case _:
                raise ValueError(f"not a {self.role} message")


class PatchOperation(_Wire):
    op: Literal["add", "remove", "replace", "move", "copy", "test"]
    path: Pointer
    value: Any = msgspec.UNSET
    from_: Pointer | None = msgspec.field(default=None, name="from")

    def __post_init__(self) -> None:
        if self.op in ("move", "copy") and self.from_ is None:
            raise ValueError("the operation needs `from`")
        if self.op in ("add", "replace", "test") and self.value is msgspec.UNSET:
            raise ValueError("the operation needs `value`")


class Interrupt(_Wire):
    id: str
    reason: str
    message: str | None = None
    tool_call_id: str | None = None
    response_schema: dict[str, Any] | None = None
    expires_at: str | None = None


class RunOutcome(_Wire):
    type: Literal["success", "interrupt", "cancelled"]
    interrupts: list[Interrupt] | None = None

    def __post_init__(self) -> None:
        if self.type == "interrupt" and not self.interrupts:
            raise ValueError("an interrupt outcome needs interrupts")


class _Located:
    """A slot outside the struct's fields, so that the id is neither encoded nor compared."""

    __slots__ = ("id",)
    id: str


class BaseEvent(_Wire, _Located, kw_only=True, tag_field="type"):
    """An event from `Run.events()` also has `id`, which `Run.events(after=id)` resumes from."""

    type: ClassVar[str]
    timestamp: Timestamp | None = None
    raw_event: Any = None
    metadata: dict[str, Any] | None = None

    def to_dict(self) -> dict[str, Any]:
        """The event as AG-UI sends it."""
        wire: dict[str, Any] = msgspec.to_builtins(self)
        return wire


class OwnedEvent(BaseEvent, kw_only=True):
    """An event that may come from a sub-agent."""

    subagent_run_id: str | None = None


class RunStarted(BaseEvent, tag="RUN_STARTED"):
    thread_id: str = ""
    run_id: str = ""


class RunFinished(BaseEvent, tag="RUN_FINISHED"):
    thread_id: str = ""
    run_id: str = ""
    outcome: RunOutcome | None = None
    result: Any = None
    usage: list[TokenUsage] | None = None


class RunError(BaseEvent, tag="RUN_ERROR"):
    message: str
    code: str | None = None
    usage: list[TokenUsage] | None = None


class StepStarted(OwnedEvent, tag="STEP_STARTED"):
    step_name: str


class StepFinished(OwnedEvent, tag="STEP_FINISHED"):
    step_name: str


class TextMessageStart(OwnedEvent, tag="TEXT_MESSAGE_START"):
    message_id: str
    role: Role | None = None
    name: str | None = None


class TextMessageContent(OwnedEvent, tag="TEXT_MESSAGE_CONTENT"):
    message_id: str
    delta: str


class TextMessageEnd(OwnedEvent, tag="TEXT_MESSAGE_END"):
    message_id: str


class ReasoningStart(OwnedEvent, tag="REASONING_START"):
    message_id: str


class ReasoningMessageStart(OwnedEvent, tag="REASONING_MESSAGE_START"):
    message_id: str
    role: str | None = None


class ReasoningMessageContent(OwnedEvent, tag="REASONING_MESSAGE_CONTENT"):
    message_id: str
    delta: str


class ReasoningMessageEnd(OwnedEvent, tag="REASONING_MESSAGE_END"):
    message_id: str


class ReasoningEnd(OwnedEvent, tag="REASONING_END"):
    message_id: str


class ReasoningEncryptedValue(OwnedEvent, tag="REASONING_ENCRYPTED_VALUE"):
    subtype: Literal["tool-call", "message"]
    entity_id: str
    encrypted_value: str


class ToolCallStart(OwnedEvent, tag="TOOL_CALL_START"):
    tool_call_id: str
    tool_call_name: str
    parent_message_id: str | None = None


class ToolCallArgs(OwnedEvent, tag="TOOL_CALL_ARGS"):
    tool_call_id: str
    delta: str


class ToolCallEnd(OwnedEvent, tag="TOOL_CALL_END"):
    tool_call_id: str


class ToolCallResult(OwnedEvent, tag="TOOL_CALL_RESULT"):
    message_id: str
    tool_call_id: str
    content: str | list[Part]
    role: Literal["tool"] | None = None

    @property
    def failed(self) -> bool:
        extra = (self.metadata or {}).get("tanstack")
        return isinstance(extra, dict) and extra.get("state") == "output-error"


class SubagentStarted(BaseEvent, tag="SUBAGENT_STARTED"):
    subagent_run_id: str
    name: str
    description: str | None = None
    parent_subagent_run_id: str | None = None
    parent_tool_call_id: str | None = None


class SubagentFinished(BaseEvent, tag="SUBAGENT_FINISHED"):
    subagent_run_id: str
    result: Any = None


class SubagentError(BaseEvent, tag="SUBAGENT_ERROR"):
    subagent_run_id: str
    message: str
    code: str | None = None


class StateSnapshot(OwnedEvent, tag="STATE_SNAPSHOT"):
    snapshot: Any


class StateDelta(OwnedEvent, tag="STATE_DELTA"):
    delta: list[PatchOperation]


class MessagesSnapshot(BaseEvent, tag="MESSAGES_SNAPSHOT"):
    messages: list[Message]


class ActivitySnapshot(OwnedEvent, tag="ACTIVITY_SNAPSHOT"):
    message_id: str
    activity_type: str
    content: dict[str, Any]
    replace: bool | None = None


class ActivityDelta(OwnedEvent, tag="ACTIVITY_DELTA"):
    message_id: str
    activity_type: str
    patch: list[PatchOperation]


class Raw(OwnedEvent, tag="RAW"):
    event: Any
    source: str | None = None


class Custom(OwnedEvent, tag="CUSTOM"):
    name: str
    value: Any


Event = (
    RunStarted
    | RunFinished
    | RunError
    | StepStarted
    | StepFinished
    | TextMessageStart
    | TextMessageContent
    | TextMessageEnd
    | ReasoningStart
    | ReasoningMessageStart
    | ReasoningMessageContent
    | ReasoningMessageEnd
    | ReasoningEnd
    | ReasoningEncryptedValue
    | ToolCallStart
    | ToolCallArgs
    | ToolCallEnd
    | ToolCallResult
    | SubagentStarted
    | SubagentFinished
    | SubagentError
    | StateSnapshot
    | StateDelta
    | MessagesSnapshot
    | ActivitySnapshot
    | ActivityDelta
    | Raw
    | Custom
)

for _event in Event.__args__:
    _event.type = _event.__struct_config__.tag
