"""Runs agents on this machine, as this user. It contains nothing."""

import asyncio
import copy
import os
import secrets
import shlex
from collections.abc import AsyncGenerator, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from pathlib import Path

from runjournal.errors import InvalidSetting, SandboxError, StartFailed
from runjournal.home import home_path, make_private_folder
from runjournal.limits import KIB
from runjournal.records import Place
from runjournal.sandboxes.child import Child, spawn
from runjournal.sandboxes.protocol import Capabilities, Empty, Output, Workspace

_HOST_ONLY_VARIABLES = frozenset(
    {"RUNJOURNAL_TOKEN", "RUNJOURNAL_STORE", "RUNJOURNAL_RUN", "RUNJOURNAL_MIRROR", "RUNJOURNAL_MIRROR_TOKEN"}
)

# Ends the script's process group when its stdin closes, so that a follower dies with a killed host too.
_TETHER = "exec 3<&0 2>/dev/null; { read -r _ <&3; kill -9 0; } >/dev/null & {\n%s\n} </dev/null 3<&-"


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

    def place(self, workspace: Workspace | None, previous: Place | None) -> Place:
        named = (None if isinstance(workspace, Empty) else workspace) or self._workspace
        own = isinstance(workspace, Empty) and not named
        if not named and previous and previous.own and self.reaches(previous):
            return previous
        folder = str(self._home / "workspaces" / secrets.token_hex(12)) if own else named or "."
        workdir = ""
        # The current folder may have been deleted.
        with suppress(OSError):
            workdir = os.path.abspath(folder)
        if not own and not os.path.isdir(workdir):
            raise InvalidSetting(f"the workspace {folder!r} is not a folder")
        try:
            make_private_folder(self._home)
            make_private_folder(self._home / "journals")
            with suppress(FileExistsError):
                (self._home / "id").symlink_to(secrets.token_hex(8))
            home_id = os.readlink(self._home / "id")
        except OSError as error:
            raise SandboxError(f"cannot write to the state folder {self._home}: {error.strerror}") from error
        return Place("local", workdir, str(self._home / "journals"), {"home": home_id}, own)

    def reaches(self, place: Place) -> bool:
        # Host names change and repeat. What counts is seeing the very same state folder.
        try:
            return place.kind == "local" and place.address.get("home") == os.readlink(
                Path(place.journal_dir).with_name("id")
            )
        except OSError:
            return False

    async def connect(self, place: Place, *, create: bool) -> "Local":
        if create and place.own:
            try:
                make_private_folder(Path(place.workdir).parent)
                Path(place.workdir).mkdir(exist_ok=True)
            except OSError as error:
                raise StartFailed(f"cannot make the workspace {place.workdir}: {error.strerror}") from error
        if self._workspace is None:
            return self
        # A host names every path in full, and must be able to stop a run whose workspace is gone.
        shell = copy.copy(self)
        shell._workspace = None
        return shell

    async def release(self, place: Place, *, destroy: bool) -> None:
        """There is no compute to stop, and a workspace that the user named is never destroyed."""
        if destroy and place.own:
            # An agent's tools may leave folders that are not writable.
            folder = shlex.quote(place.workdir)
            shell = await self.connect(place, create=False)
            output = await shell.run(
                f"rm -rf {folder} 2>/dev/null || {{ chmod -R u+rwx {folder}; rm -rf {folder}; }}"
            )
            if output.exit_code:
                raise SandboxError(f"cannot remove the workspace {place.workdir}")

    async def run(self, script: str, stdin: bytes = b"") -> Output:
        async with self._spawn(script) as child:
            child.stdin.write(stdin)
            child.stdin.close()
            stdout, stderr = await asyncio.gather(child.stdout.read(), child.stderr.read())
            return Output(await child.wait(), stdout, stderr)

    async def stream(self, script: str) -> AsyncGenerator[bytes, None]:
        async with self._spawn(_TETHER % script) as child:
            while data := await child.stdout.read(512 * KIB):
                yield data

    def _spawn(self, script: str) -> AbstractAsyncContextManager[Child]:
        env = {name: value for name, value in os.environ.items() if name not in _HOST_ONLY_VARIABLES}
        return spawn([*self._shell, "-c", script], self._workspace, env)
