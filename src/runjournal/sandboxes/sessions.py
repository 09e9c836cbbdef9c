"""A `Shell` over anything that can start `sh` and pass it bytes.

To start one is slow in most sandboxes, so each is kept for the next script. Scripts and their input go
through its stdin, so no login shell has to quote them.
"""

import asyncio
import os
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress
from shlex import quote
from typing import Protocol

from runjournal.errors import SandboxUnreachable
from runjournal.sandboxes.protocol import TETHER, Capabilities, Output

_ANSWER_S = 120.0
_IDLE_S = 15.0
_IDLE_SESSIONS = 32

# The input follows once the shell has read this. What the script leaves of it must never run as commands.
_RUN = (
    "printf {mark}; {{ e=$({feed}{{ sh -c {script} 2>&1 >&3 3>&-; printf ' %d' $?{drain}; }}{empty}); }}"
    ' 3>&1; printf {mark}%s{mark} "$e"\n'
)
_FED = {"feed": "{{ head -c {} || kill -9 $$; }} | ", "drain": "; cat >/dev/null", "empty": ""}
_UNFED = {"feed": "", "drain": "", "empty": " </dev/null"}
# One `dd` passes on what one read gives it, so nothing waits in a buffer.
_FRAMED = """{{
{script}
}} | while n=$(LC_ALL=C dd bs=524288 count=1 2>&1 >&4) && [ "${{n#0+0}}" = "$n" ]; do
  printf {mark}
done 4>&1"""


class Channel(Protocol):
    """The stdin and stdout of one `sh`. Its methods raise SandboxUnreachable."""

    async def write(self, data: bytes) -> None: ...

    async def read(self) -> bytes:
        """Empty at the end."""

    async def last_words(self) -> str:
        """Its stderr, once it has ended."""

    async def aclose(self) -> None: ...


class _Session:
    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.unread = bytearray()
        self.timer: asyncio.TimerHandle | None = None

    async def until(self, mark: bytes, *, starting: bool = False) -> bytes:
        searched = 0
        while (at := self.unread.find(mark, searched)) < 0:
            searched = max(len(self.unread) - len(mark), 0)
            if not (data := await self.channel.read()):
                # Before its shell has started, a refusal may come on stdout too.
                said = os.fsdecode(bytes(self.unread[-300:])) if starting else ""
                said = f"{said.strip()} {(await self.channel.last_words()).strip()}"
                raise SandboxUnreachable(said.strip()[-300:] or "its shell has ended")
            self.unread += data
        before = bytes(memoryview(self.unread)[:at])
        del self.unread[: at + len(mark)]
        return before


class SessionShell:
    """`framed` is for a channel that may add words of its own as it ends, which a stream must not pass on."""

    def __init__(
        self,
        name: str,
        start: Callable[[], Awaitable[Channel]],
        capabilities: Capabilities,
        *,
        framed: bool = False,
    ) -> None:
        self.capabilities = capabilities
        self._name, self._start, self._framed = name, start, framed
        self._idle: list[_Session] = []
        self._closing: set[asyncio.Task[None]] = set()

    async def run(self, script: str, stdin: bytes = b"") -> Output:
        mark = f"rj{os.urandom(12).hex()}"
        parts = {**_FED, "feed": _FED["feed"].format(len(stdin))} if stdin else _UNFED
        session = await self._begin(_RUN.format(mark=mark, script=quote(script), **parts), mark)
        try:
            async with asyncio.timeout(_ANSWER_S):
                # It may answer before it has read all, so both go on at once.
                feeding = asyncio.ensure_future(session.channel.write(stdin)) if stdin else None
                try:
                    stdout = await session.until(mark.encode())
                    stderr, _, code = (await session.until(mark.encode())).rpartition(b" ")
                finally:
                    if feeding:
                        feeding.cancel()
                        await asyncio.gather(feeding, return_exceptions=True)
            output = Output(int(code), stdout, stderr)
        except BaseException as error:
            await session.channel.aclose()
            raise self._explained(error) from None
        self._keep(session)
        return output

    async def stream(self, script: str) -> AsyncGenerator[bytes, None]:
        mark = f"rj{os.urandom(12).hex()}"
        script = _FRAMED.format(script=script, mark=mark) if self._framed else script
        session = await self._begin(f"printf {mark}; exec sh -c {quote(TETHER % script)}\n", mark)
        try:
            data, held = bytes(session.unread) or await session.channel.read(), b""
            while data:
                if self._framed:
                    *frames, held = (held + data).split(mark.encode())
                    data = b"".join(frames)
                if data:
                    yield data
                data = await session.channel.read()
        except SandboxUnreachable as error:
            raise self._explained(error) from None
        finally:
            await session.channel.aclose()

    async def aclose(self) -> None:
        for session in list(self._idle):
            self._drop(session)
        await asyncio.gather(*self._closing, return_exceptions=True)

    async def _begin(self, command: str, mark: str) -> _Session:
        """What comes before the mark is a banner. A kept session that has ended since is no trouble."""
        while True:
            kept = self._idle.pop() if self._idle else None
            if kept and kept.timer:
                kept.timer.cancel()
            session = None
            try:
                async with asyncio.timeout(_IDLE_S if kept else _ANSWER_S):
                    session = kept or _Session(await self._start())
                    with suppress(SandboxUnreachable):
                        # If it has ended, the read says why.
                        await session.channel.write(os.fsencode(command))
                    await session.until(mark.encode(), starting=True)
                return session
            except BaseException as error:
                if session:
                    await session.channel.aclose()
                if not (kept and isinstance(error, SandboxUnreachable)):
                    raise self._explained(error) from None

    def _explained(self, error: BaseException) -> BaseException:
        if isinstance(error, SandboxUnreachable | TimeoutError | ValueError):
            return SandboxUnreachable(f"cannot reach {self._name}: {str(error) or 'it does not answer'}")
        return error

    def _keep(self, session: _Session) -> None:
        self._idle.append(session)
        session.timer = asyncio.get_running_loop().call_later(_IDLE_S, self._drop, session)
        if len(self._idle) > _IDLE_SESSIONS:
            self._drop(self._idle[0])

    def _drop(self, session: _Session) -> None:
        self._idle.remove(session)
        if session.timer:
            session.timer.cancel()
        self._closing.add(task := asyncio.create_task(session.channel.aclose()))
        task.add_done_callback(self._closing.discard)
