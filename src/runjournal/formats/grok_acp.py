"""ACP with Grok Build's extensions: retries, questions, plans to approve, and the host's tools."""

from typing import Any

import msgspec
from msgspec import Raw, Struct

from runjournal.formats import mcp
from runjournal.formats.acp import AcpConversation, Update
from runjournal.formats.conversation import AgentQuestion
from runjournal.talk import Answer


class Retry(Struct):
    update: str = msgspec.field(default="", name="sessionUpdate")
    type: Any = None
    attempt: Any = None
    max_retries: Any = None
    reason: Any = None


class Params(Struct, rename="camel"):
    session_id: str = ""
    update: Retry | None = None
    tool_call_id: str | None = None
    questions: list[AgentQuestion] = []
    plan_content: str | None = None
    message: mcp.McpMessage | None = None


_params = msgspec.json.Decoder(Params).decode


class GrokConversation(AcpConversation):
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
        if method != "_x.ai/session_notification":
            return super().notified(method, params)
        told = _params(params)
        if (retry := told.update) and (retry.update, retry.type) == ("retry_state", "retrying"):
            owner = self.owner_of(told.session_id)
            self.stream.abandon_messages(owner)
            self.stream.custom(
                "agent.retry", owner, attempt=retry.attempt, maxAttempts=retry.max_retries, error=retry.reason
            )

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
