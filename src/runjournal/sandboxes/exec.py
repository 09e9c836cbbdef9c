"""Any sandbox that a command prefix reaches."""

import asyncio
import json
import os
import signal
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress

from runjournal.errors import InvalidSetting
from runjournal.limits import KIB
from runjournal.records import Place
from runjournal.sandboxes.child import Child, host_environment, spawn
from runjournal.sandboxes.connections import shared
from runjournal.sandboxes.protocol import Capabilities, Shell
from runjournal.sandboxes.remote import Remote
from runjournal.sandboxes.sessions import SessionShell

_EXIT_S = 1.0


class Exec(Remote):
    """`prefix` followed by `sh` must run a shell there, with its stdin passed on and no terminal.

    It is taken to be no more than you declare. The prefix is stored with each run, so keep credentials out.
    """

    kind = "exec"

    def __init__(
        self,
        prefix: Sequence[str],
        *,
        root: str | None = None,
        isolated: bool = False,
        background_processes: bool = False,
        killable_processes: bool = False,
        durable_filesystem: bool = False,
    ) -> None:
        if isinstance(prefix, str) or not prefix:
            raise InvalidSetting(
                "a prefix is a list of words, such as ['kubectl', 'exec', '-i', 'POD', '--']"
            )
        self._prefix, self.isolated = list(prefix), isolated
        self._capabilities = Capabilities(
            background_processes=background_processes,
            killable_processes=killable_processes,
            durable_filesystem=durable_filesystem,
        )
        super().__init__({"prefix": json.dumps(self._prefix)}, root)

    @classmethod
    def at(cls, place: Place) -> "Exec":
        return cls(json.loads(place.address["prefix"]))

    def shell(self) -> Shell:
        name = f"the sandbox behind `{self._prefix[0]}`"
        return shared(
            ("exec", *self._prefix, self._capabilities),
            lambda: SessionShell(name, self._start, self._capabilities),
        )

    async def _start(self) -> "_Process":
        stack = AsyncExitStack()
        return _Process(
            await stack.enter_async_context(spawn([*self._prefix, "sh"], None, host_environment())), stack
        )


class _Process:
    def __init__(self, child: Child, stack: AsyncExitStack) -> None:
        self._child, self._stack = child, stack
        self._said = b""
        self._listening = asyncio.create_task(self._listen())

    async def write(self, data: bytes) -> None:
        if not self._child.stdin.is_closing():
            self._child.stdin.write(data)

    async def read(self) -> bytes:
        return await self._child.stdout.read(512 * KIB)

    async def last_words(self) -> str:
        await asyncio.wait([self._listening], timeout=_EXIT_S)
        return os.fsdecode(self._said) or "its shell has ended; does the prefix pass stdin on, as with -i?"

    async def aclose(self) -> None:
        # The end of its input reaches into the sandbox, where a signal would not.
        self._child.stdin.close()
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._child.wait(), _EXIT_S)
        finally:
            if self._child.process.poll() is None:
                with suppress(OSError):
                    os.killpg(self._child.process.pid, signal.SIGKILL)
            self._listening.cancel()
            await self._stack.aclose()

    async def _listen(self) -> None:
        while data := await self._child.stderr.read(64 * KIB):
            self._said = (self._said + data)[-4 * KIB :]
