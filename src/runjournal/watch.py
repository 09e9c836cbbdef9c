"""Wakes a task when a file is written: through inotify where there is one, otherwise by polling."""

import asyncio
import sys
from contextlib import suppress
from typing import ClassVar

_POLL_S = 0.02
# Each event costs time, so a file that gives this many between two waits is polled quickly for a while.
_FLOOD_EVENTS = 8
_FLOOD_POLLS, _FLOOD_POLL_S = 20, 0.001


class _Notifier:
    """One inotify instance for all the watches of an event loop, since Linux allows a user only 128."""

    _of_loop: ClassVar[dict[asyncio.AbstractEventLoop, "_Notifier"]] = {}

    def __init__(self) -> None:
        from inotify_simple import INotify, flags

        self._inotify = INotify(nonblocking=True)
        self._mask = flags.MODIFY
        self._watchers: dict[int, set[FileWatch]] = {}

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

    def add(self, path: str, watcher: "FileWatch") -> int:
        watch: int = self._inotify.add_watch(path, self._mask)
        self._watchers.setdefault(watch, set()).add(watcher)
        return watch

    def remove(self, watch: int, watcher: "FileWatch") -> None:
        self._watchers[watch].remove(watcher)
        if not self._watchers[watch]:
            del self._watchers[watch]
            # The kernel may have dropped it already.
            with suppress(OSError):
                self._inotify.rm_watch(watch)

    def _dispatch(self) -> None:
        for event in self._inotify.read(timeout=0):
            for watcher in tuple(self._watchers.get(event.wd, ())):
                watcher.written()


class FileWatch:
    """A hint only: after any `wait`, look at the file."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._waiter: asyncio.Future[None] | None = None
        self._events = self._polls_left = 0
        self._watch: int | None = None
        self._arm()

    async def wait(self, timeout_s: float) -> None:
        """Return once the file has been written since the last wait, or at the latest after the timeout."""
        if not self._events:
            if self._watch is None:
                timeout_s = min(timeout_s, _FLOOD_POLL_S if self._polls_left else _POLL_S)
            loop = asyncio.get_running_loop()
            self._waiter = loop.create_future()
            timer = loop.call_later(timeout_s, self._wake)
            try:
                await self._waiter
            finally:
                timer.cancel()
        self._events = 0
        if self._polls_left:
            self._polls_left -= 1
            if not self._polls_left:
                self._arm()

    def written(self) -> None:
        self._events += 1
        if self._events >= _FLOOD_EVENTS:
            self.close()
            self._polls_left = _FLOOD_POLLS
        self._wake()

    def close(self) -> None:
        if self._watch is not None:
            self._notifier.remove(self._watch, self)
            self._watch = None

    def _arm(self) -> None:
        if sys.platform == "linux":
            # With no instance or watch to spare, polling still works.
            with suppress(OSError):
                self._notifier = _Notifier.current()
                self._watch = self._notifier.add(self._path, self)

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)
