"""The HTTP routes as one table, from which both the app and its OpenAPI document are made."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, get_args

from msgspec import Struct
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from runjournal.host.info import Report
from runjournal.records import Status
from runjournal.server import chat, runs
from runjournal.server.history import History
from runjournal.server.metrics import MEDIA_TYPE, Metrics
from runjournal.server.service import Service
from runjournal.server.streams import NDJSON, SSE
from runjournal.server.wire import PRIVATE, json_response

JSON = "application/json"
_TEXT: dict[str, Any] = {"type": "string"}
_LIMIT = {"type": "integer", "minimum": 1}


@dataclass(frozen=True)
class Operation:
    """`handler` takes the service, the request and its owner. Its docstring is the summary."""

    method: str
    path: str
    handler: Callable[..., Awaitable[Response]]
    # By media type: the shape of a JSON answer, or None.
    answers: dict[str, type | None]
    body: type | None = None
    query: dict[str, dict[str, Any]] = field(default_factory=dict)
    resumes: bool = False
    access: Literal["owner", "owner or ticket", "anyone"] = "owner"


class Health(Struct):
    status: Literal["ok"]


async def health(service: Service, request: Request, owner: None) -> Response:
    """200 while the host is open and can read its store."""
    service.shutdown.check()
    await service.host.ping()
    return json_response(Health("ok"))


async def scrape(service: Service, request: Request, owner: str, metrics: Metrics) -> Response:
    """Prometheus metrics. They cover every owner, so only an operator may read them."""
    if not service.is_operator(owner):
        raise HTTPException(403, "only an operator may read the metrics")
    return Response(await metrics.render(), headers=PRIVATE, media_type=MEDIA_TYPE)


def operations(metrics: Metrics) -> list[Operation]:
    table = []
    joining = {"runId": _TEXT, "offset": _TEXT, "threadId": _TEXT, "limit": _LIMIT, "before": _TEXT}
    for path, framing in (("/chat", SSE), ("/chat/ndjson", NDJSON)):
        start, join = (partial(handler, framing=framing) for handler in (chat.start, chat.join))
        table += [
            Operation("POST", path, start, {framing.media_type: None}, chat.RunInput, resumes=True),
            Operation(
                "GET", path, join, {framing.media_type: None, JSON: History}, query=joining, resumes=True
            ),
        ]
    statuses: dict[str, Any] = {"type": "array", "items": {"enum": get_args(Status)}}
    listing = {"status": statuses, "thread_id": _TEXT, "agent": _TEXT, "limit": _LIMIT, "before": _TEXT}
    return [
        *table,
        Operation("POST", "/chat/cancel", chat.cancel, {JSON: Report}, chat.CancelInput),
        Operation("POST", "/runs", runs.create, {JSON: Report}, runs.NewRun),
        Operation("GET", "/runs", runs.index, {JSON: runs.RunPage}, query=listing),
        Operation("GET", "/runs/{id}", runs.show, {JSON: Report}),
        Operation(
            "GET",
            "/runs/{id}/events",
            runs.events,
            {SSE.media_type: None},
            query={"after": _TEXT, "ticket": _TEXT},
            resumes=True,
            access="owner or ticket",
        ),
        Operation("POST", "/runs/{id}/ticket", runs.ticket, {JSON: runs.Ticket}),
        Operation("GET", "/runs/{id}/transcript", runs.transcript, {JSON: runs.RunTranscript}),
        Operation("GET", "/runs/{id}/prompt", runs.prompt, {JSON: runs.RunPrompt}),
        Operation("GET", "/runs/{id}/claims", runs.claims, {JSON: runs.RunClaims}),
        Operation("GET", "/runs/{id}/diff", runs.diff, {"text/x-diff": None}),
        Operation("POST", "/runs/{id}/cancel", runs.cancel, {JSON: Report}),
        Operation("POST", "/runs/{id}/messages", runs.message, {JSON: Report}, runs.NewMessage),
        Operation("POST", "/runs/{id}/approvals/{approval}", runs.answer, {JSON: Report}, runs.Decision),
        Operation("GET", "/healthz", health, {JSON: Health}, access="anyone"),
        Operation("GET", "/metrics", partial(scrape, metrics=metrics), {"text/plain": None}),
    ]
