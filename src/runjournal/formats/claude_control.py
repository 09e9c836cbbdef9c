"""Claude Code's `--input-format stream-json`: its one-way output, and control requests both ways."""

from hashlib import sha256
from typing import Any

import msgspec
from msgspec import Struct

from runjournal.formats import claude_lines as cl
from runjournal.formats import mcp
from runjournal.formats.claude import ClaudeState, ClaudeTranslator
from runjournal.formats.conversation import DENIED, AgentQuestion, Conversation
from runjournal.formats.translator import Verdict
from runjournal.talk import Answer

_ASKS_THE_USER = "AskUserQuestion"
# As long as `claude -p` waits for one. With its stdin open it would wait for ever.
_BACKGROUND_WAIT_S = 600.0


class Request(Struct):
    subtype: str
    tool_name: str = ""
    tool_use_id: str | None = None
    input: dict[str, Any] = {}
    decision_reason: str | None = None
    message: mcp.McpMessage | str | None = None


class RequestLine(cl.TypedLine, tag="control_request"):
    request_id: str
    request: Request


class Response(Struct):
    subtype: str = "success"
    request_id: str = ""
    error: str = ""


class ResponseLine(cl.TypedLine, tag="control_response"):
    response: Response


class CancelLine(cl.TypedLine, tag="control_cancel_request"):
    request_id: str


class LifecycleLine(cl.TypedLine, tag="command_lifecycle"):
    command_uuid: str
    state: str


class KeepAliveLine(cl.TypedLine, tag="keep_alive"):
    pass


class ProgressLine(cl.TypedLine, tag="tool_progress"):
    pass


class ClaudeConversation(Conversation[ClaudeState], ClaudeTranslator):
    line_decoder = msgspec.json.Decoder(
        cl.Line | RequestLine | ResponseLine | CancelLine | LifecycleLine | KeepAliveLine | ProgressLine
    )

    listening = True

    @property
    def busy(self) -> bool:
        state = self.state
        return state.working or bool(state.background_tasks or state.queued)

    @property
    def final_verdict(self) -> Verdict | None:
        """A shell in the background may never end, so the host's patience runs from the last result."""
        state = self.state
        idle = not (state.working or state.queued or state.background_tasks > state.background_shells)
        return state.verdict if idle else None

    @property
    def linger_s(self) -> float | None:
        return _BACKGROUND_WAIT_S if self.busy else None

    def open(self) -> None:
        self._control("initialize", **({"sdkMcpServers": [mcp.SERVER]} if self.brief.tools else {}))

    def say(self, entry: int, text: str) -> None:
        # It drops a message whose id its conversation has seen.
        digits = sha256(f"{self.brief.seed} {entry}".encode()).hexdigest()
        uuid = f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-8{digits[17:20]}-{digits[20:32]}"
        self.state.queued.append(uuid)
        self.send({"type": "user", "uuid": uuid, "message": {"role": "user", "content": text}})

    def reply(self, handle: Any, answer: Answer) -> bool:
        request_id, asked = handle
        decision: dict[str, Any] = {"behavior": "allow"}
        if not answer.approved:
            decision = {"behavior": "deny", "message": f"{DENIED} {answer.text}".strip()}
        elif asked:
            texts = [question["question"] for question in asked["questions"]]
            decision["updatedInput"] = {**asked, "answers": dict(zip(texts, answer.answers, strict=False))}
        self._respond(request_id, response=decision)
        return True

    def interrupt(self, unanswered: list[Any]) -> None:
        self._control("interrupt")

    def give_result(self, handle: Any, text: str, *, failed: bool) -> None:
        self._respond(handle[0], response={"mcp_response": mcp.call_response(handle[1], text, failed=failed)})

    def misshapen(self, line: dict[str, Any]) -> None:
        if line.get("type") == "control_request":
            self._refuse(self.keep(line.get("request_id")))
        super().misshapen(line)

    def other(self, line: object) -> None:
        match line:
            case RequestLine():
                self._requested(self.keep(line.request_id), line.request)
            case CancelLine():
                self.withdraw(self.keep(line.request_id))
            case ResponseLine(Response("error", "initialize", error)):
                self.state.working, self.state.queued = False, []
                self.fail(error or "Claude Code could not start.")
            case LifecycleLine():
                state = self.state
                state.reports_queue = True
                if line.state != "queued" and line.command_uuid in state.queued:
                    state.queued.remove(line.command_uuid)
                    state.working |= line.state == "started"
                    self.proceed()

    def _result(self, line: cl.ResultLine) -> None:
        super()._result(line)
        if not self.state.reports_queue:
            self.state.queued.clear()
        self.proceed()

    def _requested(self, request_id: str, request: Request) -> None:
        if request.subtype == "can_use_tool":
            asks = request.tool_name == _ASKS_THE_USER
            questions = msgspec.convert(request.input.get("questions"), list[AgentQuestion]) if asks else []
            handle = [request_id, self.keep(request.input) if asks else None]
            self.ask(
                handle,
                request.tool_name,
                request.input,
                request.tool_use_id,
                request.decision_reason,
                questions,
            )
        elif request.subtype != "mcp_message" or not isinstance(message := request.message, mcp.McpMessage):
            self._refuse(request_id)
        elif message.method == "tools/call":
            self.call([request_id, self.keep(message.id)], message.params.name, message.params.arguments)
        else:
            self._respond(
                request_id, response={"mcp_response": mcp.response(self.keep(message), self.brief.tools)}
            )

    def _control(self, subtype: str, **fields: object) -> None:
        self.send(
            {"type": "control_request", "request_id": subtype, "request": {"subtype": subtype, **fields}}
        )

    def _refuse(self, request_id: object) -> None:
        self._respond(request_id, "error", error="This client does not support that request.")

    def _respond(self, request_id: object, subtype: str = "success", **fields: object) -> None:
        self.send(
            {"type": "control_response", "response": {"subtype": subtype, "request_id": request_id, **fields}}
        )
