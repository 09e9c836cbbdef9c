"""The Agent Client Protocol, version 1, as a client with no file system or terminal of its own."""

from typing import Any

import msgspec
from msgspec import Raw, Struct

from runjournal.formats import acp_lines as al
from runjournal.formats.rpc import RpcConversation, RpcError, RpcState
from runjournal.formats.stream import Kind
from runjournal.formats.translator import UnknownShape, Verdict
from runjournal.formats.usage import add_usage
from runjournal.records import Usage
from runjournal.talk import Answer, McpServer

_AUTH_REQUIRED = -32000
_CHUNKS: dict[str, Kind] = {"agent_message_chunk": "text", "agent_thought_chunk": "reasoning"}
_NOISE = frozenset(
    f"{name}_update" for name in ("available_commands", "current_mode", "config_option", "session_info")
) | {"user_message_chunk"}
_SHORT_OF_THE_END = {"max_tokens": "max-tokens", "max_turn_requests": "max-turns"}


class Early(Struct):
    """A request for permission that came before the input of its call. It is masked."""

    key: str
    handle: Any
    arguments: Any


class AcpState(RpcState):
    model: str | None = None
    message_id: str | None = None
    denied: bool = False
    # Grok Build's own turns, to read what a sub-agent has found: those announced, and one under way.
    wakes: list[str] = msgspec.field(default_factory=list)
    woken: bool = False
    early: Early | None = None
    last_done: str | None = None
    # What the conversation had cost before this run, where that is known.
    earlier_cost: float | None = None


_notice = msgspec.json.Decoder(al.Notice).decode


class AcpConversation(RpcConversation[AcpState]):
    state_type = AcpState
    result_type = al.Result

    @property
    def listening(self) -> bool:
        # A prompt during a turn means something else to each agent, so a message waits for the turn's end.
        return self.state.opened is not None and not self.state.pending and not self.state.woken

    @property
    def busy(self) -> bool:
        return bool(self.state.pending or self.state.woken or self.delegating or not self.talk.opened)

    def open(self) -> None:
        client = {"name": "runjournal", "version": "1"}
        self.request("initialize", {"protocolVersion": 1, "clientCapabilities": {}, "clientInfo": client})

    def say(self, entry: int, text: str) -> None:
        self.state.denied = False
        self.request(
            "session/prompt", {"sessionId": self.state.opened, "prompt": [{"type": "text", "text": text}]}
        )

    def reply(self, handle: Any, answer: Answer) -> bool:
        self.state.denied |= not answer.approved
        chosen = handle[1] if answer.approved else handle[2]
        outcome = {"outcome": "cancelled"} if chosen is None else {"outcome": "selected", "optionId": chosen}
        self.respond(handle[0], {"outcome": outcome})
        return False

    def interrupt(self, unanswered: list[Any]) -> None:
        if self.state.opened:
            self.notify("session/cancel", {"sessionId": self.state.opened})
        self._cancel(unanswered)

    def _cancel(self, unanswered: list[Any]) -> None:
        early, self.state.early = self.state.early, None
        for handle in [*unanswered, early.handle] if early else unanswered:
            self.reply([*handle[:2], None], Answer("", False))

    def session_params(self) -> dict[str, Any]:
        servers = [_mcp_server(name, server) for name, server in self.brief.mcp_servers.items()]
        return {"cwd": self.brief.workdir, "mcpServers": servers}

    def succeeded(self, method: str, result: al.Result) -> None:
        if method == "initialize":
            self._open_session(result)
        elif method in ("session/new", "session/load", "session/resume"):
            self._configure(result.session_id or self.brief.session, result)
        elif method == "session/prompt":
            self.end_turn(result.stop_reason, result.usage or (result.meta.usage if result.meta else None))

    def failed(self, method: str, error: RpcError) -> None:
        login = error.code == _AUTH_REQUIRED
        if method == "session/prompt" and not login:
            self._close_turn()
            hint = f"\n{self.brief.login_hint}" if error.code == 401 or "(401)" in str(error) else ""
            self.state.verdict = Verdict(error=self.reason(f"{error}{hint}"))
        elif method in ("session/load", "session/resume") and not login:
            self.fail(f"The conversation could not be resumed ({error})", session_lost=True)
        else:
            self.fail(str(error), login=login)

    def notified(self, method: str, params: Raw) -> None:
        if method != "session/update":
            # An extension's names begin with "_", and a client is to ignore those that it does not know.
            if not method.startswith("_"):
                raise UnknownShape
            return
        notice = _notice(params)
        update = notice.update
        if self.state.opened is None and update.session_update != "usage_update":
            # A session that is being loaded repeats its history.
            return
        if (kind := _CHUNKS.get(update.session_update)) and isinstance(update.content, al.Content):
            self._chunk(kind, update, notice.session_id)
        elif update.session_update in ("tool_call", "tool_call_update"):
            self._tool(update, notice.session_id)
        elif update.session_update == "plan":
            self.stream.custom("agent.plan", self.owner_of(notice.session_id), entries=update.entries)
        elif update.session_update == "usage_update":
            self._cost(update.cost)
        elif update.session_update not in _NOISE:
            raise UnknownShape

    def requested(self, request_id: object, method: str, params: Raw) -> bool:
        if method != "session/request_permission":
            return False
        asked = msgspec.json.decode(params, type=al.Permission)
        call, kinds = asked.tool_call, {choice.kind: choice.option_id for choice in asked.options}
        # Never "always", which would answer for other calls too, unless there is no other yes.
        allow = kinds.get("allow_once", kinds.get("allow_always"))
        handle = [request_id, self.keep(allow), self.keep(kinds.get("reject_once"))]
        key = self.stream.name(call.tool_call_id)
        known, begun = self.state.calls.get(key), self.stream.find("tool", key)
        if begun and not begun.closed and self.brief.options.get("asks_early") and not self.state.early:
            # Nobody can judge a call without its input.
            self.state.early = Early(key, handle, self.shown(call.raw_input))
            return True
        name = known.name if known else al.name_of(call)
        arguments = call.raw_input or (known and known.arguments) or al.described(call)
        if not begun:
            self._tool(call, asked.session_id)
        if call.raw_input:
            self._write_arguments(key, call.raw_input)
        if self.needs_no_approval(call):
            self.reply(handle, Answer("", True))
        else:
            self.ask(handle, name, arguments, key)
        return True

    def needs_no_approval(self, call: al.Update) -> bool:
        return False

    def _open_session(self, agent: al.Result) -> None:
        can, session = agent.agent_capabilities, self.brief.session
        if agent.protocol_version != 1:
            self.fail(f"The agent speaks version {agent.protocol_version} of ACP, and this client version 1")
        elif session and ("resume" in can.session_capabilities or can.load_session):
            method = "session/resume" if "resume" in can.session_capabilities else "session/load"
            self.request(method, {"sessionId": session, **self.session_params()})
        else:
            if session:
                self.stream.custom(
                    "agent.error", text="This agent cannot resume, so it begins a new conversation."
                )
            self.state.earlier_cost = 0
            self.request("session/new", self.session_params())

    def _configure(self, session: str | None, opened: al.Result) -> None:
        if not session:
            return self.fail("The agent opened no session")
        state, wanted = self.state, self.brief.model
        setting = next((each for each in opened.config_options or [] if each.category == "model"), None)
        current = setting.current_value if setting else opened.models and opened.models.current_model_id
        state.opened, state.model = (
            self.keep(session),
            wanted or (self.stream.name(str(current)) if current else None),
        )
        self.announce_session(self.brief.label, session, model=state.model)
        if wanted and wanted != current and setting:
            choice = {"sessionId": state.opened, "configId": self.keep(setting.id), "value": wanted}
            self.request("session/set_config_option", choice)
        elif wanted and wanted != current:
            self.request("session/set_model", {"sessionId": state.opened, "modelId": wanted})

    def _chunk(self, kind: Kind, update: al.Update, session: str) -> None:
        if not (text := str(update.content)):
            return
        stream, state = self.stream, self.state
        message = stream.find(kind, session)
        renamed = update.message_id not in (None, state.message_id) and stream.name(update.message_id or "")
        if not message or (renamed and renamed != state.message_id):
            owner = self.owner_of(session)
            stream.close_messages(owner)
            message, state.message_id = stream.open_message(kind, session, owner), renamed or state.message_id
        stream.write(message, text)

    def _tool(self, update: al.Update, session: str) -> None:
        stream, state, key = self.stream, self.state, self.stream.name(update.tool_call_id)
        given, known = update.raw_input, state.calls.get(key)
        if not stream.find("tool", key):
            # Gemini reports a call that it refuses only by its failure. Any other is a late word.
            late = update.status != "failed" or key == state.last_done
            if late and update.session_update == "tool_call_update":
                return
            known = self.remember(key, al.name_of(update), al.described(update) if given is None else given)
            owner = self.owner_of(session)
            stream.close_messages(owner)
            stream.open_tool(key, known.name, owner)
        elif known and given and given != known.arguments and not update.content:
            known = self.remember(key, known.name, given)
        starts = update.session_update == "tool_call"
        # The input of a pending call may still be partial.
        if update.status != "pending" or (given is None and starts):
            first = al.described(update) if starts else known and known.arguments
            self._write_arguments(key, first if given is None else given)
            if (early := state.early) and early.key == key:
                state.early, name = None, known.name if known else "tool"
                self.ask(early.handle, name, early.arguments or (known and known.arguments) or {}, key)
        if update.status in ("completed", "failed"):
            state.calls.pop(key, None)
            state.last_done = key
            failed = update.status == "failed" or al.exited_badly(update)
            stream.result(key, al.result_of(update), failed=failed)

    def _write_arguments(self, key: str, arguments: object) -> None:
        if (call := self.stream.find("tool", key)) and not call.closed:
            self.stream.write(call, msgspec.json.encode(arguments or {}).decode())
            self.stream.close(call)

    def _cost(self, cost: al.Cost | None) -> None:
        state = self.state
        if cost and cost.currency == "USD":
            if "session/prompt" not in state.pending.values() and state.usage is None:
                state.earlier_cost = cost.amount
            elif state.earlier_cost is not None:
                state.usage = state.usage or Usage()
                state.usage.cost_usd = round(max(cost.amount - state.earlier_cost, 0), 9)

    def _close_turn(self) -> None:
        self.stream.close_messages(None)
        if not self.state.delegates:
            self._cancel([asked.handle for asked in self.talk.asked.values()])
            self.withdraw_all()
            self.stream.finish_subagents()

    def count(self, used: al.Counts | None) -> None:
        state = self.state
        if used:
            # Agents differ on whether the input includes what was cached. The total always does.
            read = max(used.input_tokens, used.total_tokens - used.output_tokens)
            cache = used.cached_read_tokens or 0, used.cached_write_tokens or 0
            state.usage = add_usage(
                state.usage, self.brief.label, state.model, read, used.output_tokens, *cache
            )

    def end_turn(self, reason: str, used: al.Counts | None) -> None:
        state = self.state
        self._close_turn()
        self.count(used)
        if reason == "end_turn" or reason in _SHORT_OF_THE_END:
            state.verdict = Verdict(finish_reason=_SHORT_OF_THE_END.get(reason))
        elif reason == "cancelled" and state.denied:
            state.verdict = Verdict(finish_reason="denial")
        else:
            state.verdict = Verdict(
                error=self.reason(f"The agent stopped its turn: {reason or 'no reason given'}")
            )


def _mcp_server(name: str, server: McpServer) -> dict[str, Any]:
    pairs = [{"name": key, "value": value} for key, value in (server.headers or server.env).items()]
    if server.url:
        return {"type": "http", "name": name, "url": server.url, "headers": pairs}
    return {"name": name, "command": server.command, "args": server.args, "env": pairs}
