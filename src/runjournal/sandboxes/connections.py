"""Connections that all the sandboxes on one event loop share. They are closed when its last host is."""

import asyncio
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import asynccontextmanager
from typing import Protocol, TypeVar, cast


class Closable(Protocol):
    async def aclose(self) -> None: ...


T = TypeVar("T", bound=Closable)

_open: dict[asyncio.AbstractEventLoop, dict[Hashable, Closable]] = {}
_users: dict[asyncio.AbstractEventLoop, int] = {}


def shared(key: Hashable, make: Callable[[], T]) -> T:
    ours = _open.setdefault(asyncio.get_running_loop(), {})
    if key not in ours:
        ours[key] = make()
    return cast(T, ours[key])


async def forget(key: Hashable) -> None:
    if found := _open.get(asyncio.get_running_loop(), {}).pop(key, None):
        await found.aclose()


@asynccontextmanager
async def connections() -> AsyncIterator[None]:
    """A `Host` enters it. So should code that uses a sandbox with no host."""
    loop = asyncio.get_running_loop()
    _users[loop] = _users.get(loop, 0) + 1
    try:
        yield
    finally:
        _users[loop] -= 1
        if not _users[loop]:
            del _users[loop]
            for each in reversed(_open.pop(loop, {}).values()):
                await each.aclose()
