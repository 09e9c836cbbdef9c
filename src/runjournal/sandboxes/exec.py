"""Any sandbox that a command prefix reaches."""

import asyncio
import json
import os
import signal
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress

from runjournal.errors import InvalidSetting, SandboxUnreachable
from runjournal.limits import KIB
from runjournal.records import Place
from runjournal.sandboxes.child import Child, host_environment, spawn
from runjournal.sandboxes.connections import shared
from runjournal.sandboxes.protocol import Capabilities, Shell
from runjournal.sandboxes.remote import Remote
from runjournal.sandboxes.sessions import SessionShell
from runjournal.workspaces import Workspace

_EXIT_S = 1.0
_RETRY_PAUSES_S = (0.05, 0.15, 0.4)
_RETRY_WITHIN_S = 10.0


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
        if (
            isinstance(prefix, str)
            or not prefix
            or not all(isinstance(w, str) and "\0" not in w for w in prefix)
        ):
            raise InvalidSetting(
                "a prefix is a list of words, such as ['kubectl', 'exec', '-i', 'POD', '--']"
            )
        self._prefix, self.isolated = list(prefix), isolated
        declared = {
            "background_processes": background_processes,
            "killable_processes": killable_processes,
            "durable_filesystem": durable_filesystem,
        }
        self._capabilities = Capabilities(**declared)
        super().__init__({"prefix": json.dumps(self._prefix)}, root)
        self._settings["declared"] = json.dumps({**declared, "isolated": isolated})

    @classmethod
    def at(cls, place: Place) -> "Exec":
        address = place.address
        return cls(json.loads(address["prefix"]), root=address["root"], **json.loads(address["declared"]))

    async def place(self, workspace: Workspace | None, previous: Place | None) -> Place:
        """There is no driver yet to try again, and a prefix does not say whether its trouble will pass."""
        deadline = time.monotonic() + _RETRY_WITHIN_S
        for pause_s in _RETRY_PAUSES_S:
            try:
                return await super().place(workspace, previous)
            except SandboxUnreachable:
                if time.monotonic() > deadline:
                    raise
            await asyncio.sleep(pause_s)
        return await super().place(workspace, previous)

    def shell(self) -> Shell:
        name = f"the sandbox behind `{self._prefix[0]}`"
        return shared(
            ("exec", *self._prefix, self._capabilities),
            lambda: SessionShell(name, self._start, self._capabilities, framed=True),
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
        said = os.fsdecode(self._said).strip()
        with suppress(TimeoutError):
            if code := await asyncio.wait_for(self._child.wait(), _EXIT_S):
                return f"{said} (exit code {code})"
        return f"{said} (its shell has ended; does the prefix pass stdin on, as with -i?)"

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
