"""One SQLite connection on the event loop: opening, migrating, grouped writes and its errors.

A transaction never spans an `await`, and a busy lock is waited for by sleeping. So the loop stays
free while another process writes, and a host holds the lock only while it is running.
"""

import asyncio
import os
import signal
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from runjournal.errors import RunJournalError, StoreError, StoreLocked, StoreUnavailable
from runjournal.home import home_path, make_private_folder
from runjournal.stores.schema import MIGRATIONS, too_new

APPLICATION_ID = 0x726A6E6C  # "rjnl"

T = TypeVar("T")
Work = Callable[[sqlite3.Connection], T]


class _CtrlZ:
    """Puts off Ctrl-Z until no transaction is open, since a stopped host would keep the write lock."""

    def __init__(self) -> None:
        self._writers: set[int] = set()
        self._put_off = False

    def install(self) -> None:
        in_main = threading.current_thread() is threading.main_thread()
        if in_main and signal.getsignal(signal.SIGTSTP) is signal.SIG_DFL:
            signal.signal(signal.SIGTSTP, self._handle)

    def _handle(self, *_: object) -> None:
        self._put_off = bool(self._writers)
        if not self._put_off:
            signal.signal(signal.SIGTSTP, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTSTP)
            self.install()

    def __enter__(self) -> None:
        self._writers.add(threading.get_ident())

    def __exit__(self, *_: object) -> None:
        self._writers.discard(threading.get_ident())
        if self._put_off:
            os.kill(os.getpid(), signal.SIGTSTP)


_ctrl_z = _CtrlZ()


class Database:
    def __init__(self, path: Path | None, lock_timeout_s: float, on_commit: Callable[[], None]) -> None:
        self._path = path
        self._lock_timeout_s = lock_timeout_s
        self._on_commit = on_commit
        self._db: sqlite3.Connection | None = None
        self._queue: list[tuple[Work[Any], asyncio.Future[Any]]] = []
        self._writer: asyncio.Task[None] | None = None

    async def open(self) -> None:
        with self.errors():
            # Closing a second descriptor of an open database would drop this process's locks on it.
            if self._path and not self._path.exists():
                # Any other folder that is already there is the user's own, even if it is empty.
                if not self._path.parent.exists() or self._path.parent == home_path().resolve():
                    make_private_folder(self._path.parent)
                os.close(os.open(self._path, os.O_CREAT | os.O_RDWR, 0o600))
            self._db = sqlite3.connect(self._path or ":memory:", timeout=0, isolation_level=None)
        try:
            if await self.read(self._configure) < len(MIGRATIONS):
                await self.write(self._migrate)
        except BaseException:
            await self.close()
            raise
        if self._path:
            _ctrl_z.install()

    async def close(self) -> None:
        if self._writer:
            self._writer.cancel()
            await asyncio.wait([self._writer])
            self._writer = None
        for _, future in self._queue:
            future.cancel()
        if self._db:
            with _ctrl_z:
                self._db.close()
            self._db = None

    async def read(self, work: Work[T]) -> T:
        """Run `work` now, or as soon as the database is not locked."""
        waited_s = 0.0
        while True:
            if self._db is None:
                raise StoreError(f"the store {self._path or 'memory:'} is not open")
            try:
                with self.errors():
                    return work(self._db)
            except StoreLocked:
                if waited_s >= self._lock_timeout_s:
                    raise
            pause_s = min(0.001 + waited_s / 10, 0.02)
            await asyncio.sleep(pause_s)
            waited_s += pause_s

    async def write(self, work: Work[T]) -> T:
        """Run `work` in a synced transaction, shared with the other writes of this turn of the loop.

        It may refuse by raising a RunJournalError, before it has changed anything.
        """
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._queue.append((work, future))
        if self._writer is None:
            self._writer = asyncio.create_task(self._write_queue())
        return await future

    async def _write_queue(self) -> None:
        results: list[Any]
        # An eager task factory starts this at once, before the other writes and before it is noted.
        await asyncio.sleep(0)
        try:
            results = await self.read(self._transaction)
            self._on_commit()
        except Exception as error:
            results = [error] * len(self._queue)
        queue, self._queue, self._writer = self._queue, [], None
        for (_, future), result in zip(queue, results, strict=True):
            if not future.done():
                (future.set_exception if isinstance(result, Exception) else future.set_result)(result)

    def _transaction(self, db: sqlite3.Connection) -> list[Any]:
        results: list[Any] = []
        with _ctrl_z:
            db.execute("BEGIN IMMEDIATE")
            try:
                for work, future in self._queue:
                    try:
                        results.append(None if future.cancelled() else work(db))
                    except RunJournalError as refusal:
                        results.append(refusal)
                db.execute("COMMIT")
            finally:
                if db.in_transaction:
                    db.execute("ROLLBACK")
        return results

    def _configure(self, db: sqlite3.Connection) -> int:
        version = self._version(db)
        with _ctrl_z:
            if version == 0:
                db.execute("PRAGMA auto_vacuum = INCREMENTAL")
            db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA synchronous = FULL")
        db.execute("PRAGMA foreign_keys = ON")
        # Each streaming run keeps rewriting a page or two, which should stay in memory and seldom be copied.
        db.execute("PRAGMA cache_size = -8000")
        db.execute("PRAGMA wal_autocheckpoint = 4000")
        db.execute("PRAGMA journal_size_limit = 33554432")
        return version

    def _version(self, db: sqlite3.Connection) -> int:
        application, version, tables = db.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if application != APPLICATION_ID and tables:
            raise StoreError(f"{self._path} is another program's database, not a runjournal store")
        if version > len(MIGRATIONS):
            raise StoreError(too_new(self._path, version))
        return int(version)

    def _migrate(self, db: sqlite3.Connection) -> None:
        # Read again under the lock: another process may have migrated first.
        for migration in MIGRATIONS[self._version(db) :]:
            for statement in migration:
                db.execute(statement.replace("SERIAL", "INTEGER PRIMARY KEY AUTOINCREMENT"))
        db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        db.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")

    def damaged(self, detail: object) -> StoreError:
        return StoreError(
            f"the store {self._path} is damaged ({detail}); restore it from a back-up, or move it aside"
        )

    @contextmanager
    def errors(self) -> Iterator[None]:
        store = f"the store {self._path or 'memory:'}"
        try:
            yield
        except OSError as error:
            raise StoreUnavailable(f"cannot write to {store}: {error.strerror}") from error
        except sqlite3.ProgrammingError:
            # The caller's mistake, and no fault of the file.
            raise
        except sqlite3.DatabaseError as error:
            match getattr(error, "sqlite_errorcode", 0) & 0xFF:
                case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_PROTOCOL:
                    raise StoreLocked(
                        f"{store} is locked by another process, which may be frozen;"
                        " nothing can be written until that process goes on or ends"
                    ) from error
                case sqlite3.SQLITE_FULL | sqlite3.SQLITE_IOERR:
                    raise StoreUnavailable(f"cannot write to {store}: {error}; is the disk full?") from error
                case sqlite3.SQLITE_READONLY | sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_PERM:
                    raise StoreError(f"cannot write to {store}: {error}") from error
                case _:
                    raise self.damaged(error) from error
