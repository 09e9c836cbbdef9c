"""The lines of Claude Code's `--output-format stream-json`, as far as the translator reads them."""

from typing import Annotated, Any

from msgspec import Meta, Raw, Struct, field

from runjournal.formats.usage import Tokens

LOGIN_HINT = "Run `claude auth login`, or set ANTHROPIC_API_KEY"

Dollars = Annotated[float, Meta(ge=0, le=1e9)]


class TypedLine(Struct, gc=False, tag_field="type"):
    pass


class ApiUsage(Struct):
    input_tokens: Tokens | None = None
    output_tokens: Tokens | None = None
    cache_read_input_tokens: Tokens | None = None
    cache_creation_input_tokens: Tokens | None = None


class ModelUsage(Struct, rename="camel"):
    input_tokens: Tokens | None = None
    output_tokens: Tokens | None = None
    cache_read_input_tokens: Tokens | None = None
    cache_creation_input_tokens: Tokens | None = None
    cost_usd: Dollars = field(default=0.0, name="costUSD")


class ResultPart(Struct):
    type: str
    text: str | None = None


class Block(Struct, gc=False):
    type: str
    text: str = ""
    thinking: str = ""
    id: str = ""
    name: str = ""
    input: Raw = Raw(b"{}")
    tool_use_id: str = ""
    content: str | list[ResultPart] | None = None
    is_error: bool | None = None


class Message(Struct, gc=False):
    id: str | None = None
    model: str | None = None
    content: str | list[Block] = ""
    usage: ApiUsage | None = None


class Delta(Struct, gc=False):
    type: str = ""
    text: str = ""
    thinking: str = ""
    partial_json: str = ""


class ApiEvent(Struct, gc=False):
    type: str
    index: Annotated[int, Meta(ge=0, le=10**9)] = 0
    delta: Delta | None = None
    content_block: Block | None = None
    message: Message | None = None
    usage: ApiUsage | None = None


class Abandoned(Struct):
    from_block_index: int = 0


class StreamLine(TypedLine, tag="stream_event"):
    event: ApiEvent
    parent_tool_use_id: str | None = None
    abandoned_blocks: Abandoned | None = None


class AssistantLine(TypedLine, tag="assistant"):
    message: Message
    parent_tool_use_id: str | None = None
    subagent_type: str | None = None
    is_api_error_message: bool = False


class UserLine(TypedLine, tag="user"):
    message: Message
    parent_tool_use_id: str | None = None


class Task(Struct):
    task_type: str | None = None


class SystemLine(TypedLine, tag="system"):
    subtype: str
    session_id: str | None = None
    model: str | None = None
    attempt: int | None = None
    max_retries: int | None = None
    retry_delay_ms: float | None = None
    error_status: int | None = None
    error: str | None = None
    tool_name: str | None = None
    tool_use_id: str | None = None
    message: str | None = None
    task_type: str | None = None
    subagent_type: str | None = None
    description: str | None = None
    status: str | None = None
    summary: str | None = None
    tasks: list[Task] = []


class ResultLine(TypedLine, tag="result"):
    subtype: str = "success"
    is_error: bool = False
    result: str | None = None
    errors: list[str] | None = None
    terminal_reason: str | None = None
    api_error_status: Any = None
    structured_output: Any = None
    usage: ApiUsage | None = None
    total_cost_usd: Dollars | None = None
    model_usage_since_last_result: dict[str, ModelUsage] | None = None


Line = StreamLine | AssistantLine | UserLine | SystemLine | ResultLine
