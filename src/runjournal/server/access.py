"""Who is asking, and from where: owners, tokens, tickets and origins."""

import base64
import hmac
import inspect
import re
import time
from collections.abc import Awaitable, Callable, Collection, Iterable
from typing import Any, TypeVar, cast

from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.types import Scope

from runjournal.errors import InvalidRequest, RequestError
from runjournal.host import Host, Run
from runjournal.server.logs import note

T = TypeVar("T")

# It is given a Request, or a WebSocket. Both have headers, cookies and query_params.
Auth = Callable[[Any], str | Awaitable[str | None] | None]

TICKET_S = 60
SUBPROTOCOL = "runjournal"
_BEARER_SUBPROTOCOL = "bearer."


class _Operator(str):
    """The command line's owner, "". A plain empty string is what a missing header gives, so that refuses."""


OPERATOR = _Operator()


def unauthorized(
    message: str = "credentials are missing or wrong; a token goes in `Authorization: Bearer TOKEN`",
) -> HTTPException:
    return HTTPException(401, message, {"www-authenticate": "Bearer"})


def bearer_token(token: str) -> Auth:
    """An `auth` that lets in the holder of one token, as the owner of the command line's runs."""
    if not re.fullmatch(r"[!-~]+", token):
        raise InvalidRequest("a token is printable ASCII with no spaces, and not empty")

    def auth(connection: HTTPConnection) -> str | None:
        scheme, _, given = connection.headers.get("authorization", "").partition(" ")
        matches = hmac.compare_digest(given.strip().encode("latin-1"), token.encode())
        return OPERATOR if matches and scheme.lower() == "bearer" else None

    return auth


async def resolved(value: T | Awaitable[T]) -> T:
    return cast(T, await value if inspect.isawaitable(value) else value)


async def owner_of(connection: HTTPConnection, auth: Auth) -> str:
    owner = await resolved(auth(connection))
    if owner is OPERATOR:
        return ""
    if not owner:
        raise unauthorized()
    if not isinstance(owner, str):
        raise TypeError(f"auth returns the owner as a string, or None to refuse; not {type(owner).__name__}")
    note(connection.scope, owner=owner)
    return owner


def lift_subprotocol_token(scope: Scope) -> str | None:
    """Put a WebSocket's `bearer.TOKEN` subprotocol where `auth` looks. Returns the subprotocol to accept."""
    offered = scope.get("subprotocols") or []
    bearer = next((name for name in offered if name.startswith(_BEARER_SUBPROTOCOL)), None)
    if bearer:
        header = b"Bearer " + bearer.removeprefix(_BEARER_SUBPROTOCOL).encode(errors="replace")
        scope["headers"] = [*scope["headers"], (b"authorization", header)]
    return SUBPROTOCOL if SUBPROTOCOL in offered else bearer


def checked_origins(origins: Iterable[str]) -> list[str]:
    named = [
        origin.removesuffix("/").lower() for origin in ([origins] if isinstance(origins, str) else origins)
    ]
    for origin in named:
        if not re.fullmatch(r"[a-z][a-z0-9+.-]*://[^/*\s]+", origin):
            raise InvalidRequest(
                f"an origin is a scheme and host, such as https://app.example; not {origin!r}"
            )
    return named


def check_origin(connection: HTTPConnection, origins: Collection[str]) -> None:
    """A browser sends cookies with another site's WebSocket or form post, and CORS stops neither."""
    headers = connection.headers
    origin = headers.get("origin", "").lower()
    # Behind a proxy the Host header may be the proxy's choice, but the browser itself says this.
    own = headers.get("sec-fetch-site") == "same-origin" or origin.partition("://")[2] == headers.get("host")
    if origin and not own and origin not in origins:
        raise HTTPException(
            403, f"the origin {origin!r:.200} is not named by --origin, or `origins` in create_app"
        )


def make_ticket(run: Run) -> str:
    """It lets its holder begin to read one run's events, on any host, for a short time."""
    claim = (
        f"{base64.urlsafe_b64encode(run.owner.encode()).decode().rstrip('=')}.{int(time.time()) + TICKET_S}"
    )
    return f"{claim}.{_signature(run, claim)}"


async def redeem_ticket(host: Host, run_id: str, ticket: str) -> Run:
    refusal = unauthorized("the ticket is not valid for this run, or has expired")
    if not (parts := re.fullmatch(r"(([\w-]*)\.(\d{1,12}))\.(\w+)", ticket, re.ASCII)):
        raise refusal
    try:
        run = await host.get(run_id, owner=base64.urlsafe_b64decode(parts[2] + "==").decode())
    except (RequestError, ValueError):
        raise refusal from None
    if not hmac.compare_digest(parts[4], _signature(run, parts[1])) or int(parts[3]) < time.time():
        raise refusal
    return run


def _signature(run: Run, claim: str) -> str:
    # The run's nonce is a secret that every host has, so there is no key to configure.
    return hmac.new(run.journal().nonce.encode(), f"ticket {claim}".encode(), "sha256").hexdigest()[:32]
