"""Runs agents on this machine, as this user. It contains nothing."""

import asyncio
import copy
import os
from collections.abc import AsyncGenerator, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from runjournal.errors import InvalidSetting, SandboxError, SandboxGone, StartFailed
from runjournal.home import home_id, home_path, make_private_folder
from runjournal.limits import KIB
from runjournal.records import Place
from runjournal.sandboxes.child import Child, host_environment, spawn
from runjournal.sandboxes.protocol import TETHER, Capabilities, Output, Progress
from runjournal.sandboxes.remote import removal
from runjournal.workspaces import AnyPath, Empty, Mount, Workspace, existing_folder


class Local:
    """Works in `workspace`, or else the current folder, with this process's environment.

    It is its own `Shell`. `direct_reads=False` reads journals through that shell, as for a remote sandbox.
    """

    isolated = False
    kind = "local"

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
            exact_bytes=True,
        )

    async def place(self, workspace: Workspace | None, previous: Place | None) -> Place:
        if isinstance(workspace, Mount) and workspace.read_only:
            raise InvalidSetting("the local sandbox cannot make a folder read-only; use Bubblewrap")
        named = workspace.path if isinstance(workspace, Mount) else None
        if workspace is None or isinstance(workspace, Empty):
            named = self._workspace
        if not named and previous and previous.own and previous.kind == self.kind and self.reaches(previous):
            return previous
        return self._place(named or (None if workspace else "."))

    def reaches(self, place: Place) -> bool:
        try:
            here = os.readlink(Path(place.journal_dir).with_name("id"))
        except OSError:
            return False
        # A jail is around the agent alone.
        return place.kind in ("local", "bubblewrap") and place.address.get("home") == here

    async def acquire(self, place: Place, run: str, progress: Progress, *, fresh: bool) -> "Local":
        for folder in map(Path, _folders(place)):
            # A HOME can be made again.
            if not fresh and folder == Path(place.workdir) and not os.path.lexists(folder):
                raise SandboxGone(f"the thread's folder {folder} has been removed")
            try:
                make_private_folder(folder.parent)
                folder.mkdir(exist_ok=True)
            except OSError as error:
                raise StartFailed(f"cannot make the workspace {folder}: {error.strerror}") from error
        return await self.connect(place)

    async def connect(self, place: Place) -> "Local":
        if self._workspace is None:
            return self
        # A host names every path in full, and must be able to stop a run whose workspace is gone.
        shell = copy.copy(self)
        shell._workspace = None
        return shell

    async def release(self, place: Place, run: str, *, destroy: bool) -> None:
        """There is no compute to stop, and a workspace that the user named is never destroyed."""
        for folder in _folders(place) if destroy else ():
            if (await (await self.connect(place)).run(removal(folder))).exit_code:
                raise SandboxError(f"cannot remove the workspace {folder}")

    def _place(self, named: AnyPath | None) -> Place:
        workdir = existing_folder(named) if named else str(self._home / "workspaces" / os.urandom(12).hex())
        address = {"home": home_id(self._home)}
        try:
            make_private_folder(self._home / "journals")
        except OSError as error:
            raise SandboxError(f"cannot write to the state folder {self._home}: {error.strerror}") from error
        return Place(self.kind, workdir, str(self._home / "journals"), address, own=not named)

    async def run(self, script: str, stdin: bytes = b"") -> Output:
        async with self._spawn(script) as child:
            child.stdin.write(stdin)
            child.stdin.close()
            stdout, stderr = await asyncio.gather(child.stdout.read(), child.stderr.read())
            return Output(await child.wait(), stdout, stderr)

    async def stream(self, script: str) -> AsyncGenerator[bytes, None]:
        async with self._spawn(TETHER % script) as child:
            while data := await child.stdout.read(512 * KIB):
                yield data

    def _spawn(self, script: str) -> AbstractAsyncContextManager[Child]:
        return spawn([*self._shell, "-c", script], self._workspace, host_environment())


def _folders(place: Place) -> list[str]:
    """Those that are made for the thread."""
    return [place.workdir] * place.own + ([place.env["HOME"]] if "HOME" in place.env else [])
