"""A command that holds on to runs: what signals, a closed stdout and a failing store do to it."""

import asyncio
import os
import signal
import stat
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from runjournal.cli.common import Troubles, command_line
from runjournal.cli.standby import Standby
from runjournal.cli.terminal import complain, write
from runjournal.errors import NoHost, StoreError, StoreUnreachable
from runjournal.host import Host, Run


class _StdoutFailed(OSError):
    pass


class Session:
    def __init__(self, store: str | None, mirror: str | None = None) -> None:
        self.store = store
        self.host = Host(store=store, mirror=mirror, adopt=False, on_trouble=self._trouble)
        self.host.observers.append(Standby(store, mirror))
        # What to tell the user on letting go.
        self.run: Run | None = None
        self.last_event_id: str | None = None
        # Takes the first Ctrl-C. Without it, Ctrl-C lets go.
        self.on_interrupt: Callable[[], None] | None = None
        self.before_leaving: Callable[[], None] = lambda: None
        self._troubles = Troubles()
        self._leave: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        # A reader that stops reading must not stop the loop, which drives the run and takes signals.
        self._writer = ThreadPoolExecutor(1)

    async def hold(self, work: Callable[[], Awaitable[int]]) -> int:
        """Do the work with the host open, and return its exit status. Letting go ends the process."""
        loop = asyncio.get_running_loop()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            # As under nohup.
            if number != signal.SIGHUP or signal.getsignal(number) is not signal.SIG_IGN:
                loop.add_signal_handler(number, self._signalled, number)
        async with self.host:
            task = asyncio.ensure_future(work())
            await asyncio.wait([task, self._leave], return_when=asyncio.FIRST_COMPLETED)
            if task.done() and not isinstance(task.exception(), _StdoutFailed):
                return task.result()
            task.cancel()
            await asyncio.wait([task])
        self.before_leaving()
        if self.run and not self.run.info.ended_at and self.store != "memory:":
            after = ("--after", self.last_event_id) if self.last_event_id else ()
            state = "the cancel is recorded" if self.run.status == "cancelling" else "the run goes on"
            complain(f"{state}. Watch it with: {command_line('attach', self.run, self.store, *after)}")
        # The writer may be stuck in a full pipe.
        os._exit(self._leave.result())

    async def write(self, pieces: list[tuple[int, bytes]]) -> None:
        def write_all() -> None:
            for fd, data in pieces:
                write(fd, data)

        try:
            if pieces:
                await asyncio.wrap_future(self._writer.submit(write_all))
        except OSError as error:
            closed = isinstance(error, BrokenPipeError)
            if not closed:
                complain(f"cannot write the output: {error.strerror}")
            self._let_go(128 + signal.SIGPIPE if closed else 1)
            raise _StdoutFailed from error

    def watch_stdout(self) -> None:
        """Notice a reader that has gone even while there is nothing to write."""
        with suppress(OSError):
            if os.uname().sysname == "Linux" and stat.S_ISFIFO(os.fstat(1).st_mode):
                asyncio.get_running_loop().add_reader(1, self._stdout_closed)

    def _stdout_closed(self) -> None:
        asyncio.get_running_loop().remove_reader(1)
        self._let_go(128 + signal.SIGPIPE)

    def _signalled(self, number: int) -> None:
        if number == signal.SIGINT and self.on_interrupt:
            act, self.on_interrupt = self.on_interrupt, None
            act()
        else:
            self._let_go(128 + number)

    def _let_go(self, status: int) -> None:
        if not self._leave.done():
            self._leave.set_result(status)

    def _trouble(self, error: Exception) -> None:
        self._troubles(error)
        # A lock or an outage passes. A full disk, a damaged store or a run out of reach needs the user.
        if isinstance(error, StoreError | NoHost) and not isinstance(error, StoreUnreachable):
            self._let_go(1)
