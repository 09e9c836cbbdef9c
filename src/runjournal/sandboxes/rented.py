"""One sandbox at a provider, as a `Shell`: exact bytes over text, retries, and a lifetime that is kept up.

It is woken for `BRIEF_S` only, and has its whole lifetime only while a run holds it. So a look by a host
that then goes away costs little.
"""

import asyncio
import binascii
import os
import random
import re
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager, suppress
from shlex import quote
from typing import TypeVar

from msgspec import Struct

from runjournal.errors import SandboxError, SandboxGone, SandboxUnreachable, StartFailed
from runjournal.sandboxes.protocol import Capabilities, Output

T = TypeVar("T")

BRIEF_S = 120
_EXTEND_EVERY_S = 60.0
_ANSWER_S = 120.0
_PAUSES_S = (0.1, 0.2, 0.4, 0.8, 1.6, 3.2)
_LONGEST_PAUSE_S = 30.0
_KILL_S = 2.0
# A connection may die without closing, so a follower that is silent this long is replaced.
SILENCE_S = 30.0

# A login shell may print a banner first.
_RUN = """printf 'runjournal<'
{{ e=$({{ {{ sh -c {script} 3>&-; printf ' %d' $? >&2; }} | base64 >&3; }} 2>&1 | base64); }} 3>&1
printf '|%s|%s>' "$e" "$(ls {holds} 2>/dev/null)"
"""
# No provider ends a command when its client dies, so a follower ends itself after a while, and is replaced.
# One `dd` passes on what one read gives it, so nothing waits in a buffer.
_FOLLOW = """echo "{mark} $$"
(sleep 600; kill -9 0) >/dev/null &
{{
{script}
}} | while text=$(dd bs=524288 count=1 | base64) && [ -n "$text" ]; do printf '%s\\n' "$text"; done
echo {mark}; kill -9 0"""


class Terms(Struct, frozen=True):
    """What a sandbox is made with. It is stored with the place, since any host may be the one to make it."""

    template: str | None
    lifetime_s: int
    labels: dict[str, str]
    root: str


class Refused(SandboxUnreachable):
    """The provider says no, and to ask again at once will not help."""


class Throttled(SandboxUnreachable):
    def __init__(self, message: str, wait_s: float | None) -> None:
        super().__init__(message)
        self.wait_s = wait_s or 0


class Rented(ABC):
    """A provider's own methods are all repeatable, and raise whatever its SDK does."""

    provider: str
    capabilities = Capabilities(
        background_processes=True,
        killable_processes=True,
        durable_filesystem=True,
        exact_bytes=True,
        metered=True,
    )

    def __init__(self, name: str, terms: Terms, key: str) -> None:
        self.name, self.terms, self.key = name, terms, key
        self.holds, self.scratch = f"{terms.root}/holds", f"{terms.root}/scratch"
        self._awake = self._held = False
        self._extend_at = 0.0
        self._waking, self._holding = asyncio.Lock(), asyncio.Lock()

    @abstractmethod
    async def check(self) -> None:
        """Make any call that needs the key."""

    @abstractmethod
    async def make(self) -> None: ...

    @abstractmethod
    async def wake(self) -> None:
        """Have it running, or raise SandboxGone."""

    @abstractmethod
    async def execute(self, script: str, stdin: bytes) -> bytes:
        """The stdout of a script that prints only ASCII."""

    def follow(self, script: str) -> AsyncGenerator[bytes, None]:
        """The same as it comes, with no gap. Only where processes are declared killable."""
        raise NotImplementedError

    @abstractmethod
    async def extend(self) -> None:
        """Have its lifetime count from now."""

    @abstractmethod
    async def pause(self) -> None: ...

    @abstractmethod
    async def delete(self) -> None: ...

    def explain(self, error: Exception) -> SandboxError | None:
        """An error of the SDK's as one of ours. None for trouble that may pass."""
        return None

    async def acquire(self, run: str, *, fresh: bool) -> None:
        hold, workspace = quote(f"{self.holds}/{run}"), quote(f"{self.terms.root}/workspace")
        scratch = quote(self.scratch)
        try:
            async with self._holding:
                if fresh:
                    await self.retried(self.make)
                # A host that died may have left an upload, with the nonce and the secrets in it.
                made = await self.run(f"umask 077; rm -f {scratch}/*; mkdir -p {scratch} {hold} {workspace}")
                if made.exit_code:
                    said = os.fsdecode(made.stderr).partition("\n")[0]
                    raise StartFailed(f"{said}; give `root` a writable folder")
                # Daytona refuses a lifetime here that the plan does not allow.
                await self.retried(self._extend_if_due, awake=True)
        except Refused as error:
            raise StartFailed(str(error)) from None

    async def release(self, run: str) -> None:
        """A pause that lands after the next run's hold does no harm: that run's driver wakes it again."""
        holds, scratch = quote(self.holds), quote(self.scratch)
        script = f'rmdir {holds}/{quote(run)}; [ -n "$(ls {holds})" ] || rm -f {scratch}/*'

        async def once() -> None:
            await self._run(script, b"")
            if not self._held:
                await self.pause()
                self._awake, self._extend_at = False, 0.0

        async with self._holding:
            await self.retried(once, awake=True)

    async def destroy(self) -> None:
        self._awake = False
        await self.retried(self.delete)

    async def run(self, script: str, stdin: bytes = b"") -> Output:
        return await self.retried(lambda: self._run(script, stdin), awake=True)

    async def stream(self, script: str) -> AsyncGenerator[bytes, None]:
        """Trouble ends it in silence. The read that follows finds out what is wrong."""
        mark = f"rj{os.urandom(12).hex()}"
        text = f"setsid sh -c {quote(_FOLLOW.format(mark=mark, script=script))} </dev/null 2>/dev/null; :"
        pid, unread = None, b""
        try:
            await self.retried(self._extend_if_due, awake=True)
            async with self._kept_up(), aclosing(self.follow(text)) as chunks:
                while True:
                    async with asyncio.timeout(SILENCE_S):
                        chunk = await anext(chunks)
                    lines, _, unread = (unread + chunk).rpartition(b"\n")
                    if pid is None:
                        if not (begun := re.search(rb"%s (\d+)" % mark.encode(), lines)):
                            continue
                        pid, lines = int(begun[1]), lines[begun.end() :]
                    lines, ended, _ = lines.partition(mark.encode())
                    # Each frame has its own padding, at which a decoder stops.
                    if data := b"".join(map(binascii.a2b_base64, re.split(rb"(?<==)\n", lines))):
                        yield data
                    if ended:
                        pid = None
                        return
        except (TimeoutError, StopAsyncIteration):
            pass
        except Exception:
            self._awake = False
        finally:
            if pid:
                kill = f"grep -q {mark} /proc/{pid}/cmdline && kill -9 -{pid}; :"
                with suppress(Exception):
                    await asyncio.wait_for(self.execute(kill, b""), _KILL_S)

    async def retried(self, call: Callable[[], Awaitable[T]], *, awake: bool = False) -> T:
        """After any failure the sandbox is woken anew, which tells a paused one from one that has gone."""
        pauses = iter(_PAUSES_S)
        while True:
            try:
                async with asyncio.timeout(_ANSWER_S):
                    if awake:
                        await self._wake()
                    return await call()
            except Exception as error:
                trouble = self._ours(error)
            wait_s = trouble.wait_s if isinstance(trouble, Throttled) else 0
            self._awake &= isinstance(trouble, Throttled)
            if isinstance(trouble, Refused | SandboxGone) or not (pause_s := next(pauses, None)):
                raise trouble
            await asyncio.sleep(min(max(pause_s * random.uniform(0.75, 1.25), wait_s), _LONGEST_PAUSE_S))

    async def _run(self, script: str, stdin: bytes) -> Output:
        async with self._kept_up():
            answer = await self.execute(_RUN.format(script=quote(script), holds=quote(self.holds)), stdin)
        parts = answer.partition(b"runjournal<")[2].split(b"|")
        if len(parts) != 3 or not parts[2].endswith(b">"):
            raise SandboxUnreachable("a command's answer was cut off")
        stdout, stderr, holds = parts
        if not stderr:
            raise Refused("the sandbox has no `base64`")
        said, _, code = binascii.a2b_base64(stderr).rpartition(b" ")
        self._held = holds != b">"
        return Output(int(code), binascii.a2b_base64(stdout), said)

    def _ours(self, error: Exception) -> SandboxError:
        """It has no cause attached, since an SDK's error may hold the request, and so the key."""
        ours = error if isinstance(error, SandboxError) else self.explain(error)
        ours = ours or SandboxUnreachable(str(error) or f"no answer ({type(error).__name__})")
        ours.args = (f"{self.provider}: {str(ours).replace(self.key, '[the key]')[:500]}",)
        ours.__context__ = None
        return ours

    async def _wake(self) -> None:
        async with self._waking:
            if not self._awake:
                await self.wake()
                self._awake, self._extend_at = True, 0.0

    async def _extend_if_due(self) -> None:
        if self._held and time.monotonic() >= self._extend_at:
            await self.extend()
            self._extend_at = time.monotonic() + min(self.terms.lifetime_s / 3, _EXTEND_EVERY_S)

    @asynccontextmanager
    async def _kept_up(self) -> AsyncIterator[None]:
        """A driver always has a call under way, so no timer outlives it."""

        async def keep_up() -> None:
            while True:
                await asyncio.sleep(
                    max(self._extend_at - time.monotonic(), min(self.terms.lifetime_s / 20, 5))
                )
                with suppress(Exception):
                    await self._extend_if_due()

        # Whatever is wrong, the call itself will say.
        with suppress(Exception):
            await self._extend_if_due()
        keeping = asyncio.create_task(keep_up())
        try:
            yield
        finally:
            keeping.cancel()
