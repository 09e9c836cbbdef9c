"""The messages of the Agent Client Protocol, as far as the conversation reads them."""

import re
from contextlib import suppress
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw, Struct, field

from runjournal.formats.usage import Tokens

_NAME = re.compile(r"[A-Za-z][\w.-]{0,63}")


class Content(Struct, rename="camel", gc=False, omit_defaults=True):
    type: str = "text"
    text: str | None = None
    content: "Content | None" = None
    path: str | None = None
    old_text: str | None = None
    new_text: str | None = None

    def __str__(self) -> str:
        if self.text is not None or self.content:
            return str(self.content or self.text)
        return f"[{self.type} {self.path}]" if self.path else f"[{self.type}]"


class Location(Struct):
    path: str


class Cost(Struct):
    amount: Annotated[float, Meta(ge=0, le=1e9)]
    currency: str = ""


class Update(Struct, rename="camel", gc=False):
    session_update: str = ""
    content: Content | list[Content] | None = None
    message_id: str | None = None
    tool_call_id: str = ""
    title: str | None = None
    kind: str | None = None
    status: str | None = None
    locations: list[Location] | None = None
    raw_input: Any = None
    raw_output: Raw = Raw(b"null")
    entries: Any = None
    cost: Cost | None = None


class Notice(Struct, rename="camel", gc=False):
    update: Update
    session_id: str = ""


class Choice(Struct, rename="camel"):
    option_id: str
    kind: str


class Permission(Struct, rename="camel"):
    tool_call: Update
    options: list[Choice]
    session_id: str = ""


class Output(Struct):
    """What agents put in `rawOutput`. A command that fails is still `completed`."""

    exit_code: int | None = None
    exit: int | None = None
    metadata: "Output | None" = None

    def failed(self) -> bool:
        return bool(self.exit_code or self.exit or (self.metadata and self.metadata.failed()))


class McpOutput(Struct):
    """Grok Build gives an MCP tool's result only in `rawOutput`."""

    server_name: str
    output: dict[str, str]


class Counts(Struct, rename="camel"):
    input_tokens: Tokens = 0
    output_tokens: Tokens = 0
    total_tokens: Tokens = 0
    cached_read_tokens: Tokens | None = None
    cached_write_tokens: Tokens | None = None


class Extras(Struct):
    usage: Counts | None = None


class Capabilities(Struct, rename="camel"):
    load_session: bool = False
    session_capabilities: dict[str, Any] = {}


class Setting(Struct, rename="camel"):
    id: str
    category: str | None = None
    current_value: Any = None


class Models(Struct, rename="camel"):
    current_model_id: str | None = None


class Result(Struct, rename="camel"):
    protocol_version: int = 1
    agent_capabilities: Capabilities = field(default_factory=Capabilities)
    session_id: str | None = None
    config_options: list[Setting] | None = None
    models: Models | None = None
    stop_reason: str = ""
    usage: Counts | None = None
    meta: Extras | None = field(default=None, name="_meta")


def name_of(call: Update) -> str:
    """ACP gives a call only a title for people. Most agents begin it, or the id, with the tool's name."""
    prefix, found, _ = call.tool_call_id.rpartition("__")
    name = prefix if found else call.title if call.raw_input is not None else None
    return name if name and _NAME.fullmatch(name) else call.kind or "tool"


def described(call: Update) -> dict[str, Any]:
    """In place of the input, for an agent that gives none."""
    parts = call.content if isinstance(call.content, list) else []
    changes = [msgspec.to_builtins(part) for part in parts if part.type == "diff"]
    about = {"command" if call.kind == "execute" else "description": call.title, "changes": changes}
    return {name: value for name, value in about.items() if value}


def result_of(call: Update) -> str:
    parts = call.content if isinstance(call.content, list) else []
    raw = bytes(call.raw_output).decode(errors="replace")
    if not parts:
        with suppress(ValueError, RecursionError):
            return "\n".join(msgspec.json.decode(raw, type=McpOutput).output.values())
    return "\n".join(map(str, parts)) if parts or raw == "null" else raw


def exited_badly(call: Update) -> bool:
    try:
        return msgspec.json.decode(call.raw_output, type=Output).failed()
    except (ValueError, RecursionError):
        return False
