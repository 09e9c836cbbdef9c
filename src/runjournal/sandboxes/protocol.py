"""What a host needs from a place where agents run."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Protocol

from msgspec import Struct

from runjournal.records import Place
from runjournal.workspaces import Workspace


class Capabilities(Struct, frozen=True, kw_only=True):
    background_processes: bool
    killable_processes: bool
    durable_filesystem: bool
    # Its paths are the host's own, so a journal can be read without a shell.
    host_filesystem: bool = False
    # Nothing between a script and `run` takes its output for text, so a file is read without base64.
    exact_bytes: bool = False
    # Calls are paid for or rate-limited, so a poll waits there for the file to grow.
    metered: bool = False


# Takes a line for people, which becomes an event.
Progress = Callable[[str], Awaitable[None]]

# Ends a script's process group when its stdin closes, so that a follower dies with a killed host too.
TETHER = "exec 3<&0 2>/dev/null; { read -r _ <&3; kill -9 0; } >/dev/null & {\n%s\n} </dev/null 3<&-"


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

    async def place(self, workspace: Workspace | None, previous: Place | None) -> Place:
        """Say where a run will work: `previous`, where its thread last did, or a new place. Start nothing.

        For anything but a `Mount` the place has a workspace of its `own`, which the host fills.
        """

    def reaches(self, place: Place) -> bool:
        """Whether this host could connect. A host claims no other runs."""

    async def acquire(self, place: Place, run: str, progress: Progress, *, fresh: bool) -> Shell:
        """Have the place ready for a run until `release`, and make it first if it is `fresh`. Repeatable.

        Raises StartFailed where that can never work.
        """

    async def connect(self, place: Place) -> Shell: ...

    async def release(self, place: Place, run: str, *, destroy: bool) -> None:
        """Stop the compute, unless another run has acquired it. With `destroy`, all of ours there goes.

        It is repeatable, and may come at any time after the run's end, also during the thread's next.
        """
