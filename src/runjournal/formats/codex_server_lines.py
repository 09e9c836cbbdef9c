"""The messages of `codex app-server`, as far as the conversation reads them."""

from typing import Any

from msgspec import Raw, Struct, field

from runjournal.formats import codex
from runjournal.formats.conversation import AgentQuestion
from runjournal.formats.usage import Tokens

_ITEM_TYPES = {
    "commandExecution": "command_execution",
    "fileChange": "file_change",
    "mcpToolCall": "mcp_tool_call",
    "collabAgentToolCall": "collab_tool_call",
    "webSearch": "web_search",
}


class Item(codex.Item):
    """That of `codex exec`, under this protocol's names."""

    summary: list[str] = field(default_factory=list)
    output: str | None = field(default=None, name="aggregatedOutput")
    receivers: list[str] = field(default_factory=list, name="receiverThreadIds")
    states: Raw = field(default=Raw(b"null"), name="agentsStates")
    returned: list[codex.McpPart] | None = field(default=None, name="contentItems")

    def __post_init__(self) -> None:
        self.type = _ITEM_TYPES.get(self.type, self.type)
        self.aggregated_output, self.agents_states = self.output, self.states
        self.receiver_thread_ids = self.receivers
        if self.returned is not None:
            self.result = codex.McpResult(self.returned)
        elif self.type == "command_execution" and self.output is None and self.status == "completed":
            self.aggregated_output = ""


class Delta(Struct, rename="camel", gc=False):
    item_id: str
    delta: str
    thread_id: str = ""


class Problem(Struct, rename="camel"):
    message: str = ""
    additional_details: str | None = None
    codex_error_info: Any = None


class Turn(Struct):
    id: str
    status: str = "inProgress"
    error: Problem | None = None


class Counts(Struct, rename="camel"):
    input_tokens: Tokens = 0
    output_tokens: Tokens = 0
    cached_input_tokens: Tokens = 0
    cache_write_input_tokens: Tokens = 0


class TokenUsage(Struct):
    last: Counts
    total: Counts


class Params(Struct, rename="camel"):
    thread_id: str | None = None
    turn_id: str = ""
    item_id: str = ""
    item: Item | None = None
    turn: Turn | None = None
    summary_index: int = 0
    token_usage: TokenUsage | None = None
    plan: Any = None
    name: str = ""
    error: Problem | str | None = None
    will_retry: bool = False
    request_id: int | str | None = None
    reason: str | None = None
    message: str | None = None
    command: str | None = None
    cwd: str | None = None
    permissions: Any = None
    questions: list[AgentQuestion] = []
    tool: str = ""
    arguments: Any = None
    server_name: str = ""
    meta: dict[str, Any] | None = field(default=None, name="_meta")


class Thread(Struct):
    id: str


class Result(Struct, rename="camel"):
    account: Any = None
    requires_openai_auth: bool = False
    thread: Thread | None = None
    model: str | None = None
    turn: Turn | None = None
