"""`codex app-server`: a thread, its turns, and the items of each as they stream."""

import re
from typing import Any

import msgspec
from msgspec import Raw

from runjournal.formats import codex
from runjournal.formats.codex_server_lines import Delta, Item, Params, Problem, Result, TokenUsage, Turn
from runjournal.formats.mcp import tool_list
from runjournal.formats.rpc import RpcConversation, RpcError, RpcState
from runjournal.formats.stream import Kind
from runjournal.formats.translator import UnknownShape, Verdict
from runjournal.formats.usage import add_usage
from runjournal.talk import Answer, McpServer

_POLICIES = {
    "ask": {"approvalPolicy": "untrusted", "sandbox": "workspace-write"},
    "allow": {"approvalPolicy": "never", "sandbox": "danger-full-access"},
    # With "never" it refuses a change without a word to its client.
    "deny": {"approvalPolicy": "on-request", "sandbox": "read-only"},
}
_DELTAS: dict[str, Kind] = {
    "item/agentMessage/delta": "text",
    "item/reasoning/summaryTextDelta": "reasoning",
    "item/reasoning/textDelta": "reasoning",
}
_READ = frozenset(
    {
        *("item/started", "item/completed", "item/reasoning/summaryPartAdded", "serverRequest/resolved"),
        *("turn/started", "turn/completed", "turn/plan/updated", "thread/tokenUsage/updated"),
        *("error", "mcpServer/startupStatus/updated"),
    }
)
_NOISE = re.compile(
    r"(item|thread|turn|account|remoteControl|hook|skills|app|model|modelProvider|project|mcpServer)/"
    r"|(config|guardian)?[wW]arning|deprecationNotice"
)
_SILENT_ITEMS = frozenset({"hookPrompt", "contextCompaction", "subAgentActivity", "sleep"})
_RETRY = re.compile(r"(\d{1,9})/(\d{1,9})")


class CodexState(RpcState):
    model: str | None = None
    turn: str | None = None
    last_turn: str | None = None
    # The total of tokens last counted for our thread. It may be reported again.
    counted: int = -1


_delta = msgspec.json.Decoder(Delta).decode
_params = msgspec.json.Decoder(Params).decode


class CodexConversation(RpcConversation[CodexState]):
    state_type = CodexState
    result_type = Result

    @property
    def listening(self) -> bool:
        return self.state.opened is not None

    @property
    def busy(self) -> bool:
        return bool(self.state.pending or self.state.turn or self.delegating or not self.talk.opened)

    def open(self) -> None:
        client = {"name": "runjournal", "version": "1"}
        self.request("initialize", {"clientInfo": client, "capabilities": {"experimentalApi": True}})

    def say(self, entry: int, text: str) -> None:
        # During a turn, this joins it.
        self.request("turn/start", {"threadId": self.state.opened, "input": [{"type": "text", "text": text}]})

    def reply(self, handle: Any, answer: Answer) -> bool:
        request_id, kind, asked = handle
        result: dict[str, Any] = {kind: "accept" if answer.approved else "decline"}
        if kind == "answers":
            result = {
                kind: {key: {"answers": [text]} for key, text in zip(asked, answer.answers, strict=False)}
            }
        elif kind == "permissions":
            result = {kind: asked if answer.approved else {}, "scope": "turn"}
        self.respond(request_id, result)
        return False

    def interrupt(self, unanswered: list[Any]) -> None:
        if self.state.turn:
            self.request("turn/interrupt", {"threadId": self.state.opened, "turnId": self.state.turn})

    def give_result(self, handle: Any, text: str, *, failed: bool) -> None:
        self.respond(
            handle[0], {"contentItems": [{"type": "inputText", "text": text}], "success": not failed}
        )

    def succeeded(self, method: str, result: Result) -> None:
        state, key = self.state, self.brief.options.get("api_key")
        match method:
            case "initialize":
                self.notify("initialized", {})
                self.request("account/read", {})
            # Unlike `codex exec`, the app server does not look for a key in its environment.
            case "account/read" if result.requires_openai_auth and key:
                self.request("account/login/start", {"type": "apiKey", "apiKey": key})
            case "account/read" if result.requires_openai_auth and result.account is None:
                self.fail("Codex has no account or key", login=True)
            case "account/read" | "account/login/start":
                self._open_thread()
            case "thread/start" | "thread/resume" if result.thread:
                state.opened, state.model = (
                    self.keep(result.thread.id),
                    result.model and self.stream.name(result.model),
                )
                self.announce_session(self.brief.label, result.thread.id, model=state.model)
            case "turn/start" if result.turn:
                self._begin_turn(result.turn)
            case "thread/start" | "thread/resume" | "turn/start":
                self.fail(f"Codex's response to {method} was not understood")

    def failed(self, method: str, error: RpcError) -> None:
        if method == "turn/start" and self.state.turn:
            self.stream.custom("agent.error", text=f"Codex did not take the message: {error}")
        elif method != "turn/interrupt":
            self.fail(str(error), session_lost=method == "thread/resume" and "no rollout" in error.message)

    def notified(self, method: str, params: Raw) -> None:
        if kind := _DELTAS.get(method):
            delta = _delta(params)
            if delta.delta:
                stream, key = self.stream, delta.item_id
                message = stream.find(kind, key) or stream.open_message(
                    kind, key, self.owner_of(delta.thread_id)
                )
                stream.write(message, delta.delta)
        elif method in _READ:
            self._notified(method, _params(params))
        elif not _NOISE.match(method):
            raise UnknownShape

    def misshapen(self, line: dict[str, Any]) -> None:
        if line.get("method") == "turn/completed":
            self.fail("The end of Codex's turn was not understood")
        super().misshapen(line)

    def requested(self, request_id: object, method: str, params: Raw) -> bool:
        asked, calls = _params(params), self.state.calls
        key, decision = self.stream.name(asked.item_id), [request_id, "decision", None]
        match method:
            case "item/commandExecution/requestApproval":
                self.ask(
                    decision,
                    "command_execution",
                    {"command": asked.command, "cwd": asked.cwd},
                    key,
                    asked.reason,
                )
            case "item/fileChange/requestApproval":
                self.ask(
                    decision, "file_change", calls[key].arguments if key in calls else {}, key, asked.reason
                )
            case "item/permissions/requestApproval":
                handle = [request_id, "permissions", self.keep(asked.permissions)]
                self.ask(handle, "request_permissions", asked.permissions, None, asked.reason)
            case "item/tool/requestUserInput" if asked.questions:
                handle = [request_id, "answers", self.keep([question.id for question in asked.questions])]
                self.ask(handle, "request_user_input", {}, None, None, asked.questions)
            case "mcpServer/elicitation/request" if asked.meta and "codex_approval_kind" in asked.meta:
                name, given = (
                    f"mcp__{asked.server_name}__{asked.meta.get('tool_name')}",
                    asked.meta.get("tool_params"),
                )
                # It does not say which call it is for.
                same = (
                    key
                    for key, call in calls.items()
                    if (call.name, call.arguments) == (name, self.shown(given))
                )
                self.ask([request_id, "action", None], name, given, next(same, None), asked.message)
            case "item/tool/call":
                self.call([request_id], asked.tool, asked.arguments)
            case _:
                return False
        return True

    def _open_thread(self) -> None:
        brief = self.brief
        config = {f"mcp_servers.{name}": _mcp_config(server) for name, server in brief.mcp_servers.items()}
        params: dict[str, Any] = {"cwd": brief.workdir, "model": brief.model, **_POLICIES[brief.permissions]}
        params["config"] = config | brief.options.get("config", {})
        if brief.session:
            self.request("thread/resume", {**params, "threadId": brief.session, "excludeTurns": True})
        else:
            tools = [{"type": "function", **tool} for tool in tool_list(brief.tools)]
            self.request("thread/start", {**params, "dynamicTools": tools})

    def _begin_turn(self, turn: Turn) -> None:
        if (turn_id := self.keep(turn.id)) not in (self.state.last_turn, self.state.turn):
            self.state.turn, self.state.verdict = turn_id, None
            if self.talk.halted:
                self.interrupt([])

    def _notified(self, method: str, params: Params) -> None:
        stream, state = self.stream, self.state
        ours = not params.thread_id or stream.name(params.thread_id) == state.session
        match method:
            case "item/started" | "item/completed" if params.item:
                self._item(params.item, params.thread_id, completed=method == "item/completed")
            case "item/reasoning/summaryPartAdded":
                if params.summary_index and (message := stream.find("reasoning", params.item_id)):
                    stream.write(message, "\n\n")
            case "serverRequest/resolved":
                self.withdraw(self.keep(params.request_id))
            case "turn/started" if params.turn:
                if ours:
                    self._begin_turn(params.turn)
                else:
                    self.delegate(params.thread_id or "", working=True)
            case "turn/completed" if params.turn and ours:
                self._end_turn(params.turn)
            case "turn/completed" if params.turn:
                if subagent := stream.find("subagent", params.thread_id or ""):
                    stream.close_messages(subagent.id)
                    stream.close_subagent(subagent, error=_trouble(params.turn))
                self.delegate(params.thread_id or "", working=False)
                self.proceed()
            case "turn/plan/updated":
                stream.custom("agent.plan", self.owner_of(params.thread_id), entries=params.plan)
            case "thread/tokenUsage/updated" if params.token_usage:
                self._count(params.token_usage, ours=ours)
            case "error" if isinstance(params.error, Problem):
                if params.will_retry:
                    self._retry(params.error, self.owner_of(params.thread_id))
            case "mcpServer/startupStatus/updated":
                if isinstance(params.error, str):
                    stream.custom("agent.error", text=params.error)
            case _:
                raise UnknownShape

    def _count(self, usage: TokenUsage, *, ours: bool) -> None:
        state, used, total = self.state, usage.last, usage.total.input_tokens + usage.total.output_tokens
        # A resumed thread begins by repeating its last count.
        if not ours or (state.turn and total != state.counted):
            counts = (
                used.input_tokens,
                used.output_tokens,
                used.cached_input_tokens,
                used.cache_write_input_tokens,
            )
            state.usage = add_usage(state.usage, "openai", state.model, *counts)
        state.counted = total if ours else state.counted

    def _retry(self, problem: Problem, owner: str | None) -> None:
        self.stream.abandon_messages(owner)
        attempt, most = (
            map(int, found.groups()) if (found := _RETRY.search(problem.message)) else (None, None)
        )
        cause = problem.additional_details or problem.message
        self.stream.custom("agent.retry", owner, attempt=attempt, maxAttempts=most, error=cause)

    def _end_turn(self, turn: Turn) -> None:
        state, trouble = self.state, _trouble(turn)
        self.stream.close_messages(None)
        if trouble and turn.error and "401" in str(turn.error.codex_error_info):
            trouble = f"{trouble}\n{self.brief.login_hint}"
        state.verdict = Verdict(error=trouble and self.reason(trouble))
        state.turn, state.last_turn = None, self.keep(turn.id)
        self.proceed()

    def _item(self, item: Item, thread_id: str | None, *, completed: bool) -> None:
        stream, key = self.stream, item.id
        if item.type in ("agentMessage", "plan", "reasoning"):
            kind: Kind = "reasoning" if item.type == "reasoning" else "text"
            if completed and not stream.find(kind, key):
                stream.whole_message(kind, item.text or "\n\n".join(item.summary), self.owner_of(thread_id))
            elif completed:
                stream.close_key(kind, key)
        elif item.type == "userMessage":
            # A message during a turn cuts off the answer that is streaming, and the model forgets that.
            stream.abandon_messages(self.owner_of(thread_id))
        # A search's query is known only at its end.
        elif item.type not in _SILENT_ITEMS and (completed or item.type != "web_search"):
            if not stream.find("tool", key):
                name, given = (
                    (item.tool, item.arguments) if item.type == "dynamicToolCall" else codex.call_of(item)
                )
                arguments = msgspec.json.encode(given)
                if not completed and item.type in ("file_change", "mcp_tool_call"):
                    self.remember(key, name, msgspec.json.decode(arguments))
                stream.whole_call(key, name, arguments.decode(errors="replace"), self.owner_of(thread_id))
            if completed:
                for child in item.receivers if item.tool == "spawnAgent" else ():
                    if not stream.find("subagent", child):
                        stream.open_subagent(child, "agent", item.prompt, self.owner_of(thread_id), key)
                self.state.calls.pop(stream.name(key), None)
                stream.result(key, codex.result_of(item), failed=item.status != "completed")


def _trouble(turn: Turn) -> str | None:
    if turn.status == "completed":
        return None
    return (turn.error and turn.error.message) or f"Codex's turn was {turn.status}."


def _mcp_config(server: McpServer) -> dict[str, Any]:
    if server.url:
        return {"url": server.url, "http_headers": server.headers}
    return {"command": server.command, "args": server.args, "env": server.env}
