"""What a host needs from a place where agents run."""

from collections.abc import AsyncGenerator
from typing import Protocol

from msgspec import Struct

from runjournal.records import Place


class Capabilities(Struct, frozen=True, kw_only=True):
    background_processes: bool
    killable_processes: bool
    durable_filesystem: bool
    # Its paths are the host's own, so a journal can be read without a shell.
    host_filesystem: bool = False


class Empty(Struct, frozen=True):
    """A workspace of the thread's own, empty at first, unless the sandbox itself names one."""


Workspace = str | Empty


class Output(Struct, frozen=True):
    exit_code: int
    stdout: bytes
    stderr: bytes = b""


class Shell(Protocol):
    """A way to run POSIX `sh` in a sandbox.

    Both methods raise SandboxGone only on proof, and SandboxUnreachable for any other trouble.
    """

    @property
    def capabilities(self) -> Capabilities: ...

    async def run(self, script: str, stdin: bytes = b"") -> Output:
        """Run a short script to its end. What it detaches lives on. `stdin` may hold secrets."""

    def stream(self, script: str) -> AsyncGenerator[bytes, None]:
        """Yield a script's exact stdout as it comes. Closing the generator kills the script.

        Called only where the sandbox declares background and killable processes.
        """


class Sandbox(Protocol):
    """A kind of place, with the settings and credentials to reach it."""

    @property
    def isolated(self) -> bool:
        """Whether an agent in it is kept from the host's files and environment."""

    def place(self, workspace: Workspace | None, previous: Place | None) -> Place:
        """Say where a run will work, given where its thread last did. Start nothing there yet."""

    def reaches(self, place: Place) -> bool:
        """Whether this host could connect. A host claims no other runs."""

    async def connect(self, place: Place, *, create: bool) -> Shell:
        """With `create`, make or wake the place first. Raises StartFailed where that can never work."""

    async def release(self, place: Place, *, destroy: bool) -> None:
        """Stop the compute of a thread that has no run; with `destroy`, its files go too. Repeatable."""
