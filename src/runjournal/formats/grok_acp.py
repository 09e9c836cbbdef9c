"""ACP with Grok Build's extensions: retries, sub-agents, questions, plans, and the host's tools."""

from typing import Any

import msgspec
from msgspec import Raw, Struct

from runjournal.formats import mcp
from runjournal.formats.acp import AcpConversation
from runjournal.formats.acp_lines import Counts, Update
from runjournal.formats.conversation import AgentQuestion
from runjournal.formats.translator import Verdict
from runjournal.limits import OPEN_ITEMS
from runjournal.talk import Answer

_WAKE = "subagent-completed-"


class Notice(Struct):
    update: str = msgspec.field(default="", name="sessionUpdate")
    type: Any = None
    attempt: Any = None
    max_retries: Any = None
    reason: Any = None
    child_session_id: str = ""
    subagent_type: str | None = None
    description: Any = None
    status: Any = None
    output: Any = None
    will_wake: bool = False
    prompt_id: str = ""
    stop_reason: Any = None
    usage: Raw = Raw(b"null")


class Params(Struct, rename="camel"):
    session_id: str = ""
    update: Notice | None = None
    running_prompt_id: str | None = None
    tool_call_id: str | None = None
    questions: list[AgentQuestion] = []
    plan_content: str | None = None
    message: mcp.McpMessage | None = None


_params = msgspec.json.Decoder(Params).decode


class GrokConversation(AcpConversation):
    @property
    def busy(self) -> bool:
        return super().busy or bool(self.state.wakes)

    @property
    def final_verdict(self) -> Verdict | None:
        # A turn that is announced may never begin, so the host's patience runs meanwhile.
        return self.state.verdict if self.talk.closed or not super().busy else None

    def session_params(self) -> dict[str, Any]:
        # The hint makes the first prompt wait for MCP servers. The modes override the user's own default.
        meta = {"startupHints": {"nonInteractive": True}, "autoMode": False}
        meta["yoloMode"] = self.brief.permissions == "allow"
        if self.brief.tools:
            meta["x.ai/mcp/servers"] = [{"name": mcp.SERVER, "serverId": mcp.SERVER}]
        return {**super().session_params(), "_meta": meta}

    def needs_no_approval(self, call: Update) -> bool:
        given = call.raw_input if isinstance(call.raw_input, dict) else {}
        ours = [f"{mcp.SERVER}__{tool.name}" for tool in self.brief.tools]
        return given.get("variant") == "UseTool" and given.get("tool_name") in ours

    def reply(self, handle: Any, answer: Answer) -> bool:
        if not isinstance(asked := handle[1], list):
            return super().reply(handle, answer)
        result: dict[str, Any] = {"outcome": "cancelled"}
        if answer.approved and asked:
            result = {
                "outcome": "accepted",
                "answers": {q: [a] for q, a in zip(asked, answer.answers, strict=False)},
            }
        elif answer.approved:
            result = {"outcome": "approved"}
        self.state.denied |= not answer.approved
        self.respond(handle[0], result)
        return False

    def give_result(self, handle: Any, text: str, *, failed: bool) -> None:
        self.respond(handle[0], mcp.call_response(handle[1], text, failed=failed))

    def notified(self, method: str, params: Raw) -> None:
        if method == "_x.ai/queue/changed":
            return self._queue_changed(_params(params))
        if method != "_x.ai/session_notification":
            return super().notified(method, params)
        told, stream, state = _params(params), self.stream, self.state
        notice = told.update
        if notice is None or state.opened is None:
            return
        child = notice.child_session_id
        match notice.update:
            case "retry_state" if notice.type == "retrying":
                owner = self.owner_of(told.session_id)
                stream.abandon_messages(owner)
                counts = {"attempt": notice.attempt, "maxAttempts": notice.max_retries}
                stream.custom("agent.retry", owner, **counts, error=notice.reason)
            case "subagent_spawned" if child:
                if not stream.find("subagent", child):
                    about = notice.description if isinstance(notice.description, str) else None
                    owner = self.owner_of(told.session_id)
                    stream.open_subagent(child, notice.subagent_type or "agent", about, owner, None)
                self.delegate(child, working=True)
            case "subagent_finished":
                if subagent := stream.find("subagent", child):
                    error = None if notice.status == "completed" else str(notice.output or notice.status)
                    stream.close_messages(subagent.id)
                    stream.close_subagent(subagent, error=error, result=notice.output)
                self.delegate(child, working=False)
                if notice.will_wake:
                    state.wakes = [*state.wakes, stream.name(_WAKE + child)][-OPEN_ITEMS:]
                self.proceed()
            case "turn_completed":
                self._turn_completed(notice, told.session_id)

    def _turn_completed(self, notice: Notice, session: str) -> None:
        state, used = self.state, msgspec.json.decode(notice.usage, type=Counts | None)
        if subagent := self.stream.find("subagent", session):
            # The usage of a turn includes that of the sub-agents that end within it.
            if not (state.pending or state.woken or subagent.owner):
                self.count(used)
        elif notice.prompt_id.startswith(_WAKE):
            state.woken = False
            self.end_turn(str(notice.stop_reason), used)
            self.proceed()

    def _queue_changed(self, told: Params) -> None:
        state, running = self.state, self.stream.name(told.running_prompt_id or "")
        if running in state.wakes:
            state.wakes.remove(running)
            state.woken = self.stream.name(told.session_id) == state.session
            self.proceed()

    def requested(self, request_id: object, method: str, params: Raw) -> bool:
        if not method.startswith("_x.ai/"):
            return super().requested(request_id, method, params)
        asked = _params(params)
        match method.removeprefix("_x.ai/"), asked.message:
            case "ask_user_question", _ if asked.questions:
                handle = [request_id, self.keep([question.question for question in asked.questions])]
                self.ask(handle, "ask_user_question", {}, asked.tool_call_id, None, asked.questions)
            case "exit_plan_mode", _:
                self.ask([request_id, []], "exit_plan_mode", {"plan": asked.plan_content}, asked.tool_call_id)
            case "mcp/sdk_call", mcp.McpMessage("tools/call") as message:
                self.call([request_id, self.keep(message.id)], message.params.name, message.params.arguments)
            case "mcp/sdk_call", mcp.McpMessage() as message:
                self.respond(request_id, mcp.response(self.keep(message), self.brief.tools))
            case _:
                return False
        return True
