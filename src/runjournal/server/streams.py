"""A run's events as a streamed response."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine
from contextlib import aclosing, suppress
from typing import Any

from msgspec import Struct
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from runjournal.errors import RunJournalError
from runjournal.formats.encoding import envelope
from runjournal.host import Run
from runjournal.server.logs import log_failure
from runjournal.server.service import Service

_HEADERS = {
    "cache-control": "no-cache, no-store, no-transform",
    "x-accel-buffering": "no",
    "x-content-type-options": "nosniff",
}


class Framing(Struct, frozen=True):
    media_type: str
    # From the prefix of a run's event ids, a template for `Batch.framed`.
    template: Callable[[str], bytes]
    # The template of an event with no id.
    bare: bytes
    heartbeat: bytes
    # An unfinished line. It tells a client of a break that a proxy or middleware has made look like an end.
    torn: bytes


SSE = Framing(
    "text/event-stream",
    lambda ids: b"id: %s%%d\ndata: %%s\n\n" % ids.encode(),
    b"data: %s\n\n",
    b":\n\n",
    b": interrupted",
)
NDJSON = Framing("application/x-ndjson", lambda ids: envelope(ids) + b"\n", b"%s\n", b"\n", b"{")


class Cursor:
    """Where a viewer is to begin. Making one refuses a bad id, before any response has begun."""

    def __init__(self, run: Run, after: str | None) -> None:
        self.run, self.after, self.seq = run, after, run.seq_after(after)
        info = run.info
        caught_up = self.seq == info.events
        self.at_end, self.waits = caught_up and bool(info.ended_at), caught_up and not info.ended_at

    async def frames(self, framing: Framing) -> AsyncGenerator[bytes, None]:
        """Exactly the rest of the stored log."""
        template = framing.template(self.run.event_id_prefix)
        async with aclosing(self.run.batches(self.after)) as batches:
            async for batch in batches:
                yield batch.framed(template)


def id_before(run: Run, seq: int) -> str | None:
    """The id from which a resume begins at `seq`."""
    return f"{run.event_id_prefix}{seq - 1}" if seq else None


async def first_of(service: Service, scope: Scope, *work: Coroutine[Any, Any, None]) -> bool:
    """Run these until one ends or the server stops. True if it was the first, and it ended well."""
    tasks = [asyncio.create_task(each) for each in work]
    try:
        with service.shutdown.ends(tasks[0].cancel):
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        errors = await asyncio.gather(*tasks, return_exceptions=True)
    for error in errors:
        # An OSError is a viewer that has gone.
        if isinstance(error, RunJournalError):
            log_failure(scope, error)
        elif isinstance(error, Exception) and not isinstance(error, OSError):
            raise error
    return tasks[0] in done and errors[0] is None


class EventStream(Response):
    """Unless it has reached the run's end, it breaks the connection: clients take a clean end as final."""

    def __init__(self, service: Service, cursor: Cursor, framing: Framing) -> None:
        service.shutdown.check()
        self._service, self._cursor, self._framing = service, cursor, framing
        self.status_code, self.media_type = 200, framing.media_type
        # Compressing middleware, which would buffer, leaves alone SSE and what already has an encoding.
        self.init_headers(_HEADERS if framing is SSE else {**_HEADERS, "content-encoding": "identity"})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def write(data: bytes) -> None:
            await send({"type": "http.response.body", "body": data, "more_body": True})

        async def events() -> None:
            async with aclosing(self._cursor.frames(self._framing)) as frames:
                async for data in frames:
                    await write(data)

        async def heartbeats() -> None:
            while True:
                await asyncio.sleep(self._service.heartbeat_s)
                await write(self._framing.heartbeat)

        async def disconnect() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        if scope["method"] == "HEAD":
            return await send({"type": "http.response.body", "body": b""})
        if self._cursor.waits:
            # Some middleware and proxies hold the headers until there is a body.
            await write(self._framing.heartbeat)
        if await first_of(self._service, scope, events(), heartbeats(), disconnect()):
            await send({"type": "http.response.body", "body": b""})
        else:
            # A stalled viewer takes no more bytes.
            with suppress(OSError):
                await asyncio.wait_for(write(self._framing.torn), 0.1)
