"""The SQLite store, for any number of processes on one machine, or in memory for one."""

import asyncio
import os
import re
import time
from collections.abc import Collection, Sequence
from contextlib import ExitStack, closing
from functools import cache
from pathlib import Path
from sqlite3 import Connection, sqlite_version
from typing import Any

from runjournal.errors import StoreError
from runjournal.stores.sql import Row, SqlStore
from runjournal.stores.sqlite_db import Database
from runjournal.stores.sqlite_hosts import Hosts

_LOOK_S = 0.05


class SQLiteStore(SqlStore):
    """`path=None` keeps everything in memory. A write gives up after `lock_timeout_s` of a held lock."""

    poll_s = 1.0

    def __init__(self, path: str | os.PathLike[str] | None, *, lock_timeout_s: float = 2.0) -> None:
        self.path = None if path is None else Path(os.path.realpath(path))
        self.durable = path is not None
        self.url = f"sqlite:{self.path}" if self.path else "memory:"
        self._db = Database(self.path, lock_timeout_s, self._ring)
        self._opened: Hosts | None = None
        self._exit = ExitStack()
        self._told: set[str] = set()
        self._looked_at, self._version = 0.0, 0

    def __str__(self) -> str:
        return f"{self.path or 'memory:'} (SQLite {sqlite_version})"

    async def open(self) -> None:
        await self._db.open()
        await self._db.read(self._add_functions)
        with self._db.errors():
            if self.path:
                folder = Path(f"{self.path}-hosts")
            else:
                import tempfile

                folder = Path(self._exit.enter_context(tempfile.TemporaryDirectory(prefix="runjournal-")))
            self._opened = self._exit.enter_context(closing(Hosts(folder)))

    async def aclose(self) -> None:
        await self._db.close()
        self._opened = None
        self._exit.close()

    async def rows(self, sql: str, **values: Any) -> Sequence[Row]:
        return await self._db.read(lambda db: db.execute(_dialect(sql), values).fetchall())

    async def change(self, sql: str, then: Sequence[str] | None = None, /, **values: Any) -> Row | None:
        def work(db: Connection) -> Row | None:
            if not db.execute(_dialect(sql), values).rowcount:
                return None
            for statement in then or ():
                db.execute(_dialect(statement), values)
            if sql.startswith("DELETE"):
                _shrink(db)
            hit: Row = (
                ()
                if then is None
                else db.execute(_dialect("SELECT status, epoch FROM hit"), values).fetchone()
            )
            return hit

        return await self._db.write(work)

    def damaged(self, detail: object) -> StoreError:
        return self._db.damaged(detail)

    def announce(self, key: str, *, step: bool = False) -> None:
        # Each transaction rings the bell, which is enough for those who watch a run's steps.
        if not step:
            self._told.add(key)

    async def changed(self, eager: Collection[str], timeout_s: float) -> Collection[str]:
        """The bell does not say which run it is for, and neither does the database's version."""
        timeout_s = min(timeout_s, _LOOK_S)
        await (self._hosts.rung(timeout_s) if eager else asyncio.sleep(timeout_s))
        told, self._told = {*eager, *self._told}, set()
        if time.monotonic() - self._looked_at >= _LOOK_S / 2:
            # It rises only with the writes of other connections.
            [[version]], self._looked_at = await self.rows("PRAGMA data_version"), time.monotonic()
            if self._version != version:
                told.update(row[0] for row in await self.rows("SELECT key FROM runs WHERE due_at = 0"))
            self._version = version
        return told

    async def renew(self, host: str, lease_s: float) -> None:
        with self._db.errors():
            self._hosts.renew(host, lease_s)

    async def leave(self, host: str) -> None:
        try:
            await self.release_all(host)
        finally:
            self._hosts.leave(host)

    @property
    def _hosts(self) -> Hosts:
        assert self._opened, "the store is not open"
        return self._opened

    def _add_functions(self, db: Connection) -> None:
        db.create_function("now", 0, lambda: time.time())
        db.create_function("alive", 1, self._alive)

    def _alive(self, host: str) -> bool:
        try:
            return bool(host) and self._hosts.alive(host)
        except OSError:
            # With no telling, its runs stay its own.
            return True

    def _ring(self) -> None:
        if self._opened:
            self._opened.ring()


@cache
def _dialect(sql: str) -> str:
    sql = re.sub(r"AMONG\((:\w+)\)", r"IN (SELECT value FROM json_each(\1))", sql)
    sql = sql.replace("FROM hit", "FROM (SELECT n, inbox, events, status, epoch FROM runs WHERE key = :key)")
    return sql.replace("NOW", "now()").replace("FOR_UPDATE", "")


def _shrink(db: Connection) -> None:
    """Give freed pages back to the disk. Python steps this pragma once, which frees one page."""
    for _ in range(db.execute("PRAGMA freelist_count").fetchone()[0]):
        db.execute("PRAGMA incremental_vacuum").close()
