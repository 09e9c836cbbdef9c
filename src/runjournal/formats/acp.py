"""The Agent Client Protocol, version 1, as a client with no file system or terminal of its own."""

import posixpath
import re
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw, Struct, field

from runjournal.formats.rpc import RpcConversation, RpcError, RpcState
from runjournal.formats.stream import Kind
from runjournal.formats.translator import UnknownShape, Verdict
from runjournal.formats.usage import Tokens, add_usage
from runjournal.records import Usage
from runjournal.talk import Answer, McpServer

_AUTH_REQUIRED = -32000
_CHUNKS: dict[str, Kind] = {"agent_message_chunk": "text", "agent_thought_chunk": "reasoning"}
_NOISE = frozenset(
    f"{name}_update" for name in ("available_commands", "current_mode", "config_option", "session_info")
) | {"user_message_chunk"}
_SHORT_OF_THE_END = {"max_tokens": "max-tokens", "max_turn_requests": "max-turns"}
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


class AcpState(RpcState):
    model: str | None = None
    message_id: str | None = None
    denied: bool = False
    # What the conversation had cost before this run, where that is known.
    earlier_cost: float | None = None


_notice = msgspec.json.Decoder(Notice).decode


class AcpConversation(RpcConversation[AcpState]):
    state_type = AcpState
    result_type = Result

    @property
    def listening(self) -> bool:
        # A prompt during a turn means something else to each agent, so a message waits for the turn's end.
        return self.state.opened is not None and not self.state.pending

    @property
    def busy(self) -> bool:
        return bool(self.state.pending or not self.talk.opened)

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
        for handle in unanswered:
            self.reply([*handle[:2], None], Answer("", False))

    def session_params(self) -> dict[str, Any]:
        servers = [_mcp_server(name, server) for name, server in self.brief.mcp_servers.items()]
        return {"cwd": self.brief.workdir, "mcpServers": servers}

    def succeeded(self, method: str, result: Result) -> None:
        if method == "initialize":
            self._open_session(result)
        elif method in ("session/new", "session/load", "session/resume"):
            self._configure(result.session_id or self.brief.session, result)
        elif method == "session/prompt":
            self._end_turn(result)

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
        if (kind := _CHUNKS.get(update.session_update)) and isinstance(update.content, Content):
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
        asked = msgspec.json.decode(params, type=Permission)
        call, kinds = asked.tool_call, {choice.kind: choice.option_id for choice in asked.options}
        # Never "always", which would answer for other calls too, unless there is no other yes.
        allow = kinds.get("allow_once", kinds.get("allow_always"))
        handle = [request_id, self.keep(allow), self.keep(kinds.get("reject_once"))]
        known = self.state.calls.get(self.stream.name(call.tool_call_id))
        name = known.name if known else _name(call)
        arguments = call.raw_input or (known and known.arguments) or _described(call)
        if not self.stream.find("tool", call.tool_call_id):
            self._tool(call, asked.session_id)
        if arguments and call.raw_input:
            self._write_arguments(call.tool_call_id, arguments)
        if self.needs_no_approval(call):
            self.reply(handle, Answer("", True))
        else:
            self.ask(handle, name, arguments, call.tool_call_id)
        return True

    def needs_no_approval(self, call: Update) -> bool:
        """An agent that can only ask for all tools or none need not ask to read its own workspace."""
        if not self.brief.options.get("free_reads") or call.kind not in ("read", "search"):
            return False
        given = call.raw_input if isinstance(call.raw_input, dict) else {}
        paths = [location.path for location in call.locations or []]
        paths += [str(value) for name, value in given.items() if "path" in name.lower()]
        root = self.brief.workdir.rstrip("/") + "/"
        full = [posixpath.normpath(posixpath.join(root, path)) + "/" for path in paths]
        return bool(full or call.kind == "search") and all(
            p.startswith(root) and ".env" not in p for p in full
        )

    def _open_session(self, agent: Result) -> None:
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

    def _configure(self, session: str | None, opened: Result) -> None:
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

    def _chunk(self, kind: Kind, update: Update, session: str) -> None:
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

    def _tool(self, update: Update, session: str) -> None:
        stream, key, calls = self.stream, update.tool_call_id, self.state.calls
        done = update.status in ("completed", "failed")
        if not stream.find("tool", key):
            if update.session_update == "tool_call_update":
                # A late word on a call that has its result, or whose start was a skipped line.
                return
            name = _name(update)
            self.remember(key, name, _described(update) if update.raw_input is None else update.raw_input)
            owner = self.owner_of(session)
            stream.close_messages(owner)
            stream.open_tool(key, name, owner)
        # The input of a pending call may still be partial.
        if update.status != "pending" or (update.raw_input is None and update.session_update == "tool_call"):
            known = calls.get(stream.name(key))
            first = _described(update) if update.session_update == "tool_call" else known and known.arguments
            self._write_arguments(key, first if update.raw_input is None else update.raw_input)
        for approval in (
            asked for asked in self.talk.asked.values() if update.raw_input and not asked.approval.input
        ):
            # OpenCode may ask before it has said what the input is.
            if approval.approval.tool_call_id == stream.call_id(key):
                approval.approval = msgspec.structs.replace(
                    approval.approval, input=self.shown(update.raw_input)
                )
        if done:
            calls.pop(stream.name(key), None)
            stream.result(key, _result(update), failed=update.status == "failed" or _exited_badly(update))

    def _write_arguments(self, key: str, arguments: object) -> None:
        if (call := self.stream.find("tool", key)) and not call.closed:
            self.stream.write(call, msgspec.json.encode(arguments or {}).decode())
            self.stream.close(call)

    def _cost(self, cost: Cost | None) -> None:
        state = self.state
        if cost and cost.currency == "USD":
            if "session/prompt" not in state.pending.values() and state.usage is None:
                state.earlier_cost = cost.amount
            elif state.earlier_cost is not None:
                state.usage = state.usage or Usage()
                state.usage.cost_usd = round(max(cost.amount - state.earlier_cost, 0), 9)

    def _close_turn(self) -> None:
        self.withdraw_all()
        self.stream.close_messages(None)
        self.stream.finish_subagents()

    def _end_turn(self, result: Result) -> None:
        state, reason = self.state, result.stop_reason
        self._close_turn()
        if used := result.usage or (result.meta and result.meta.usage):
            # Agents differ on whether the input includes what was cached. The total always does.
            read = max(used.input_tokens, used.total_tokens - used.output_tokens)
            cache = used.cached_read_tokens or 0, used.cached_write_tokens or 0
            state.usage = add_usage(
                state.usage, self.brief.label, state.model, read, used.output_tokens, *cache
            )
        if reason == "end_turn" or reason in _SHORT_OF_THE_END:
            state.verdict = Verdict(finish_reason=_SHORT_OF_THE_END.get(reason))
        elif reason == "cancelled" and state.denied:
            state.verdict = Verdict(finish_reason="denial")
        else:
            state.verdict = Verdict(
                error=self.reason(f"The agent stopped its turn: {reason or 'no reason given'}")
            )


def _name(call: Update) -> str:
    """ACP gives a call only a title for people. Most agents begin it, or the id, with the tool's name."""
    prefix, found, _ = call.tool_call_id.rpartition("__")
    name = prefix if found else call.title if call.raw_input is not None else None
    return name if name and _NAME.fullmatch(name) else call.kind or "tool"


def _described(call: Update) -> dict[str, Any]:
    """In place of the input, for an agent that gives none."""
    parts = call.content if isinstance(call.content, list) else []
    changes = [msgspec.to_builtins(part) for part in parts if part.type == "diff"]
    about = {"command" if call.kind == "execute" else "description": call.title, "changes": changes}
    return {name: value for name, value in about.items() if value}


def _result(call: Update) -> str:
    parts = call.content if isinstance(call.content, list) else []
    raw = bytes(call.raw_output).decode(errors="replace")
    return "\n".join(map(str, parts)) if parts or raw == "null" else raw


def _exited_badly(call: Update) -> bool:
    try:
        return msgspec.json.decode(call.raw_output, type=Output).failed()
    except (ValueError, RecursionError):
        return False


def _mcp_server(name: str, server: McpServer) -> dict[str, Any]:
    pairs = [{"name": key, "value": value} for key, value in (server.headers or server.env).items()]
    if server.url:
        return {"type": "http", "name": name, "url": server.url, "headers": pairs}
    return {"name": name, "command": server.command, "args": server.args, "env": pairs}
