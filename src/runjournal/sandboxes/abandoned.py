"""Stands in for a sandbox that the user has given up on."""

from typing import NoReturn

from runjournal.errors import SandboxGone
from runjournal.records import Place
from runjournal.sandboxes.protocol import Workspace

_GONE = "the sandbox was out of reach, and the run was given up"


class Abandoned:
    isolated = True

    def place(self, workspace: Workspace | None, previous: Place | None) -> NoReturn:
        raise SandboxGone(_GONE)

    def reaches(self, place: Place) -> bool:
        return False

    async def connect(self, place: Place, *, create: bool) -> NoReturn:
        raise SandboxGone(_GONE)

    async def release(self, place: Place, *, destroy: bool) -> NoReturn:
        raise SandboxGone(_GONE)
