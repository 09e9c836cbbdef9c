"""JSON bodies in and out, and the HTTP form of each error."""

import asyncio
import codecs
from typing import TypeVar

import msgspec
from msgspec import Struct
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection, Request
from starlette.responses import Response
from starlette.types import Message

from runjournal import errors
from runjournal.formats.encoding import escape_json, mend_surrogates
from runjournal.limits import BODY_BYTES, show_bytes
from runjournal.server.shutdown import Shutdown

T = TypeVar("T")

_BODY_PAUSE_S = 60

PRIVATE = {"cache-control": "no-store", "x-content-type-options": "nosniff"}


class UnknownInterrupt(errors.RequestError):
    def __init__(self, interrupt_id: str) -> None:
        super().__init__(f"this thread has no interrupt {interrupt_id!r:.120}")


# The first that matches.
_ERRORS: dict[type[Exception], tuple[int, str]] = {
    errors.InvalidSetting: (503, "agent-unavailable"),
    errors.TooLarge: (413, "too-large"),
    errors.InvalidEventId: (400, "invalid-event-id"),
    errors.UnknownRun: (404, "unknown-run"),
    errors.RunConflict: (409, "run-conflict"),
    errors.ThreadBusy: (409, "thread-busy"),
    errors.RunActive: (409, "run-active"),
    errors.UnknownApproval: (404, "unknown-approval"),
    UnknownInterrupt: (404, "unknown-interrupt"),
    errors.ApprovalSettled: (409, "approval-settled"),
    errors.NotListening: (409, "not-listening"),
    errors.EventsPruned: (410, "events-pruned"),
    errors.RequestError: (400, "invalid-request"),
    errors.StoreError: (503, "store-unavailable"),
    errors.HostClosed: (503, "host-unavailable"),
    errors.RunJournalError: (503, "sandbox-unavailable"),
}
_CODES = {401: "unauthorized", 403: "forbidden", 404: "not-found", 405: "method-not-allowed", 408: "timeout"}


class Problem(Struct, omit_defaults=True, rename="camel"):
    code: str
    message: str
    # The run that keeps a thread busy.
    active_run_id: str | None = None


class ErrorBody(Struct):
    error: Problem


def json_response(value: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    body = escape_json(msgspec.json.encode(value))
    return Response(body, status, {**PRIVATE, **(headers or {})}, "application/json")


def problem_of(error: errors.RunJournalError | HTTPException) -> tuple[int, Problem]:
    if isinstance(error, HTTPException):
        detail: object = error.detail
        message = detail if isinstance(detail, str) else msgspec.json.encode(detail, enc_hook=str).decode()
        return error.status_code, Problem(_CODES.get(error.status_code, "refused"), message)
    status, code = next(answer for kind, answer in _ERRORS.items() if isinstance(error, kind))
    if status == 503:
        # The cause names paths and addresses, which are the operator's business.
        return status, Problem(code, f"the {code.removesuffix('-unavailable')} is unavailable; try again")
    return status, Problem(code, str(error), error.run_id if isinstance(error, errors.ThreadBusy) else None)


def error_response(error: errors.RunJournalError | HTTPException) -> Response:
    status, problem = problem_of(error)
    headers = dict(error.headers or {}) if isinstance(error, HTTPException) else {}
    return json_response(
        ErrorBody(problem), status, {"retry-after": "1", **headers} if status == 503 else headers
    )


def decode(data: bytes, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(mend_surrogates(data.removeprefix(codecs.BOM_UTF8)), type=shape)
    except (msgspec.ValidationError, RecursionError) as error:
        raise errors.InvalidRequest(f"the request's JSON is not valid here: {error!s:.300}") from None
    except ValueError as error:
        raise errors.InvalidRequest(f"the request is not valid JSON in UTF-8: {error!s:.300}") from None


async def read_body(request: Request, shape: type[T]) -> T:
    return decode(await request.body(), shape)


def with_limits(request: Request, shutdown: Shutdown) -> Request:
    """The same request, whose body is bounded in size and time whoever reads it."""
    declared, size = request.headers.get("content-length", ""), 0

    async def receive() -> Message:
        nonlocal size
        if not declared.isdecimal() or int(declared[:20]) <= BODY_BYTES:
            try:
                async with asyncio.timeout(_BODY_PAUSE_S) as waiting:
                    with shutdown.ends(lambda: None if waiting.expired() else waiting.reschedule(0)):
                        message = await request.receive()
            except TimeoutError:
                raise (
                    errors.HostClosed() if shutdown.begun else HTTPException(408, "the body stalled")
                ) from None
            if message["type"] != "http.request":
                raise errors.InvalidRequest("the request's body was cut off")
            if (size := size + len(message.get("body", b""))) <= BODY_BYTES:
                return message
        raise errors.TooLarge(f"a request's body has at most {show_bytes(BODY_BYTES)}")

    return Request(request.scope, receive)


def read_limit(request: HTTPConnection, default: int, most: int) -> int:
    text = request.query_params.get("limit", str(default))
    if not (text.isascii() and text.isdigit() and len(text) < 10 and 1 <= int(text) <= most):
        raise errors.InvalidRequest(f"limit is a whole number from 1 to {most}")
    return int(text)
