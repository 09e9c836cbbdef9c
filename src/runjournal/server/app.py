"""The ASGI app."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable
from contextlib import asynccontextmanager, nullcontext
from typing import Any
from urllib.parse import unquote

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route, WebSocketRoute
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocket

from runjournal.durations import Duration, seconds
from runjournal.errors import InvalidRequest, RunJournalError
from runjournal.host import Host
from runjournal.host.settings import OnBusy, check_on_busy
from runjournal.server.access import Auth, check_origin, checked_origins, lift_subprotocol_token, owner_of
from runjournal.server.assets import console_routes, to_trailing_slash
from runjournal.server.logs import log_failure, log_request
from runjournal.server.metrics import Metrics
from runjournal.server.openapi import document
from runjournal.server.routes import JSON, Operation, operations
from runjournal.server.service import Configure, Service
from runjournal.server.sockets import ChatSocket
from runjournal.server.wire import error_response, json_response, with_limits

HEARTBEAT_S = 15.0

# The chat routes and the runs API name these differently, and one that is ignored gives a wrong answer.
_EASILY_CONFUSED = {"threadId", "thread_id", "runId", "run_id", "offset", "after"}


def create_app(
    host: Host,
    *,
    auth: Auth,
    configure: Configure | None = None,
    origins: Iterable[str] = (),
    operators: Collection[str] = (),
    on_busy: OnBusy = "error",
    heartbeat: Duration = HEARTBEAT_S,
    tracing: bool = False,
    console: bool = True,
) -> Starlette:
    """An app to serve, or to mount in another. A mounted app's parent opens the host in its lifespan.

    `auth(request)` gives the owner, or None to refuse. `configure(owner, request)` gives the settings of
    a run that is about to start. Either may be async, or raise HTTPException. `origins` are the other
    sites whose pages may call, and `operators` the owners who may read /metrics and hosts' names.
    """
    if not callable(auth):
        raise InvalidRequest("auth is a function from a request to its owner, such as bearer_token(TOKEN)")
    if not (heartbeat_s := seconds("heartbeat", heartbeat)):
        raise InvalidRequest("a heartbeat is longer than 0 seconds")
    check_on_busy(on_busy)
    operators = {operators} if isinstance(operators, str) else set(operators)
    service = Service(host, auth, configure, checked_origins(origins), operators, heartbeat_s, on_busy)
    metrics = Metrics(host)
    host.observers.append(metrics)
    if tracing:
        _trace(host)

    async def openapi(service: Service, request: Request, owner: str) -> Response:
        """This document."""
        return json_response(document(table, request.scope.get("root_path", "")))

    async def socket(websocket: WebSocket) -> None:
        began, subprotocol = time.perf_counter(), lift_subprotocol_token(websocket.scope)
        try:
            check_origin(websocket, service.origins)
            chat = ChatSocket(service, websocket, await owner_of(websocket, auth))
            await chat.accept(subprotocol)
        except (RunJournalError, HTTPException) as error:
            log_failure(websocket.scope, error)
            refusal = error_response(error)
            log_request(websocket.scope, "/chat/ws", refusal.status_code, time.perf_counter() - began)
            can_answer = "websocket.http.response" in websocket.scope.get("extensions", {})
            await (websocket.send_denial_response(refusal) if can_answer else websocket.close(1008))
        else:
            log_request(websocket.scope, "/chat/ws", 101, time.perf_counter() - began)
            await chat.serve()

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        async with nullcontext() if host.is_open else host:
            yield

    table = [*operations(metrics), Operation("GET", "/openapi.json", openapi, {JSON: None})]
    by_path: dict[str, dict[str, Operation]] = {}
    for op in table:
        by_path.setdefault(op.path, {})[op.method] = op
    middleware = [Middleware(_KeepEscapedSlashes)]
    if service.origins:
        allowed: dict[str, Any] = {"allow_methods": ["GET", "POST"], "allow_headers": ["*"]}
        allowed |= {"allow_credentials": True, "expose_headers": ["retry-after"]}
        middleware.append(Middleware(CORSMiddleware, allow_origins=service.origins, **allowed))
    app = Starlette(
        routes=[
            *(Route(path, _endpoint(service, ops), methods=list(ops)) for path, ops in by_path.items()),
            WebSocketRoute("/chat/ws", socket),
            *(console_routes() if console else ()),
        ],
        middleware=middleware,
        exception_handlers={HTTPException: _refuse},
        lifespan=lifespan,
    )
    app.router.redirect_slashes = False
    app.state.service = service
    return app


def _trace(host: Host) -> None:
    try:
        from runjournal.server.tracing import Tracing
    except ImportError:
        raise InvalidRequest(
            "tracing needs runjournal's extra `otel`, which installs opentelemetry-api"
        ) from None
    host.observers.append(Tracing())


def _endpoint(service: Service, by_method: dict[str, Operation]) -> Callable[[Request], Awaitable[Response]]:
    async def endpoint(request: Request) -> Response:
        op, began = by_method["GET" if request.method == "HEAD" else request.method], time.perf_counter()
        owner, request = None, with_limits(request, service.shutdown)
        try:
            if op.method == "POST" and not request.headers.get("authorization", "").startswith("Bearer "):
                check_origin(request, service.origins)
            if op.access == "owner" or (
                op.access == "owner or ticket" and "ticket" not in request.query_params
            ):
                owner = await owner_of(request, service.auth)
            if op.query and (wrong := (request.query_params.keys() & _EASILY_CONFUSED) - op.query.keys()):
                raise InvalidRequest(
                    f"this route has no parameter {min(wrong)}; it takes: {', '.join(op.query)}"
                )
            response = await op.handler(service, request, owner)
        except (RunJournalError, HTTPException) as error:
            log_failure(request.scope, error)
            response = error_response(error)
        if op.access != "anyone":
            log_request(request.scope, op.path, response.status_code, time.perf_counter() - began)
        return response

    return endpoint


async def _refuse(request: Request, error: Any) -> Response:
    """For an unknown path or method."""
    return to_trailing_slash(request) or error_response(error)


class _KeepEscapedSlashes:
    """A run id may hold "/". Routing sees it as %2F, and the id is unescaped once more afterwards."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if b"%" in (raw := (scope.get("raw_path") or b"").partition(b"?")[0]):
            parts = (unquote(part).replace("%", "%25").replace("/", "%2F") for part in raw.split(b"/"))
            scope = {**scope, "path": "/".join(parts)}
        await self._app(scope, receive, send)
