"""The runs API."""

from datetime import UTC, datetime
from typing import Any
from urllib.parse import unquote

from msgspec import Struct
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from runjournal.errors import InvalidRequest, RunActive, UnknownRun
from runjournal.events import Message
from runjournal.host import Run, RunInfo, identity
from runjournal.server.access import TICKET_S, make_ticket, redeem_ticket
from runjournal.server.service import Service
from runjournal.server.streams import SSE, Cursor, EventStream
from runjournal.server.wire import PRIVATE, json_response, read_body, read_limit


class NewRun(Struct, forbid_unknown_fields=True):
    prompt: str
    id: str | None = None
    thread_id: str | None = None


class NewMessage(Struct, forbid_unknown_fields=True):
    """A message with the `id` of an earlier one is not sent again."""

    text: str
    id: str | None = None


class Decision(Struct, forbid_unknown_fields=True):
    """`reason` goes with a no, and `answers`, one for each question, with a yes."""

    approved: bool
    reason: str = ""
    answers: list[str] = []


class RunPage(Struct):
    runs: list[RunInfo]
    # The `before` of the next page, if there is one.
    next: str | None


class RunTranscript(Struct):
    messages: list[Message]


class RunClaim(Struct):
    """`host` numbers this run's hosts from 1. `events` is how many the run had when it was claimed."""

    epoch: int
    host: int
    label: str | None
    claimed_at: datetime
    events: int


class RunClaims(Struct):
    claims: list[RunClaim]


class RunPrompt(Struct):
    text: str


class Ticket(Struct):
    ticket: str
    expires_in: int


def _run_id(request: Request) -> str:
    return unquote(request.path_params["id"])


async def _run(service: Service, request: Request, owner: str) -> Run:
    return await service.get(request, owner, _run_id(request))


async def create(service: Service, request: Request, owner: str) -> Response:
    """Start a run. The same id with the same request gives the existing run."""
    body = await read_body(request, NewRun)
    run = await service.start(request, owner, body.prompt, body.id, body.thread_id)
    return json_response(await run.report())


async def index(service: Service, request: Request, owner: str) -> Response:
    """List runs, newest first."""
    query, host, limit = request.query_params, service.host, read_limit(request, 100, 1000)
    statuses: Any = [status for given in query.getlist("status") for status in given.split(",")]
    try:
        before = await host.get(query["before"], owner=owner) if "before" in query else None
    except UnknownRun:
        raise InvalidRequest("before is the `next` of an earlier page, and that run is not there") from None
    runs = await host.runs(
        owner=owner,
        thread_id=query.get("thread_id"),
        statuses=statuses or None,
        agent=query.get("agent"),
        before=before,
        limit=limit + 1,
    )
    return json_response(
        RunPage([run.info for run in runs[:limit]], runs[limit - 1].id if runs[limit:] else None)
    )


async def show(service: Service, request: Request, owner: str) -> Response:
    """A run's status, outcome and last message."""
    run = await _run(service, request, owner)
    await run.refresh()
    return json_response(await run.report())


async def events(service: Service, request: Request, owner: str | None) -> Response:
    """Stream exactly the events after an id, or all."""
    query = request.query_params
    if owner is None:
        run = await redeem_ticket(service.host, _run_id(request), query["ticket"])
    else:
        run = await _run(service, request, owner)
    cursor = Cursor(run, request.headers.get("last-event-id") or query.get("after") or None)
    if cursor.at_end and request.headers.get("accept") == SSE.media_type:
        # Nothing else stops an EventSource from reconnecting.
        return Response(status_code=204, headers=PRIVATE)
    return EventStream(service, cursor, SSE)


async def ticket(service: Service, request: Request, owner: str) -> Response:
    """A short-lived `ticket` for this run's events, for a client that cannot set headers."""
    return json_response(Ticket(make_ticket(await _run(service, request, owner)), TICKET_S))


async def transcript(service: Service, request: Request, owner: str) -> Response:
    """The run's messages so far. They outlive pruning."""
    return json_response(RunTranscript(await (await _run(service, request, owner)).transcript()))


async def prompt(service: Service, request: Request, owner: str) -> Response:
    """The run's prompt, which is not among its events."""
    messages = await (await _run(service, request, owner)).prompt()
    return json_response(RunPrompt("".join(str(message.content) for message in messages)))


async def claims(service: Service, request: Request, owner: str) -> Response:
    """Which host drove the run when. Only an operator gets `label`, which names a machine and a process."""
    numbers: dict[str, int] = {}
    told = [
        RunClaim(
            claim.epoch,
            numbers.setdefault(claim.host, len(numbers) + 1),
            identity.label(claim.host) if service.is_operator(owner) else None,
            datetime.fromtimestamp(claim.at, UTC),
            claim.seq,
        )
        for claim in await (await _run(service, request, owner)).claims()
    ]
    return json_response(RunClaims(told))


async def diff(service: Service, request: Request, owner: str) -> Response:
    """An ended run's patch, for `git apply`."""
    run = await _run(service, request, owner)
    if not (await run.refresh()).ended_at:
        raise RunActive(run.id)
    if (patch := await run.diff()) is None:
        raise HTTPException(404, f"run {run.id!r} has no patch: {run.info.diff_error or 'none was taken'}")
    return Response(patch, headers=PRIVATE, media_type="text/x-diff")


async def message(service: Service, request: Request, owner: str) -> Response:
    """Send a message to a working agent."""
    body, run = await read_body(request, NewMessage), await _run(service, request, owner)
    await run.send(body.text, message_id=body.id)
    return json_response(await run.report())


async def answer(service: Service, request: Request, owner: str) -> Response:
    """Answer an approval or a question. The first answer wins, and any other gets 409."""
    body, run = await read_body(request, Decision), await _run(service, request, owner)
    approval = request.path_params["approval"]
    if body.reason if body.approved else body.answers:
        raise InvalidRequest("reason goes with approved false, and answers with approved true")
    await (
        run.approve(approval, answers=body.answers)
        if body.approved
        else run.deny(approval, reason=body.reason)
    )
    return json_response(await run.report())


async def cancel(service: Service, request: Request, owner: str) -> Response:
    """Cancel a run. 202 says that the cancel is stored but not yet confirmed."""
    return await cancelled(service, await _run(service, request, owner))


async def cancelled(service: Service, run: Run) -> Response:
    await service.cancel(run)
    report = await run.report()
    return json_response(report, 200 if report.ended_at else 202)
