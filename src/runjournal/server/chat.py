"""The routes of TanStack's and AG-UI's chat clients, over HTTP."""

from typing import Any

from msgspec import Raw, Struct
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection, Request
from starlette.responses import Response

from runjournal.errors import InvalidRequest
from runjournal.host import Run
from runjournal.server.history import read_history
from runjournal.server.runs import cancelled
from runjournal.server.service import Service
from runjournal.server.streams import Cursor, EventStream, Framing
from runjournal.server.wire import decode, json_response, read_body, read_limit

_HISTORY_MESSAGES = 1000


class Part(Struct):
    type: str
    # AG-UI's name for it, and TanStack's.
    text: str | None = None
    content: str | None = None


class UserMessage(Struct):
    role: str
    content: str | list[Part] | None = None
    parts: list[Part] = []


class _AnyMessage(Struct):
    role: str = ""


class RunInput(Struct, rename="camel"):
    """AG-UI's run input. The last user message is the prompt; the agent keeps the rest of the thread."""

    thread_id: str | None = None
    run_id: str | None = None
    # Left undecoded, since clients send the whole history with each turn.
    messages: list[Raw] = []
    resume: list[Any] | None = None

    def prompt(self) -> str:
        if self.resume:
            raise InvalidRequest("this run has no interrupt to resume")
        for raw in map(bytes, reversed(self.messages)):
            if decode(raw, _AnyMessage).role == "user":
                message = decode(raw, UserMessage)
                if isinstance(message.content, str):
                    return message.content
                parts = message.content or message.parts
                if other := next((part.type for part in parts if part.type != "text"), None):
                    raise InvalidRequest(f"a prompt is text, and this one has a part of type {other!r:.40}")
                return "\n".join(part.text or part.content or "" for part in parts)
        raise InvalidRequest("messages holds no message with the role 'user'")


class CancelInput(Struct, rename="camel"):
    """The run, or else the thread's latest."""

    run_id: str | None = None
    thread_id: str | None = None


def join_cursor(connection: HTTPConnection, run: Run) -> Cursor:
    """A client that reconnects keeps its first offset in the URL, so the header wins."""
    after = connection.headers.get("last-event-id") or connection.query_params.get("offset", "-1")
    if after == "now":
        after = f"{run.event_id_prefix}{run.info.events - 1}"
    return Cursor(run, None if after == "-1" else after, repeat_ending=True)


async def start(service: Service, request: Request, owner: str, framing: Framing) -> Response:
    """Start a run and stream it. With Last-Event-ID it resumes, and starts nothing."""
    body = await read_body(request, RunInput)
    run_id = request.headers.get("x-run-id") if body.run_id is None else body.run_id
    if not (after := request.headers.get("last-event-id")):
        run = await service.start(request, owner, body.prompt(), run_id, body.thread_id)
    elif run_id is None:
        raise InvalidRequest("Last-Event-ID needs the runId of the run to resume")
    else:
        run = await service.get(request, owner, run_id)
    return EventStream(service, Cursor(run, after or None, repeat_ending=True), framing)


async def join(service: Service, request: Request, owner: str, framing: Framing) -> Response:
    """With runId, stream a run from an offset. With threadId, give the thread's messages and active run."""
    query = request.query_params
    if (run_id := query.get("runId", request.headers.get("x-run-id"))) is not None:
        return EventStream(service, join_cursor(request, await service.get(request, owner, run_id)), framing)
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
    for run in await service.host.runs(owner=owner, thread_id=body.thread_id, limit=1):
        return await cancelled(service, run)
    raise HTTPException(404, f"there is no thread {body.thread_id!r}")
