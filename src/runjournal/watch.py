"""Wakes a task when a file is written: through inotify where there is one, otherwise by polling."""

import asyncio
import sys
from contextlib import suppress
from typing import Any, ClassVar

_POLL_S = 0.02


class _Notifier:
    """One inotify instance for all the watches of an event loop, since Linux allows a user only 128."""

    _of_loop: ClassVar[dict[asyncio.AbstractEventLoop, "_Notifier"]] = {}

    def __init__(self) -> None:
        from asyncinotify import Inotify, Mask

        self._inotify = Inotify(sync_timeout=0)
        # One event for each wait, however fast the file is written.
        self._mask = Mask.MODIFY | Mask.ONESHOT
        self._watchers: dict[Any, set[FileWatch]] = {}

    @classmethod
    def current(cls) -> "_Notifier":
        loop = asyncio.get_running_loop()
        if loop not in cls._of_loop:
            # Closing an instance blocks for milliseconds, so it is kept for as long as its loop.
            for closed in [other for other in list(cls._of_loop) if other.is_closed()]:
                cls._of_loop.pop(closed)._inotify.close()
            notifier = cls._of_loop[loop] = cls()
            loop.add_reader(notifier._inotify.fd, notifier._dispatch)
        return cls._of_loop[loop]

    def add(self, path: str, watcher: "FileWatch") -> Any:
        watch = self._inotify.add_watch(path, self._mask)
        self._watchers.setdefault(watch, set()).add(watcher)
        return watch

    def remove(self, watch: Any, watcher: "FileWatch") -> None:
        self._watchers[watch].remove(watcher)
        if not self._watchers[watch]:
            del self._watchers[watch]
            # The kernel may have dropped it already.
            with suppress(OSError):
                self._inotify.rm_watch(watch)

    def _dispatch(self) -> None:
        while event := self._inotify.sync_get():
            for watcher in self._watchers.pop(event.watch, ()):
                watcher.written()


class FileWatch:
    """A hint only: after any `wait`, look at the file."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._waiter: asyncio.Future[None] | None = None
        self._written = False
        self._watch: Any = None
        self._arm()

    async def wait(self, timeout_s: float) -> None:
        """Return once the file has been written since the last wait, or at the latest after the timeout."""
        if not self._written:
            loop = asyncio.get_running_loop()
            self._waiter = loop.create_future()
            timer = loop.call_later(min(timeout_s, _POLL_S) if self._watch is None else timeout_s, self._wake)
            try:
                await self._waiter
            finally:
                timer.cancel()
        if self._written:
            self._arm()

    def written(self) -> None:
        self._written, self._watch = True, None
        self._wake()

    def close(self) -> None:
        if self._watch is not None:
            self._notifier.remove(self._watch, self)
            self._watch = None

    def _arm(self) -> None:
        self._written = False
        if sys.platform == "linux":
            # With no instance or watch to spare, polling still works.
            with suppress(OSError):
                self._notifier = _Notifier.current()
                self._watch = self._notifier.add(self._path, self)

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)
