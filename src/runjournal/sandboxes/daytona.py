"""Daytona, through the second version of its API and its own SDK."""

import os
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from shlex import quote

from daytona import AsyncDaytona, DaytonaConfig, v2
from daytona.v2.daytona import AsyncDaytona as Api

from runjournal.errors import SandboxError, SandboxGone
from runjournal.sandboxes.connections import shared
from runjournal.sandboxes.hosted import Hosted
from runjournal.sandboxes.labelled import LABEL, Labelled
from runjournal.sandboxes.rented import BRIEF_S, Refused, Rented, Terms, Throttled

# Each follower holds a connection, and by default the 101st would wait.
_CONNECTIONS = 8192

# A process's log is read in many small pages, so a long answer goes by a file, unless the disk is full.
_SPILL = """{spent}answer=$({script})
if [ ${{#answer}} -gt 32768 ] && printf %s "$answer" >{path}; then printf runjournal:spilled
else rm -f {path}; printf %s "$answer"
fi"""


class Daytona(Hosted):
    kind = "daytona"
    key_variable = "DAYTONA_API_KEY"
    default_root = "/home/daytona/runjournal"

    def rent(self, name: str, terms: Terms) -> Rented:
        return _Rented(name, terms, self._key)


class _Client:
    def __init__(self, key: str) -> None:
        # Its socket for events would stay open, and a key may have only so many.
        events = v2.SandboxEventsConfig(enabled=False)
        self.sdk = AsyncDaytona(
            DaytonaConfig(api_key=key, connection_pool_maxsize=_CONNECTIONS, events=events)
        )

    async def aclose(self) -> None:
        await self.sdk.close()


class _Rented(Labelled):
    provider = "Daytona"
    doubt_s = 6
    _sandbox: v2.AsyncSandbox
    _spent: tuple[str, ...] = ()

    @property
    def _api(self) -> Api:
        return shared(("daytona client", self.key), lambda: _Client(self.key)).sdk.v2

    async def search(self) -> list[str]:
        found = await self._api.search(labels={LABEL: self.name})
        return [each.id for each in found.items if each.state not in ("destroying", "destroyed")]

    async def create(self) -> None:
        await self._api.create(
            self.terms.template,
            name=self.name,
            labels=self.labels,
            persistent=True,
            # A project's default could stop it for being idle, which work inside it need not prevent.
            lifecycle_policy={
                "timeout_seconds": BRIEF_S,
                "on_timeout": "delete",
                "idle_expiry_seconds": v2.DISABLED,
            },
            idempotency_key=self.name,
        )

    async def keep(self) -> None:
        await self._sandbox.update_lifecycle_policy(on_timeout="pause")

    async def resume(self, found: str) -> None:
        try:
            sandbox = await self._api.get(found)
        except v2.NotFoundError:
            raise SandboxGone("the sandbox no longer exists") from None
        if sandbox.state in ("error", "destroying", "destroyed"):
            raise SandboxGone(f"the sandbox is in the state {sandbox.state!r}")
        if sandbox.state not in ("started", "paused", "stopped"):
            await sandbox.wait(until=["started", "paused", "stopped"])
        if sandbox.state != "started":
            await (sandbox.resume() if sandbox.state == "paused" else sandbox.start())
        self._sandbox = sandbox

    async def upload(self, path: str, data: bytes) -> None:
        await self._sandbox.fs.write_bytes(path, data)

    async def execute(self, script: str, stdin: bytes) -> bytes:
        path, sandbox = f"{self.scratch}/{os.urandom(8).hex()}", self._sandbox
        spent, self._spent = "".join(f"rm -f {quote(each)}\n" for each in self._spent), ()
        script = _SPILL.format(spent=spent, script=await self.fed(script, stdin), path=quote(path))
        answer = (await sandbox.process.run(argv=["sh", "-c", script])).stdout
        if answer != "runjournal:spilled":
            return answer.encode()
        try:
            return await sandbox.fs.read_bytes(path)
        finally:
            self._spent += (path,)

    async def follow(self, script: str) -> AsyncGenerator[bytes, None]:
        process = await self._sandbox.process.start(argv=["sh", "-c", script])
        async with aclosing(process.stream_logs()) as events:  # type: ignore[type-var]
            async for event in events:
                # After a warning, frames are missing.
                if event.type == "warning":
                    return
                if event.type == "log":
                    yield event.frame.data.encode()

    async def extend(self) -> None:
        await self._sandbox.update_lifecycle_policy(timeout_seconds=self.terms.lifetime_s)

    async def pause(self) -> None:
        # It wakes for as long as it was last given.
        await self._sandbox.update_lifecycle_policy(timeout_seconds=BRIEF_S)
        await self._sandbox.pause()

    async def discard(self, found: str) -> None:
        with suppress(v2.NotFoundError):
            await self._api.delete(found)

    def explain(self, error: Exception) -> SandboxError | None:
        if isinstance(error, v2.AuthenticationError):
            return Refused(f"the key is not accepted. {error}")
        if isinstance(error, v2.LimitExceededError):
            return Refused(f"the quota is used up. {error}")
        if isinstance(error, v2.RateLimitError):
            return Throttled(str(error), error.retry_after_seconds)
        if isinstance(error, v2.ImageNotFoundError):
            return Refused(f"there is no image {self.terms.template!r}. {error}")
        refused = isinstance(error, v2.SandboxTerminalStateError) and error.state == "error"
        return Refused(str(error)) if refused or getattr(error, "status_code", 0) in (400, 402, 403) else None
