"""Runs agents on this machine, as this user. It contains nothing."""

import asyncio
import os
import secrets
import shlex
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from runjournal.errors import InvalidRequest, SandboxError, SandboxUnreachable
from runjournal.home import home_path, make_private_folder
from runjournal.limits import KIB
from runjournal.records import Place
from runjournal.sandboxes.protocol import Capabilities, Output

_HOST_ONLY_VARIABLES = frozenset({"RUNJOURNAL_TOKEN", "RUNJOURNAL_STORE", "RUNJOURNAL_RUN"})

# Ends the script's process group when its stdin closes, so that a follower dies with a killed host too.
_TETHER = "exec 3<&0; { read -r _ <&3; kill 0; } >/dev/null & {\n%s\n} </dev/null 3<&-; kill 0"


class Local:
    """Works in `workspace`, or else the current folder, with this process's environment.

    It is its own `Shell`. `direct_reads=False` reads journals through that shell, as for a remote sandbox.
    """

    isolated = False

    def __init__(
        self,
        workspace: str | os.PathLike[str] | None = None,
        *,
        home: str | os.PathLike[str] | None = None,
        shell: Sequence[str] = ("/bin/sh",),
        direct_reads: bool = True,
    ) -> None:
        self._workspace = None if workspace is None else os.path.abspath(workspace)
        self._home = home_path() if home is None else Path(home).absolute()
        self._shell = list(shell)
        self.capabilities = Capabilities(
            background_processes=True,
            killable_processes=True,
            durable_filesystem=True,
            host_filesystem=direct_reads,
        )

    def place(self, workspace: str | None, previous: Place | None) -> Place:
        folder = workspace or self._workspace or "."
        if not os.path.isdir(folder) or (folder == "." and not os.stat(".").st_nlink):
            raise InvalidRequest(f"the workspace {folder!r} is not a folder")
        try:
            make_private_folder(self._home)
            make_private_folder(self._home / "journals")
            with suppress(FileExistsError):
                (self._home / "id").symlink_to(secrets.token_hex(8))
            home_id = os.readlink(self._home / "id")
        except OSError as error:
            raise SandboxError(f"cannot write to the state folder {self._home}: {error.strerror}") from error
        return Place("local", os.path.abspath(folder), str(self._home / "journals"), {"home": home_id})

    def reaches(self, place: Place) -> bool:
        # Host names change and repeat. What counts is seeing the very same state folder.
        try:
            return place.kind == "local" and place.address["home"] == os.readlink(
                Path(place.journal_dir).with_name("id")
            )
        except OSError:
            return False

    async def connect(self, place: Place, *, create: bool) -> "Local":
        return self

    async def release(self, place: Place, *, destroy: bool) -> None:
        """The machine and the workspace are the user's, so there is nothing to stop or destroy."""

    async def run(self, script: str, stdin: bytes = b"") -> Output:
        async with self._spawn(script) as process:
            assert process.stdin
            # Before Python 3.12, `communicate` leaves stdin open when it has nothing to send.
            if not stdin:
                process.stdin.close()
            stdout, stderr = await process.communicate(stdin or None)
            return Output(await process.wait(), stdout, stderr)

    async def stream(self, script: str) -> AsyncGenerator[bytes, None]:
        async with self._spawn(_TETHER % script) as process:
            assert process.stdout
            while data := await process.stdout.read(512 * KIB):
                yield data

    @asynccontextmanager
    async def _spawn(self, script: str) -> AsyncIterator[asyncio.subprocess.Process]:
        if self._workspace:
            script = f"cd {shlex.quote(self._workspace)} 2>/dev/null\n{script}"
        pipe = asyncio.subprocess.PIPE
        try:
            process = await asyncio.create_subprocess_exec(
                *self._shell,
                "-c",
                script,
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                env={name: value for name, value in os.environ.items() if name not in _HOST_ONLY_VARIABLES},
                start_new_session=True,
                limit=512 * KIB,
            )
        except OSError as error:
            raise SandboxUnreachable(f"cannot start {self._shell[0]}: {error.strerror}") from error
        try:
            yield process
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    process.kill()
            assert process.stdin
            process.stdin.close()
            # Reading to the end closes the pipes, also where reading had been paused.
            await process.communicate()
