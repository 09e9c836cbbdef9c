"""Claude Code's `--output-format stream-json`.

With `--include-partial-messages` each block comes twice: as deltas, then whole in an `assistant`
line. A sub-agent's blocks, and an answer retried without streaming, come only whole.
"""

from typing import Any

import msgspec
from msgspec import Struct

from runjournal import events as ev
from runjournal.formats import claude_lines as cl
from runjournal.formats.stream import Item, Kind
from runjournal.formats.translator import JsonTranslator, State, UnknownShape, Verdict
from runjournal.formats.usage import add_usage
from runjournal.limits import OPEN_ITEMS
from runjournal.records import Usage

_NOISE = frozenset({"status", "thinking_tokens", "task_progress", "task_updated"})


class Streamed(Struct, omit_defaults=True):
    """A block of the answer that is now streaming."""

    kind: Kind
    key: str
    id: str
    empty: bool = True
    seen_whole: bool = False


class ClaudeState(State):
    model: str | None = None
    message_id: str | None = None
    blocks: dict[int, Streamed] = msgspec.field(default_factory=dict)
    background_tasks: int = 0
    background_shells: int = 0
    working: bool = True
    # Usage as results gave it. `usage` adds what has streamed since, for a run that is cut short.
    settled: Usage | None = None
    # In a two-way run: the messages that it has not begun, and whether it says when it does.
    queued: list[str] = msgspec.field(default_factory=list)
    reports_queue: bool = False


class ClaudeTranslator(JsonTranslator[ClaudeState]):
    state_type = ClaudeState
    line_decoder = msgspec.json.Decoder(cl.Line)

    # The block that took the last text delta, to spare the next one the look-up.
    _hot: tuple[int, Item] | None = None

    @property
    def final_verdict(self) -> Verdict | None:
        return None if self.state.working or self.state.background_tasks else self.state.verdict

    def misshapen(self, line: dict[str, Any]) -> None:
        if line.get("type") == "result":
            subtype, text = str(line.get("subtype", "success")), str(line.get("result") or "")
            output = line.get("structured_output")
            self._result(cl.ResultLine(subtype, bool(line.get("is_error")), text, structured_output=output))

    def translate(self, line: cl.Line) -> None:
        if type(line) is cl.StreamLine:
            if line.parent_tool_use_id is not None:
                return
            event, hot = line.event, self._hot
            delta = event.delta if event.type == "content_block_delta" else None
            if hot and delta and delta.type == "text_delta" and hot[0] == event.index and not hot[1].closed:
                self.stream.write(hot[1], delta.text)
            else:
                self._streamed(line)
        elif isinstance(line, cl.AssistantLine):
            self._assistant(line)
        elif isinstance(line, cl.UserLine):
            self._user(line)
        elif isinstance(line, cl.SystemLine):
            self._system(line)
        elif isinstance(line, cl.ResultLine):
            self._result(line)
        else:
            self.other(line)

    def other(self, line: object) -> None:
        """A line that only a subclass decodes."""

    def _streamed(self, line: cl.StreamLine) -> None:
        event, state = line.event, self.state
        match event.type:
            case "content_block_delta" if event.delta:
                self._delta(event.index, event.delta)
            case "content_block_start" if block := event.content_block:
                self._stop_block(event.index)
                if block.type == "tool_use":
                    self._track(event.index, self.stream.open_tool(block.id, block.name))
                elif block.text or block.thinking:
                    self._delta(event.index, cl.Delta(f"{block.type}_delta", block.text, block.thinking))
            case "content_block_stop":
                self._stop_block(event.index)
            case "message_start" if message := event.message:
                self._end_answer()
                state.working = True
                state.message_id = message.id and self.stream.name(message.id)
                state.model = self.stream.name(message.model) if message.model else state.model
                if message.usage:
                    # The output is counted at the end of the message.
                    message.usage.output_tokens = None
                    state.usage = _add(state.usage, state.model, message.usage)
            case "message_delta":
                if event.usage:
                    state.usage = _add(state.usage, state.model, cl.ApiUsage(None, event.usage.output_tokens))
            case "message_stop":
                if line.abandoned_blocks:
                    self._abandon(line.abandoned_blocks.from_block_index)
            case "ping":
                pass
            case _:
                raise UnknownShape

    def _delta(self, index: int, delta: cl.Delta) -> None:
        kind: Kind
        match delta.type:
            case "text_delta":
                kind, text = "text", delta.text
            case "thinking_delta":
                kind, text = "reasoning", delta.thinking
            case "input_json_delta":
                kind, text = "tool", delta.partial_json
            case "signature_delta":
                return
            case _:
                raise UnknownShape
        if not text:
            return
        block = self.state.blocks.get(index)
        item = self.stream.find(kind, block.key) if block and block.kind == kind else None
        if block is None or item is None or item.closed:
            if kind == "tool":
                raise UnknownShape
            self._stop_block(index)
            item = self.stream.open_message(kind, str(index), None)
            block = self._track(index, item)
        block.empty = False
        self._hot = (index, item) if kind == "text" else None
        self.stream.write(item, text)

    def _track(self, index: int, item: Item) -> Streamed:
        blocks = self.state.blocks
        if len(blocks) >= OPEN_ITEMS:
            del blocks[next(iter(blocks))]
        self._hot = None
        blocks[index] = Streamed(item.kind, item.key, item.id)
        return blocks[index]

    def _stop_block(self, index: int) -> None:
        # A call that streamed no arguments gets them from its whole block.
        if (block := self.state.blocks.get(index)) and not block.empty:
            self.stream.close_key(block.kind, block.key)

    def _end_answer(self) -> None:
        for index in self.state.blocks:
            self._stop_block(index)
        self.state.blocks.clear()

    def _abandon(self, from_index: int) -> None:
        for index in [index for index in self.state.blocks if index >= from_index]:
            block = self.state.blocks.pop(index)
            self.stream.close_key(block.kind, block.key)
            if block.kind != "tool":
                self.stream.events.append(ev.Custom("message.abandoned", {"messageId": block.id}))
            elif not block.seen_whole and self.stream.find("tool", block.key):
                self.stream.result(block.key, "Not run. The model's answer was cut off.", failed=True)
                self.stream.events.append(ev.Custom("tool.abandoned", {"toolCallId": block.id}))

    def _assistant(self, line: cl.AssistantLine) -> None:
        message, stream = line.message, self.stream
        blocks = [cl.Block("text", message.content)] if isinstance(message.content, str) else message.content
        owner = self._owner(line.parent_tool_use_id, line.subagent_type)
        if line.is_api_error_message:
            stream.custom("agent.error", owner, text="".join(block.text for block in blocks))
            return
        if owner is None:
            self.state.working = True
            if message.id and self.state.message_id and stream.name(message.id) != self.state.message_id:
                self._end_answer()
        for block in blocks:
            if block.type == "tool_use":
                self._whole_call(block, owner)
            elif block.type == "text":
                self._whole_message("text", block.text, owner)
            elif block.type == "thinking":
                self._whole_message("reasoning", block.thinking, owner)
            elif block.type != "redacted_thinking":
                stream.custom("claude-code.block", owner, type=block.type)

    def _first_sight(self, kind: Kind, key: str | None = None) -> Streamed | None:
        """The streamed block that a whole one repeats."""
        for block in self.state.blocks.values():
            if block.kind == kind and not block.seen_whole and key in (None, block.key):
                block.seen_whole = True
                return block
        return None

    def _whole_message(self, kind: Kind, text: str, owner: str | None) -> None:
        if text and not (owner is None and self._first_sight(kind)):
            self.stream.whole_message(kind, text, owner)

    def _whole_call(self, block: cl.Block, owner: str | None) -> None:
        stream = self.stream
        streamed = self._first_sight("tool", stream.name(block.id)) if owner is None else None
        call = stream.find("tool", block.id) if streamed else stream.open_tool(block.id, block.name, owner)
        if call and not call.closed:
            if streamed is None or streamed.empty:
                stream.write(call, bytes(block.input).decode(errors="replace"))
            stream.close(call)

    def _user(self, line: cl.UserLine) -> None:
        # All else in a user line is the CLI's own prompting of the model.
        for block in [] if isinstance(line.message.content, str) else line.message.content:
            if block.type == "tool_result":
                content = block.content or ""
                if not isinstance(content, str):
                    content = "\n".join(f"[{p.type}]" if p.text is None else p.text for p in content)
                owner = self.stream.owner(line.parent_tool_use_id)
                self.stream.result(block.tool_use_id, content, failed=bool(block.is_error), owner=owner)

    def _owner(self, call_id: str | None, name: str | None, description: str | None = None) -> str | None:
        """The sub-agent that a tool call started, opened at the first sign of it."""
        if call_id is None:
            return None
        stream = self.stream
        if subagent := stream.find("subagent", call_id):
            return subagent.id
        call = stream.find("tool", call_id)
        return stream.open_subagent(
            call_id, name or "agent", description, call.owner if call else None, call_id
        ).id

    def _system(self, line: cl.SystemLine) -> None:
        stream, state = self.stream, self.state
        match line.subtype:
            case "init":
                state.working = True
                state.model = line.model and stream.name(line.model)
                self.announce_session("claude-code", line.session_id, model=state.model)
            case "api_retry":
                stream.custom(
                    "agent.retry",
                    attempt=line.attempt,
                    maxAttempts=line.max_retries,
                    delayMs=round(line.retry_delay_ms or 0),
                    status=line.error_status,
                    error=line.error,
                )
            case "permission_denied":
                stream.custom(
                    "permission.denied",
                    toolCallId=stream.call_id(line.tool_use_id or ""),
                    tool=line.tool_name,
                    text=line.message,
                )
            case "background_tasks_changed":
                state.background_tasks = len(line.tasks)
                state.background_shells = sum(task.task_type == "local_bash" for task in line.tasks)
            case "task_started":
                if line.task_type == "local_agent":
                    self._owner(line.tool_use_id, line.subagent_type, line.description)
            case "task_notification":
                if subagent := stream.find("subagent", line.tool_use_id or ""):
                    error = None if line.status == "completed" else line.summary or line.status or "failed"
                    stream.close_subagent(subagent, error=error, result=line.summary)
            case other if other not in _NOISE:
                raise UnknownShape

    def _result(self, line: cl.ResultLine) -> None:
        state = self.state
        verdict = self.success(line.structured_output)
        if line.subtype == "error_max_turns":
            verdict.finish_reason = "max-turns"
        elif line.is_error or line.subtype != "success":
            reason = line.result or "\n".join(line.errors or []) or line.subtype
            if line.terminal_reason and line.terminal_reason.startswith("aborted"):
                reason = f"Claude Code was interrupted. {reason}"
            state.session_lost = reason.startswith("No conversation found")
            if state.session_lost:
                reason += ". The thread's next run starts a new conversation."
            elif reason.startswith("Not logged in"):
                reason = f"Not logged in. {cl.LOGIN_HINT}"
            elif line.api_error_status == 401:
                reason += f"\n{cl.LOGIN_HINT}"
            verdict.error = self.reason(reason)
        self._end_answer()
        state.verdict, state.working = verdict, False

        # `modelUsage` and the total cost include the thread's earlier runs, and `usage` omits sub-agents.
        if line.model_usage_since_last_result is not None:
            for model, used in line.model_usage_since_last_result.items():
                state.settled = _add(state.settled, self.stream.name(model), used)
                state.settled.cost_usd = round((state.settled.cost_usd or 0) + used.cost_usd, 9)
        elif line.usage or line.total_cost_usd is not None:
            state.settled = _add(state.settled, state.model, line.usage or cl.ApiUsage())
            state.settled.cost_usd = line.total_cost_usd
        if state.settled:
            state.usage = msgspec.convert(msgspec.to_builtins(state.settled), Usage)


def _add(usage: Usage | None, model: str | None, used: cl.ApiUsage | cl.ModelUsage) -> Usage:
    cached, written = used.cache_read_input_tokens or 0, used.cache_creation_input_tokens or 0
    # Anthropic counts cached tokens apart from the input, and AG-UI as part of it.
    read = (used.input_tokens or 0) + cached + written
    return add_usage(usage, "anthropic", model, read, used.output_tokens or 0, cached, written)
