"""What the routes share: the host, the operator's choices, and starting and stopping runs."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from starlette.requests import HTTPConnection

from runjournal.errors import ThreadBusy
from runjournal.host import Host, Run
from runjournal.host.settings import OnBusy, Settings
from runjournal.sandboxes import Empty
from runjournal.server.access import Auth, resolved
from runjournal.server.logs import note
from runjournal.server.shutdown import Shutdown

Configure = Callable[[str, Any], Settings | Awaitable[Settings | None] | None]

# TanStack's client gives a cancel 10 s.
_CANCEL_WAIT_S = 8
# A Stop and the prompt after it travel on two connections, and the prompt may come first.
_BUSY_PATIENCE_S, _BUSY_PAUSE_S = 0.3, 0.1


@dataclass
class Service:
    host: Host
    auth: Auth
    configure: Configure | None
    origins: list[str]
    operators: Collection[str]
    heartbeat_s: float
    on_busy: OnBusy
    shutdown: Shutdown = field(default_factory=Shutdown)
    # The owner, run id and thread id of each start under way, so that a Stop which overtakes one can wait.
    _starting: dict[asyncio.Event, tuple[str, str | None, str | None]] = field(default_factory=dict)

    def is_operator(self, owner: str) -> bool:
        return not owner or owner in self.operators

    async def start(
        self,
        connection: HTTPConnection,
        owner: str,
        prompt: str,
        run_id: str | None,
        thread_id: str | None,
        props: dict[str, Any] | None = None,
    ) -> Run:
        # For `configure`, which has no body to read where the request is a WebSocket.
        connection.state.run_id, connection.state.thread_id = run_id, thread_id
        connection.state.forwarded_props = props or {}
        with self.starting(owner, run_id, thread_id):
            configured = await resolved(self.configure(owner, connection)) if self.configure else None
            # A command's own title would show the operator's arguments.
            settings: Settings = {"title": prompt, **(configured or {})}
            if not settings.get("workspace") and not self.host.settings.get("workspace"):
                settings["workspace"] = Empty()
            # By the clock, since one try may itself have waited out a cancel that does not finish.
            deadline = time.monotonic() + _BUSY_PATIENCE_S
            while True:
                try:
                    run = await self.host.start(
                        prompt,
                        run_id=run_id,
                        thread_id=thread_id,
                        owner=owner,
                        on_busy=self.on_busy,
                        **settings,
                    )
                    break
                except ThreadBusy:
                    if time.monotonic() >= deadline:
                        raise
                    await asyncio.sleep(_BUSY_PAUSE_S)
        note(connection.scope, run_id=run.id)
        return run

    @contextmanager
    def starting(self, owner: str, run_id: str | None, thread_id: str | None) -> Iterator[None]:
        started = asyncio.Event()
        self._starting[started] = owner, run_id, thread_id
        try:
            yield
        finally:
            started.set()
            del self._starting[started]

    async def get(self, connection: HTTPConnection, owner: str, run_id: str) -> Run:
        for started in [event for event, ids in self._starting.items() if ids[:2] == (owner, run_id)]:
            await started.wait()
        run = await self.host.get(run_id, owner=owner)
        note(connection.scope, run_id=run.id)
        return run

    async def latest(self, owner: str, thread_id: str) -> Run | None:
        runs = await self.host.runs(owner=owner, thread_id=thread_id, limit=1)
        # A start that finds a live run is waiting for this very cancel.
        if not runs or runs[0].info.ended_at:
            for started in [event for event, ids in self._starting.items() if ids[::2] == (owner, thread_id)]:
                await started.wait()
                runs = await self.host.runs(owner=owner, thread_id=thread_id, limit=1)
        return next(iter(runs), None)

    async def cancel(self, run: Run) -> None:
        """Waits a while for the confirmation. The request holds either way."""
        await run.cancel(wait=False)
        with suppress(TimeoutError):
            await asyncio.wait_for(run.ended(), _CANCEL_WAIT_S)
