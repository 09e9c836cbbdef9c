"""Grok Build's `--output-format streaming-json`: deltas with no message ids, and snapshots of tool calls."""

from typing import Any

import msgspec
from msgspec import Raw, Struct

from runjournal.formats.stream import Kind
from runjournal.formats.translator import JsonTranslator, State, UnknownShape, Verdict
from runjournal.formats.usage import Tokens, add_usage

_SHORT_OF_THE_END = {"maxtokens": "max-tokens", "maxturnrequests": "max-turns"}


class Text(Struct):
    text: str | None = None


class Content(Struct):
    type: str
    content: Text | None = None
    path: str = ""


class ShellOutput(Struct):
    exit_code: int | None = None


class Counts(Struct):
    input_tokens: Tokens = 0
    output_tokens: Tokens = 0
    cache_read_input_tokens: Tokens = 0
    cache_creation_input_tokens: Tokens = 0
    total_tokens: Tokens | None = None


class Line(Struct, rename="camel", gc=False):
    type: str
    data: str = ""
    tool_call_id: str = ""
    tool_name: str | None = None
    title: str | None = None
    status: str | None = None
    raw_input: Raw = Raw(b"{}")
    raw_output: Raw = Raw(b"null")
    content: list[Content] | None = None
    usage: Counts | None = None
    model_usage: dict[str, Raw] | None = None
    stop_reason: str | None = None
    session_id: str | None = None
    structured_output: Any = None
    message: str = ""


class GrokState(State):
    out_of_turns: bool = False


class GrokTranslator(JsonTranslator[GrokState]):
    state_type = GrokState
    line_decoder = msgspec.json.Decoder(Line)

    def translate(self, line: Line) -> None:
        match line.type:
            case "text":
                self._delta("text", line.data)
            case "thought":
                self._delta("reasoning", line.data)
            case "tool_call" | "tool_call_update":
                self._tool(line)
            case "usage":
                # It follows each answer of the model.
                self._end_message()
                self._count(line.usage, None)
            case "max_turns_reached":
                self.state.out_of_turns = True
            case "error":
                self.state.verdict = Verdict(error=self.reason(line.message) or "Grok reported an error.")
            case "end":
                self._end(line)
            case "available_commands":
                pass
            case _:
                raise UnknownShape

    def misshapen(self, line: dict[str, Any]) -> None:
        if line.get("type") in ("end", "error"):
            reason, message = (str(line.get(name) or "") for name in ("stopReason", "message"))
            self.translate(Line(line["type"], stop_reason=reason, message=message))

    def _delta(self, kind: Kind, text: str) -> None:
        if text:
            if not (message := self.stream.find(kind, "")):
                self._end_message()
                message = self.stream.open_message(kind, "")
            self.stream.write(message, text)

    def _end_message(self) -> None:
        self.stream.close_key("text", "")
        self.stream.close_key("reasoning", "")

    def _tool(self, line: Line) -> None:
        stream, key = self.stream, line.tool_call_id
        if line.type == "tool_call":
            self._end_message()
            stream.whole_call(key, line.tool_name or line.title or "tool", _text(line.raw_input))
        if line.status in ("completed", "failed"):
            self._end_message()
            stream.result(key, _result(line), failed=line.status == "failed" or _exit_code(line) != 0)

    def _count(self, used: Counts | None, model: str | None) -> None:
        if used:
            cached, written = used.cache_read_input_tokens, used.cache_creation_input_tokens
            read = used.input_tokens + cached + written
            if used.total_tokens is not None:
                read = max(used.total_tokens - used.output_tokens, 0)
            self.state.usage = add_usage(
                self.state.usage, "xai", model, read, used.output_tokens, cached, written
            )

    def _end(self, line: Line) -> None:
        state, verdict = self.state, self.success(line.structured_output)
        reason = (line.stop_reason or "end_turn").replace("_", "").lower()
        if state.out_of_turns or reason in _SHORT_OF_THE_END:
            verdict.finish_reason = _SHORT_OF_THE_END.get(reason, "max-turns")
        elif reason != "endturn":
            hint = "; a tool may have needed approval" if reason == "cancelled" else ""
            verdict.error = self.reason(f"Grok stopped its turn: {line.stop_reason}{hint}")
        # An error before it has the better reason.
        if not (verdict.error and state.verdict and state.verdict.error):
            state.verdict = verdict
        self._end_message()
        if line.usage:
            models = list(line.model_usage or ())
            state.usage = None
            self._count(line.usage, self.stream.name(models[0]) if len(models) == 1 else None)
        self.announce_session("grok-build", line.session_id)


def _text(raw: Raw) -> str:
    return bytes(raw).decode(errors="replace")


def _result(line: Line) -> str:
    """An MCP tool's result is only in the raw output."""
    parts = [
        part.content.text
        if part.content and part.content.text is not None
        else f"[{part.type} {part.path}".rstrip() + "]"
        for part in line.content or []
    ]
    return "\n".join(parts) if parts or bytes(line.raw_output) == b"null" else _text(line.raw_output)


def _exit_code(line: Line) -> int:
    """A command that fails is still `completed`."""
    try:
        return msgspec.json.decode(line.raw_output, type=ShellOutput).exit_code or 0
    except (ValueError, RecursionError):
        return 0
