"""`codex exec --json`: whole items, with a start and an end for those that are tool calls."""

import re
from typing import Any

import msgspec
from msgspec import Raw, Struct

from runjournal.formats.translator import JsonTranslator, State, UnknownShape, Verdict
from runjournal.formats.usage import Tokens, add_usage

_RETRY = re.compile(r"Reconnecting\.\.\. (\d{1,9})/(\d{1,9}) \((.*)\)", re.DOTALL)
_NULL = Raw(b"null")


class Problem(Struct):
    message: str = ""


class McpPart(Struct):
    type: str
    text: str | None = None


class McpResult(Struct):
    content: list[McpPart] = []
    structured_content: Raw = _NULL


class Item(Struct, gc=False):
    type: str
    id: str = ""
    status: str = "completed"
    text: str = ""
    message: str = ""
    command: str = ""
    aggregated_output: str | None = None
    changes: Raw = _NULL
    query: str = ""
    items: Any = None
    server: str = ""
    tool: str = ""
    arguments: Raw = Raw(b"{}")
    result: McpResult | None = None
    error: Problem | None = None
    prompt: str | None = None
    receiver_thread_ids: list[str] = []
    agents_states: Raw = _NULL


class TurnUsage(Struct):
    input_tokens: Tokens = 0
    cached_input_tokens: Tokens = 0
    cache_write_input_tokens: Tokens = 0
    output_tokens: Tokens = 0


class Line(Struct, gc=False):
    type: str
    item: Item | None = None
    thread_id: str | None = None
    usage: TurnUsage | None = None
    message: str = ""
    error: Problem | None = None


class CodexTranslator(JsonTranslator[State]):
    state_type = State
    line_decoder = msgspec.json.Decoder(Line)

    def translate(self, line: Line) -> None:
        match line.type:
            case "item.completed" | "item.started" | "item.updated" if line.item:
                self._item(line.item, completed=line.type == "item.completed")
            case "thread.started":
                self.announce_session("codex", line.thread_id)
            case "turn.started":
                self.state.verdict = None
            case "turn.completed":
                self.state.verdict = Verdict()
                if used := line.usage:
                    # Each turn gives the total so far.
                    counts = used.input_tokens, used.output_tokens, used.cached_input_tokens
                    self.state.usage = add_usage(None, "openai", None, *counts, used.cache_write_input_tokens)
            case "turn.failed":
                self._fail(line.error.message if line.error else "")
            # It is never final: the turn may yet complete.
            case "error" if retry := _RETRY.fullmatch(line.message):
                self.stream.custom(
                    "agent.retry", attempt=int(retry[1]), maxAttempts=int(retry[2]), error=retry[3]
                )
            case "error":
                self.stream.custom("agent.error", text=line.message)
            case _:
                raise UnknownShape

    def misshapen(self, line: dict[str, Any]) -> None:
        if line.get("type") == "turn.completed":
            self.state.verdict = Verdict()
        elif line.get("type") == "turn.failed":
            self._fail(str(line.get("error") or ""))

    def _fail(self, reason: str) -> None:
        self.state.verdict = Verdict(error=self.reason(reason) or "Codex's turn failed.")

    def _item(self, item: Item, *, completed: bool) -> None:
        stream = self.stream
        match item.type:
            case "agent_message" | "reasoning":
                if completed:
                    stream.whole_message("reasoning" if item.type == "reasoning" else "text", item.text)
            case "error":
                stream.custom("agent.error", text=item.message)
            case "todo_list":
                stream.custom("codex.todo-list", items=item.items)
            # A search's query is known only at its end.
            case "web_search" if not completed:
                pass
            case _:
                # Item ids begin again in each run of a thread, and clients need them to differ.
                key = f"{self.run_id}-{item.id}"
                if not stream.find("tool", key):
                    name, arguments = call_of(item)
                    stream.whole_call(key, name, _json(arguments))
                if completed:
                    stream.result(key, result_of(item), failed=item.status != "completed")


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode(errors="replace")


def call_of(item: Item) -> tuple[str, object]:
    match item.type:
        case "command_execution":
            return item.type, {"command": item.command}
        case "file_change":
            return item.type, {"changes": item.changes}
        case "web_search":
            return item.type, {"query": item.query}
        case "mcp_tool_call":
            return f"mcp__{item.server}__{item.tool}", item.arguments
        case "collab_tool_call":
            return item.tool, {"prompt": item.prompt, "receiver_thread_ids": item.receiver_thread_ids}
    raise UnknownShape


def result_of(item: Item) -> str:
    if item.error:
        return item.error.message
    if item.result:
        texts = [f"[{part.type}]" if part.text is None else part.text for part in item.result.content]
        return "\n".join(texts) if texts else _json(item.result.structured_content)
    if item.type == "collab_tool_call":
        return _json(item.agents_states)
    return item.status if item.aggregated_output is None else item.aggregated_output
