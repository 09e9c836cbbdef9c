"""What the routes share: the host, the operator's choices, and starting and stopping runs."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from starlette.requests import HTTPConnection

from runjournal.host import Host, Run
from runjournal.host.request import Settings
from runjournal.sandboxes import Empty
from runjournal.server.access import Auth, resolved
from runjournal.server.shutdown import Shutdown

Configure = Callable[[str, Any], Settings | Awaitable[Settings | None] | None]

# TanStack's client gives a cancel 10 s.
_CANCEL_WAIT_S = 8


@dataclass
class Service:
    host: Host
    auth: Auth
    configure: Configure | None
    origins: list[str]
    operators: Collection[str]
    heartbeat_s: float
    on_busy: Literal["error", "cancel"]
    shutdown: Shutdown = field(default_factory=Shutdown)
    # By owner and run id, so that a Stop which overtakes its own start can wait for it.
    _starting: dict[tuple[str, str | None], asyncio.Event] = field(default_factory=dict)

    async def start(
        self, connection: HTTPConnection, owner: str, prompt: str, run_id: str | None, thread_id: str | None
    ) -> Run:
        started = self._starting[owner, run_id] = asyncio.Event()
        try:
            settings: Settings = {
                **((self.configure and await resolved(self.configure(owner, connection))) or {})
            }
            if not settings.get("workspace") and not self.host.settings.get("workspace"):
                settings["workspace"] = Empty()
            run = await self.host.start(
                prompt, run_id=run_id, thread_id=thread_id, owner=owner, on_busy=self.on_busy, **settings
            )
        finally:
            started.set()
            self._starting.pop((owner, run_id), None)
        connection.scope["runjournal.run_id"] = run.id
        return run

    async def get(self, connection: HTTPConnection, owner: str, run_id: str) -> Run:
        if starting := self._starting.get((owner, run_id)):
            await starting.wait()
        run = await self.host.get(run_id, owner=owner)
        connection.scope["runjournal.run_id"] = run.id
        return run

    async def cancel(self, run: Run) -> None:
        """Waits a while for the confirmation. The request holds either way."""
        await run.cancel(wait=False)
        with suppress(TimeoutError):
            await asyncio.wait_for(run.ended(), _CANCEL_WAIT_S)
