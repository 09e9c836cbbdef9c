"""A conversation in JSON-RPC, as Codex's app server and ACP agents hold it."""

from abc import abstractmethod
from contextlib import suppress
from typing import Any, ClassVar, TypeVar

import msgspec
from msgspec import Raw, Struct

from runjournal.formats.conversation import Conversation
from runjournal.formats.translator import State, UnknownShape
from runjournal.limits import OPEN_ITEMS


class RpcError(Struct):
    code: int = 0
    message: str = ""
    data: Any = None

    def __str__(self) -> str:
        data, message = self.data, self.message
        # Gemini passes on the body of its vendor's error.
        with suppress(ValueError, RecursionError):
            message = msgspec.json.decode(message, type=_Body).error.message or message
        detail = data.get("details") or data.get("message") if isinstance(data, dict) else data
        text = f"{message}: {detail}" if isinstance(detail, str) and detail else message
        # Agents call everything that, a wrong key too.
        return text.removeprefix("Internal error: ") or "an error"


class _Body(Struct):
    error: RpcError


class RpcLine(Struct, gc=False):
    method: str | None = None
    id: int | str | None = None
    params: Raw = Raw(b"{}")
    result: Raw = Raw(b"null")
    error: RpcError | None = None


class OpenCall(Struct):
    """A tool call that an approval may yet be asked for. It is masked."""

    name: str
    arguments: Any


class RpcState(State):
    requests: int = 0
    # The method of each of our requests that has had no response.
    pending: dict[int, str] = msgspec.field(default_factory=dict)
    calls: dict[str, OpenCall] = msgspec.field(default_factory=dict)
    # The conversation's id as it is sent back, once the agent can take a prompt.
    opened: str | None = None
    # The sub-agents that are known to be at work. They may outlast the turn that began them.
    delegates: list[str] = msgspec.field(default_factory=list)


R = TypeVar("R", bound=RpcState)


class RpcConversation(Conversation[R]):
    line_decoder = msgspec.json.Decoder(RpcLine)
    # One shape for the results of all our requests.
    result_type: ClassVar[type]

    @property
    def linger_s(self) -> float:
        # Some take seconds to exit at the end of their input, and some never do.
        return 5.0

    @abstractmethod
    def notified(self, method: str, params: Raw) -> None: ...

    @abstractmethod
    def requested(self, request_id: object, method: str, params: Raw) -> bool:
        """False for a method that this client does not have."""

    @abstractmethod
    def succeeded(self, method: str, result: Any) -> None: ...

    @abstractmethod
    def failed(self, method: str, error: RpcError) -> None: ...

    def translate(self, line: RpcLine) -> None:
        if line.method is None:
            self._responded(line)
        elif line.id is None:
            self.notified(line.method, line.params)
        elif not self.requested(self.keep(line.id), line.method, line.params):
            self._refuse(self.keep(line.id), -32601, "Method not found")

    def misshapen(self, line: dict[str, Any]) -> None:
        request_id = line.get("id")
        if "method" in line and isinstance(request_id, int | str):
            self._refuse(self.keep(request_id), -32602, "Invalid params")
        elif type(request_id) is int and request_id in self.state.pending:
            self._responded(
                RpcLine(id=request_id, error=RpcError(0, "The agent's response was not understood"))
            )

    def request(self, method: str, params: dict[str, Any]) -> None:
        self.state.requests += 1
        self.state.pending[self.state.requests] = method
        self.send({"jsonrpc": "2.0", "id": self.state.requests, "method": method, "params": params})

    def notify(self, method: str, params: dict[str, Any]) -> None:
        self.send({"jsonrpc": "2.0", "method": method, "params": params})

    def respond(self, request_id: object, result: object) -> None:
        self.send({"jsonrpc": "2.0", "id": request_id, "result": result})

    def remember(self, key: str, name: str, arguments: Any) -> OpenCall:
        calls = self.state.calls
        call = calls[self.stream.name(key)] = OpenCall(self.stream.name(name), self.shown(arguments))
        if len(calls) > OPEN_ITEMS:
            del calls[next(iter(calls))]
        return call

    @property
    def delegating(self) -> bool:
        return bool(self.state.delegates) and not self.talk.halted

    def delegate(self, conversation_id: str, *, working: bool) -> None:
        key = self.stream.name(conversation_id)
        others = [each for each in self.state.delegates if each != key]
        self.state.delegates = [*others, key][-OPEN_ITEMS:] if working else others

    def owner_of(self, conversation_id: str | None) -> str | None:
        """What comes from any other conversation than ours is a sub-agent's."""
        stream = self.stream
        if not conversation_id or self.state.session in (conversation_id, None):
            return None
        if stream.name(conversation_id) == self.state.session:
            return None
        return (
            stream.owner(conversation_id)
            or stream.open_subagent(conversation_id, "agent", None, None, None).id
        )

    def _responded(self, line: RpcLine) -> None:
        if type(line.id) is not int or line.id not in self.state.pending:
            raise UnknownShape
        result: Any = msgspec.json.decode(
            b"{}" if bytes(line.result) == b"null" else line.result, type=self.result_type
        )
        method = self.state.pending.pop(line.id)
        self.failed(method, line.error) if line.error else self.succeeded(method, result)
        self.proceed()

    def _refuse(self, request_id: object, code: int, message: str) -> None:
        self.send({"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": message}})
