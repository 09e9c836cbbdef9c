"""The routes of TanStack's and AG-UI's chat clients, over HTTP."""

from typing import Any

from msgspec import Raw, Struct, field
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection, Request
from starlette.responses import Response

from runjournal.errors import InvalidRequest, TooLarge
from runjournal.limits import MIB, show_bytes
from runjournal.server.history import read_history
from runjournal.server.legs import Leg, LegCursor
from runjournal.server.resuming import ResumeEntry, resume
from runjournal.server.runs import cancelled
from runjournal.server.service import Service
from runjournal.server.streams import Cursor, EventStream, Framing, id_before
from runjournal.server.wire import decode, json_response, read_body, read_limit

_HISTORY_MESSAGES = 1000
_PROPS_BYTES = MIB
_ASIDES = ("system", "developer", "activity")


class Part(Struct, gc=False):
    type: str
    # AG-UI's name for it, and TanStack's.
    text: str | None = None
    content: str | None = None

    def as_text(self) -> str:
        text = self.content if self.text is None else self.text
        if self.type != "text" or text is None:
            raise InvalidRequest(
                f"a prompt is text, and this one has a part of type {self.type!r:.40} without any"
            )
        return text


_Content: Any = str | list[Part] | None
_Props: Any = dict[str, Any] | None
_NULL = Raw(b"null")
# Given by a call, since a plain default would go into the OpenAPI document, which cannot hold a Raw.
_ABSENT: Any = field(default_factory=lambda: _NULL)


class InputMessage(Struct, gc=False):
    """Its content is left undecoded, since clients send the whole history with each turn."""

    role: str
    content: Raw = _ABSENT
    parts: Raw = _ABSENT

    def text(self) -> str:
        content: str | list[Part] | None = decode(bytes(self.content), _Content)
        content = decode(bytes(self.parts), _Content) if content is None else content
        if content is None:
            raise InvalidRequest("the last user message has no content")
        return content if isinstance(content, str) else "\n".join(part.as_text() for part in content)


class RunInput(Struct, rename="camel"):
    """AG-UI's run input. The last user message is the prompt; the agent keeps the rest of the thread.

    With `resume` it answers interrupts, and its messages are not read.
    """

    thread_id: str | None = None
    run_id: str | None = None
    messages: list[InputMessage] = []
    forwarded_props: Raw = _ABSENT
    resume: list[ResumeEntry] | None = None
    # AG-UI's Python models write these names unless they are told otherwise.
    snake_thread_id: str | None = field(default=None, name="thread_id")
    snake_run_id: str | None = field(default=None, name="run_id")

    def __post_init__(self) -> None:
        self.thread_id = self.snake_thread_id if self.thread_id is None else self.thread_id
        self.run_id = self.snake_run_id if self.run_id is None else self.run_id

    def prompt(self) -> str:
        last = next((message for message in reversed(self.messages) if message.role not in _ASIDES), None)
        if last is None:
            raise InvalidRequest("messages holds no message with the role 'user'")
        # An earlier prompt has been answered, and must not run again.
        if last.role != "user":
            raise InvalidRequest(
                f"the last message has the role {last.role!r:.40}; a run needs it to be 'user'"
            )
        return last.text()

    async def start(self, service: Service, connection: HTTPConnection, owner: str) -> Cursor:
        if self.resume:
            return await resume(service, connection, owner, self.resume, self.run_id, self.thread_id)
        props = None
        if service.configure:
            if len(self.forwarded_props) > _PROPS_BYTES:
                raise TooLarge(f"forwardedProps has at most {show_bytes(_PROPS_BYTES)}")
            props = decode(bytes(self.forwarded_props), _Props)
        run = await service.start(connection, owner, self.prompt(), self.run_id, self.thread_id, props)
        return LegCursor(run, Leg(run.id), None)


class CancelInput(Struct, rename="camel"):
    """The run, or else the thread's latest."""

    run_id: str | None = None
    thread_id: str | None = None


async def join_cursor(service: Service, connection: HTTPConnection, owner: str, run_id: str) -> Cursor:
    """A client that reconnects keeps its first offset in the URL, so the header wins."""
    run = await service.get(connection, owner, run_id)
    after = connection.headers.get("last-event-id") or connection.query_params.get("offset") or "-1"
    return await LegCursor.find(
        run, run_id, {"-1": None, "now": id_before(run, run.info.events)}.get(after, after)
    )


async def start(service: Service, request: Request, owner: str, framing: Framing) -> Response:
    """Start a run, or answer its interrupts, and stream it. With Last-Event-ID it only reconnects."""
    body = await read_body(request, RunInput)
    if body.run_id is None:
        body.run_id = request.headers.get("x-run-id")
    if not request.headers.get("last-event-id"):
        cursor = await body.start(service, request, owner)
    elif body.run_id is None:
        raise InvalidRequest("Last-Event-ID needs the runId of the run to resume")
    else:
        cursor = await join_cursor(service, request, owner, body.run_id)
    return EventStream(service, cursor, framing)


async def join(service: Service, request: Request, owner: str, framing: Framing) -> Response:
    """With runId, stream a run from an offset. With threadId, give the thread's messages and active run."""
    query = request.query_params
    if (run_id := query.get("runId", request.headers.get("x-run-id"))) is not None:
        return EventStream(service, await join_cursor(service, request, owner, run_id), framing)
    if "threadId" not in query:
        raise InvalidRequest("give runId to join a run, or threadId to read a thread")
    limit = read_limit(request, _HISTORY_MESSAGES, 10 * _HISTORY_MESSAGES)
    return json_response(
        await read_history(service.host, owner, query["threadId"], limit, query.get("before"))
    )


async def cancel(service: Service, request: Request, owner: str) -> Response:
    """Cancel a run. 202 says that the cancel is stored but not yet confirmed."""
    body = await read_body(request, CancelInput)
    if body.run_id is not None:
        return await cancelled(service, await service.get(request, owner, body.run_id))
    if body.thread_id is None:
        raise InvalidRequest("give runId or threadId")
    if run := await service.latest(owner, body.thread_id):
        return await cancelled(service, run)
    raise HTTPException(404, f"there is no thread {body.thread_id!r}")
