"""Ends the open streams when the process is told to stop.

An ASGI server waits for its responses before it tells the app, and a run's stream may last for hours.
"""

import asyncio
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any

from runjournal.errors import HostClosed


class Shutdown:
    def __init__(self) -> None:
        self.begun = False
        self._streams: set[Callable[[], object]] = set()
        self._loop: asyncio.AbstractEventLoop | None = None

    def check(self) -> None:
        """Call before a stream begins, while a refusal can still be an HTTP status."""
        if self._loop is not (loop := asyncio.get_running_loop()):
            self._loop, self.begun = loop, False
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGTERM, signal.SIGINT):
                    # With no handler, the signal ends the process and its streams with it.
                    if callable(theirs := signal.getsignal(number)):
                        signal.signal(number, self._before(theirs, loop))
        if self.begun:
            raise HostClosed

    @contextmanager
    def ends(self, stop: Callable[[], object]) -> Iterator[None]:
        """Calls `stop` if the shutdown comes before the end of the block."""
        self._streams.add(stop)
        if self.begun:
            stop()
        try:
            yield
        finally:
            self._streams.discard(stop)

    def begin(self) -> None:
        self.begun = True
        for stop in self._streams:
            stop()

    def _before(
        self, theirs: Callable[[int, FrameType | None], Any], loop: asyncio.AbstractEventLoop
    ) -> Callable[[int, FrameType | None], None]:
        def handler(number: int, frame: FrameType | None) -> None:
            # The loop may have closed.
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(self.begin)
            theirs(number, frame)

        return handler
