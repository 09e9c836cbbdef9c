"""Stands in for a sandbox that the user has given up on."""

from typing import NoReturn

from runjournal.errors import SandboxGone
from runjournal.records import Place
from runjournal.sandboxes.protocol import Progress
from runjournal.workspaces import Workspace

_GONE = "the sandbox was out of reach, and the run was given up"


class Abandoned:
    isolated = True

    async def place(self, workspace: Workspace | None, previous: Place | None) -> NoReturn:
        raise SandboxGone(_GONE)

    def reaches(self, place: Place) -> bool:
        return False

    async def acquire(self, place: Place, run: str, progress: Progress, *, fresh: bool) -> NoReturn:
        raise SandboxGone(_GONE)

    async def connect(self, place: Place) -> NoReturn:
        raise SandboxGone(_GONE)

    async def release(self, place: Place, run: str, *, destroy: bool) -> NoReturn:
        raise SandboxGone(_GONE)
