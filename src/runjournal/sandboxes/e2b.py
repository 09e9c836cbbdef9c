"""E2B, through its own SDK."""

import asyncio
import os
from collections.abc import AsyncGenerator

import e2b
from e2b import AsyncSandbox
from e2b.connection_config import ApiParams

from runjournal.errors import SandboxError, SandboxGone
from runjournal.sandboxes.hosted import Hosted
from runjournal.sandboxes.labelled import LABEL, Labelled
from runjournal.sandboxes.rented import BRIEF_S, Refused, Rented, Terms, Throttled

# The least that E2B takes.
_UNUSED_S = 3600
_START_S = 60


class E2B(Hosted):
    kind = "e2b"
    key_variable = "E2B_API_KEY"
    default_root = "/home/user/runjournal"

    def rent(self, name: str, terms: Terms) -> Rented:
        return _Rented(name, terms, self._key)


class _Rented(Labelled):
    provider = "E2B"
    doubt_s = 1
    _sandbox: AsyncSandbox
    _unanswered: str | None = None

    @property
    def _options(self) -> ApiParams:
        return {"api_key": self.key, "retries": 0}

    async def search(self) -> list[str]:
        query = e2b.SandboxQuery(metadata={LABEL: self.name})
        return [each.sandbox_id for each in await AsyncSandbox.list(query, **self._options).next_items()]

    async def create(self) -> None:
        # A key repeats its first answer, a refusal too. So it is kept only while that answer is unknown.
        key, self._unanswered = self._unanswered or os.urandom(16).hex(), None
        try:
            await AsyncSandbox.create(
                self.terms.template,
                timeout=BRIEF_S,
                metadata=self.labels,
                # By default it would be killed, workspace and all.
                lifecycle={"on_timeout": "pause", "auto_resume": False, "paused_retention": _UNUSED_S},
                idempotency_key=key,
                **self._options,
            )
        except BaseException as error:
            self._unanswered = key if getattr(error, "status_code", None) in (None, 409, 502, 504) else None
            raise

    async def keep(self) -> None:
        await self._sandbox.set_paused_retention(None)

    async def resume(self, found: str) -> None:
        try:
            self._sandbox = await AsyncSandbox.connect(found, timeout=BRIEF_S, **self._options)
        except e2b.SandboxNotFoundException:
            # It may be between running and paused.
            await asyncio.sleep(self.doubt_s)
            if found in await self.search():
                raise
            raise SandboxGone("the sandbox no longer exists") from None

    async def upload(self, path: str, data: bytes) -> None:
        await self._sandbox.files.write(path, data)

    async def execute(self, script: str, stdin: bytes) -> bytes:
        return b"".join([chunk async for chunk in self._output(await self.fed(script, stdin))])

    async def _output(self, script: str) -> AsyncGenerator[bytes, None]:
        chunks: asyncio.Queue[str] = asyncio.Queue(16)
        # Its `timeout` would be the process's deadline, and its `request_timeout` logs an error at a cancel.
        async with asyncio.timeout(_START_S):
            command = await self._sandbox.commands.run(
                script,
                background=True,
                on_stdout=chunks.put,
                timeout=0,
                request_timeout=0,
                retain_output=False,
            )

        async def wait() -> None:
            try:
                await command.wait()
            except Exception:
                await chunks.put("")
                raise
            await chunks.put("")

        ended = asyncio.create_task(wait())
        try:
            while chunk := await chunks.get():
                yield chunk.encode()
            await ended
        finally:
            ended.cancel()
            await asyncio.gather(ended, command.disconnect(), return_exceptions=True)

    follow = _output

    async def extend(self) -> None:
        await self._sandbox.set_timeout(self.terms.lifetime_s)

    async def pause(self) -> None:
        await self._sandbox.pause()

    async def discard(self, found: str) -> None:
        await AsyncSandbox.kill(found, **self._options)

    def explain(self, error: Exception) -> SandboxError | None:
        status = getattr(error, "status_code", None)
        if isinstance(error, e2b.AuthenticationException):
            return Refused(f"the key is not accepted. {error}")
        if status == 429:
            # The quota has the status of a rate limit.
            quota = "concurrent" in str(error)
            return Refused(f"the quota is used up. {error}") if quota else Throttled(str(error), 1)
        return Refused(str(error)) if status in (400, 402, 403, 404) else None
