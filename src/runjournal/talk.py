"""What passes between a two-way agent and those who answer it."""

from typing import Any, Literal

import msgspec
from msgspec import Struct

Permissions = Literal["ask", "allow", "deny"]


class McpServer(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """A `command` that speaks MCP on its stdio, or the `url` of a streamable HTTP server."""

    command: str | None = None
    args: list[str] = []
    env: dict[str, str] = {}
    url: str | None = None
    headers: dict[str, str] = {}
    # MCP configuration files have it. Which of `command` and `url` is given says the same.
    type: Literal["stdio", "http"] | None = None


class ToolSpec(Struct, frozen=True):
    name: str
    description: str
    schema: dict[str, Any]


class Brief(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a conversation must know to open. It is stored with the run, sealed."""

    # The agent, as in the event `<label>.session-id`.
    label: str
    permissions: Permissions
    model: str | None = None
    session: str | None = None
    mcp_servers: dict[str, McpServer] = {}
    tools: list[ToolSpec] = []
    login_hint: str = ""
    # The protocol's own.
    options: dict[str, Any] = {}
    # The host fills in these two. `seed` is for ids that must differ from those of every other run.
    workdir: str = ""
    seed: str = ""


class Option(Struct, frozen=True):
    label: str
    description: str = ""


class Question(Struct, frozen=True):
    """An answer is any text. Several options are joined with ", "."""

    text: str
    options: list[Option] = []
    multiple: bool = False


class Approval(Struct, frozen=True, kw_only=True):
    """A tool call that waits for a yes or a no, or with `questions`, for an answer to each."""

    id: str
    tool: str
    input: Any
    tool_call_id: str | None = None
    # Why it asks, in the agent's words.
    reason: str | None = None
    questions: list[Question] = []


class Caller(Struct, frozen=True, kw_only=True):
    """The run on whose behalf a host tool or a rule is called."""

    run_id: str
    thread_id: str
    owner: str
    # The same when a call is repeated, and different for any other. Fit for an idempotency key.
    call_id: str


class Said(Struct, frozen=True, tag="message"):
    text: str


class Answer(Struct, frozen=True, tag="answer"):
    approval_id: str
    approved: bool
    # Why not.
    text: str = ""
    answers: list[str] = []


class Returned(Struct, frozen=True, tag="result"):
    """The result of a host tool."""

    call_id: str
    text: str
    failed: bool = False


class Halt(Struct, frozen=True, tag="halt"):
    text: str = ""


Input = Said | Answer | Returned | Halt


def decode_input(entry: int, data: bytes) -> Input:
    """Entry 0 of an inbox is the prompt itself."""
    given: Input = msgspec.json.decode(data, type=Input) if entry else Said(data.decode())
    return given


class Asked(Struct):
    approval: Approval
    # What the protocol needs to reply, as JSON data.
    handle: Any


class Call(Struct):
    """A call of a host tool that has no result yet. Its arguments are sealed."""

    tool: str
    arguments: Any
    handle: Any


class Talk(Struct, omit_defaults=True):
    """The part of a conversation's state that is the same for every protocol."""

    # Approvals and calls are numbered from 1.
    approvals: int = 0
    calls: int = 0
    asked: dict[str, Asked] = {}
    called: dict[str, Call] = {}
    # Inbox entries that the agent cannot take yet.
    held: list[int] = []
    opened: bool = False
    halted: bool = False
    closed: bool = False
