"""A rented sandbox whose provider chooses its id, so that any host must find it by its label."""

import asyncio
import time
from abc import abstractmethod
from hashlib import sha256
from shlex import quote

from runjournal.errors import SandboxGone
from runjournal.sandboxes.rented import Rented

LABEL = "runjournal"
_SEARCH_PAUSE_S = 0.25


class Labelled(Rented):
    # How long a search must go on finding nothing, for that to count.
    doubt_s: float
    _id: str | None = None

    @abstractmethod
    async def search(self) -> list[str]:
        """The ids of the sandboxes that have this one's label."""

    @abstractmethod
    async def create(self) -> None:
        """Until `keep` it deletes itself when its time is up, so one that no host hears of does not leak."""

    @abstractmethod
    async def keep(self) -> None: ...

    @abstractmethod
    async def resume(self, found: str) -> None:
        """Have that sandbox running, and direct the other methods at it. Or raise SandboxGone."""

    @abstractmethod
    async def discard(self, found: str) -> None: ...

    @abstractmethod
    async def upload(self, path: str, data: bytes) -> None: ...

    @property
    def labels(self) -> dict[str, str]:
        return {**self.terms.labels, LABEL: self.name}

    async def check(self) -> None:
        await self.search()

    async def make(self) -> None:
        """A search may lag. Once this has seen the sandbox, a search that finds none is proof."""
        if not (found := await self.search()):
            await self.create()
            while not (found := await self.search()):
                await asyncio.sleep(_SEARCH_PAUSE_S)
        await self._choose(found)
        await self.keep()

    async def wake(self) -> None:
        if self._id:
            return await self.resume(self._id)
        deadline = time.monotonic() + self.doubt_s
        while not (found := await self.search()):
            if time.monotonic() > deadline:
                raise SandboxGone("the sandbox no longer exists")
            await asyncio.sleep(self.doubt_s / 4)
        await self._choose(found)

    async def delete(self) -> None:
        for found in filter(None, {self._id, *await self.search()}):
            await self.discard(found)

    async def fed(self, script: str, stdin: bytes) -> str:
        """The script with its stdin in a file, which is how these providers take large input."""
        if not stdin:
            return script
        # A second try overwrites what the first has left.
        await self.upload(path := f"{self.scratch}/{sha256(script.encode() + stdin).hexdigest()}", stdin)
        return f"exec <{quote(path)} && rm -f {quote(path)} || exit\n{script}"

    async def _choose(self, found: list[str]) -> None:
        """A create that was taken for lost may have landed late. That sandbox has never been used."""
        used = f"[ ! -d {quote(self.holds)} ] || echo runjournal:used"
        for each in sorted(found):
            await self.resume(each)
            if len(found) > 1 and b"runjournal:used" in await self.execute(used, b""):
                break
        self._id = each
