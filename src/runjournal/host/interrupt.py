"""Lets a host break into a driver's waiting, but not into its launch, ending or clean-up."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class Interrupted(Exception):
    """Something has changed. Forget what is in memory, and read the run again."""


class Interrupter:
    def __init__(self) -> None:
        self.pending = False
        self._scope: asyncio.Timeout | None = None

    def interrupt(self) -> None:
        self.pending = True
        if self._scope and not self._scope.expired():
            self._scope.reschedule(0)

    @asynccontextmanager
    async def allowed(self) -> AsyncIterator[None]:
        if self.pending:
            raise Interrupted
        scope = asyncio.timeout(None)
        try:
            async with scope as self._scope:
                yield
        except TimeoutError:
            if scope.expired():
                raise Interrupted from None
            raise
        finally:
            self._scope = None
