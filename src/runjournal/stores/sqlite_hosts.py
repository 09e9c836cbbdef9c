"""Which hosts of a SQLite store are alive, kept in a folder beside it.

Each host locks a file of its own, so the kernel tells at once that it has died. The file's
modification time is the end of its lease, so renewing needs neither a sync nor the write lock.
"""

import fcntl
import os
import time
from contextlib import suppress
from pathlib import Path

from runjournal.home import make_private_folder
from runjournal.watch import FileWatch

_STALE_S = 60


class Hosts:
    def __init__(self, folder: Path) -> None:
        make_private_folder(folder)
        self._folder = folder
        self._held: dict[str, int] = {}
        self._bell_path = str(folder / ".bell")
        self._bell = os.open(self._bell_path, os.O_CREAT | os.O_WRONLY, 0o600)
        self._watch: FileWatch | None = None

    def renew(self, host: str, lease_s: float) -> None:
        if host in self._held and not os.fstat(self._held[host]).st_nlink:
            self.leave(host)
        if host not in self._held:
            self._tidy()
            self._held[host] = os.open(self._folder / host, os.O_CREAT | os.O_RDWR, 0o600)
            fcntl.flock(self._held[host], fcntl.LOCK_EX)
        expiry = time.time() + lease_s
        os.utime(self._held[host], (expiry, expiry))

    def leave(self, host: str) -> None:
        if host in self._held:
            with suppress(OSError):
                os.unlink(self._folder / host)
            os.close(self._held.pop(host))

    def alive(self, host: str) -> bool:
        try:
            fd = os.open(self._folder / host, os.O_RDONLY)
        except FileNotFoundError:
            return False
        try:
            fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return os.fstat(fd).st_mtime > time.time()
        else:
            return False
        finally:
            os.close(fd)

    def ring(self) -> None:
        """Tell the other processes that a commit is visible. Writes to the WAL come too early for that."""
        with suppress(OSError):
            os.ftruncate(self._bell, 0)

    async def rung(self, timeout_s: float) -> None:
        self._watch = self._watch or FileWatch(self._bell_path)
        await self._watch.wait(timeout_s)

    def close(self) -> None:
        for host in list(self._held):
            self.leave(host)
        if self._watch:
            self._watch.close()
        os.close(self._bell)

    def _tidy(self) -> None:
        """Remove the files of killed hosts. A frozen one that loses its file makes it again."""
        for file in self._folder.glob("[!.]*"):
            with suppress(FileNotFoundError):
                if file.stat().st_mtime < time.time() - _STALE_S:
                    file.unlink()
