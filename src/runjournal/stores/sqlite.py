"""The SQLite store, for any number of processes on one machine, or in memory for one."""

import os
import time
import zlib
from collections.abc import Collection
from contextlib import ExitStack, closing
from pathlib import Path
from sqlite3 import Connection
from typing import Any

import msgspec

from runjournal.errors import StaleCommit
from runjournal.limits import KIB
from runjournal.records import Batch, Commit, Counts, Entry, Head, Outcome, RunRecord, Spec, Status
from runjournal.stores.protocol import Appended, Attachment
from runjournal.stores.sqlite_db import Database
from runjournal.stores.sqlite_hosts import Hosts

_PAGE_BYTES = 256 * KIB

# The fields of a record that are stored as they are.
_COLUMNS = [f for f in RunRecord.__struct_fields__ if f not in ("spec", "outcome", "cleanup_owed", "pruned")]
_SELECT = f"SELECT spec, outcome, due_at, pruned, {', '.join(_COLUMNS)} FROM runs JOIN specs ON run = n"
_RUN = "(SELECT n FROM runs WHERE key = ?)"


class SQLiteStore:
    """`path=None` keeps everything in memory. A write gives up after `lock_timeout_s` of a held lock."""

    def __init__(self, path: str | os.PathLike[str] | None, *, lock_timeout_s: float = 2.0) -> None:
        self.path = None if path is None else Path(os.path.realpath(path))
        self.durable = path is not None
        self.url = f"sqlite:{self.path}" if self.path else "memory:"
        self._db = Database(self.path, lock_timeout_s, self._ring)
        self._opened: Hosts | None = None
        self._exit = ExitStack()

    async def open(self) -> None:
        await self._db.open()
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

    async def create(
        self, record: RunRecord, prompt: bytes, first: Batch, previous: RunRecord | None = None
    ) -> bool:
        def work(db: Connection) -> bool:
            as_read = "SELECT 1 FROM runs WHERE key = ? AND retired = ?"
            if previous and not db.execute(as_read, (previous.key, previous.retired)).fetchone():
                return False
            row = {name: getattr(record, name) for name in _COLUMNS}
            row.update(n=None, created_at=time.time(), events=first.count, due_at=0)
            inserted = db.execute(
                f"INSERT INTO runs ({', '.join(row)}) VALUES (:{', :'.join(row)}) ON CONFLICT DO NOTHING", row
            )
            if not inserted.rowcount:
                return False
            n, spec = inserted.lastrowid, record.spec
            db.execute(
                "INSERT INTO specs VALUES (?, ?, ?, ?)",
                (n, spec.place.workdir, spec.agent, msgspec.json.encode(spec)),
            )
            db.execute("INSERT INTO inbox (run, entry, data) VALUES (?, 0, ?)", (n, prompt))
            _insert_batch(db, n, first)
            return True

        return await self._db.write(work)

    async def get(self, owner: str, run_id: str) -> RunRecord | None:
        named = "WHERE owner = ?1 AND id = ?2"
        where = f"n = coalesce((SELECT n FROM runs {named}), (SELECT run FROM aliases {named}))"
        return next(iter(await self._records(where, owner, run_id)), None)

    async def add_alias(self, key: str, alias: str, note: bytes) -> None:
        sql = (
            "INSERT INTO aliases SELECT n, owner, ?2, ?3 FROM runs AS named WHERE key = ?1"
            " AND NOT EXISTS (SELECT 1 FROM runs WHERE owner = named.owner AND id = ?2)"
            " ON CONFLICT DO NOTHING"
        )
        await self._execute(sql, key, alias, note)

    async def alias_note(self, key: str, alias: str) -> bytes | None:
        rows = await self._rows(f"SELECT note FROM aliases WHERE run = {_RUN} AND id = ?", key, alias)
        return bytes(rows[0][0]) if rows else None

    async def load(self, key: str) -> RunRecord | None:
        return next(iter(await self._records("key = ?", key)), None)

    async def runs(
        self,
        owner: str | None,
        *,
        thread_id: str | None = None,
        statuses: Collection[Status] | None = None,
        workdir: str | None = None,
        agent: str | None = None,
        before: int | None = None,
        limit: int = 100,
    ) -> list[RunRecord]:
        filters = {
            "owner = ?": owner,
            "thread_id = ?": thread_id,
            "status IN (SELECT value FROM json_each(?))": None if statuses is None else _json(statuses),
            "workdir = ?": workdir,
            "agent = ?": agent,
            "n < ?": before,
        }
        given = {clause: value for clause, value in filters.items() if value is not None}
        # Within a thread both orders agree, and only this one has an index.
        order = "turn" if owner is not None and thread_id is not None else "n"
        where = " AND ".join(given) or "1"
        return await self._records(f"{where} ORDER BY {order} DESC LIMIT ?", *given.values(), limit)

    async def heads(self, keys: Collection[str]) -> list[Head]:
        sql = (
            "SELECT key, status, epoch, events, inbox FROM runs WHERE key IN (SELECT value FROM json_each(?))"
        )
        return [Head(*row) for row in await self._rows(sql, _json(keys))]

    async def counts(self) -> Counts:
        rows = await self._rows("SELECT status, count(*), count(due_at + ended_at) FROM runs GROUP BY status")
        return Counts({status: count for status, count, _ in rows}, sum(owed for _, _, owed in rows))

    async def read(self, key: str, seq: int) -> list[Batch]:
        def work(db: Connection) -> list[Batch]:
            page: list[Batch] = []
            size = 0
            sql = (
                "SELECT end_seq, count, by_host, crc, data FROM batches"
                f" WHERE run = {_RUN} AND end_seq > ? ORDER BY end_seq"
            )
            with closing(db.execute(sql, (key, seq))) as rows:
                for end, count, by_host, crc, data in rows:
                    if end - count > (page[-1].end if page else seq) or _crc(data) != crc:
                        raise self._db.damaged(f"the events before number {end} of a run cannot be read")
                    page.append(Batch(end - count, count, data, bool(by_host)))
                    if (size := size + len(data)) >= _PAGE_BYTES:
                        break
            return page

        return await self._db.read(work)

    async def inbox(self, key: str, number: int) -> Entry | None:
        sql = f"SELECT data, taken_at FROM inbox WHERE run = {_RUN} AND entry = ?"
        return next((Entry(*row) for row in await self._rows(sql, key, number)), None)

    async def append(self, key: str, data: bytes, name: str | None) -> Appended:
        def work(db: Connection) -> Appended:
            if db.execute(f"SELECT 1 FROM inbox WHERE run = {_RUN} AND name = ?", (key, name)).fetchone():
                return "repeated"
            sql = "UPDATE runs SET inbox = inbox + 1 WHERE key = ? AND ended_at IS NULL AND NOT inbox_closed"
            if not db.execute(sql, (key,)).rowcount:
                return "closed"
            sql = "INSERT INTO inbox SELECT n, inbox - 1, ?, NULL, ? FROM runs WHERE key = ?"
            db.execute(sql, (name, data, key))
            return "stored"

        return await self._db.write(work)

    async def attachment(self, key: str, name: Attachment) -> bytes | None:
        rows = await self._rows(f"SELECT data FROM attachments WHERE run = {_RUN} AND name = ?", key, name)
        return bytes(rows[0][0]) if rows else None

    async def changed(self, timeout_s: float) -> None:
        await self._hosts.rung(timeout_s)

    async def renew(self, host: str, lease_s: float) -> None:
        with self._db.errors():
            self._hosts.renew(host, lease_s)

    async def leave(self, host: str) -> None:
        self._hosts.leave(host)

    async def orphans(self) -> list[str]:
        def work(db: Connection) -> list[str]:
            now = time.time()
            hosts = db.execute("SELECT DISTINCT host FROM runs WHERE due_at <= ?", (now,)).fetchall()
            sql = "SELECT n, key FROM runs WHERE host IS ? AND due_at <= ?"
            dead = [host for (host,) in hosts if not self._hosts.alive(host)]
            return [key for _, key in sorted(row for host in dead for row in db.execute(sql, (host, now)))]

        return await self._db.read(work)

    async def claim(self, key: str, host: str) -> RunRecord | None:
        def work(db: Connection) -> RunRecord | None:
            holder = db.execute("SELECT host FROM runs WHERE key = ? AND ended_at IS NULL", (key,)).fetchone()
            if holder is None or (holder[0] != host and self._hosts.alive(holder[0])):
                return None
            db.execute("UPDATE runs SET host = ?, epoch = epoch + 1 WHERE key = ?", (host, key))
            return _record(db.execute(f"{_SELECT} WHERE key = ?", (key,)).fetchone())

        return await self._db.write(work)

    async def release(self, key: str, epoch: int) -> None:
        await self._execute("UPDATE runs SET host = NULL WHERE key = ? AND epoch = ?", key, epoch)

    async def commit(self, commit: Commit) -> Status:
        def work(db: Connection) -> Status:
            current = db.execute(
                "SELECT n, status, inbox FROM runs"
                " WHERE key = ? AND epoch = ? AND version = ? AND host IS NOT NULL AND ended_at IS NULL",
                (commit.key, commit.epoch, commit.version),
            ).fetchone()
            if current is None or commit.closes_inbox_at not in (None, current[2]):
                raise StaleCommit(f"epoch {commit.epoch}, version {commit.version} is not current")
            n = current[0]
            status: Status = (
                "cancelling" if current[1] == "cancelling" and not commit.outcome else commit.status
            )
            db.execute(
                "UPDATE runs SET version = version + 1, events = events + ?, status = ?, checkpoint = ?,"
                " session = ? WHERE n = ?",
                (sum(batch.count for batch in commit.batches), status, commit.checkpoint, commit.session, n),
            )
            for batch in commit.batches:
                _insert_batch(db, n, batch)
            if commit.takes:
                db.execute("UPDATE inbox SET taken_at = ?3 WHERE run = ?1 AND entry = ?2", (n, *commit.takes))
            if commit.closes_inbox_at is not None:
                db.execute("UPDATE runs SET inbox_closed = 1 WHERE n = ?", (n,))
            if commit.outcome:
                outcome = msgspec.json.encode(commit.outcome)
                db.execute("UPDATE runs SET outcome = ?, ended_at = ? WHERE n = ?", (outcome, time.time(), n))
            if commit.patch is not None:
                db.execute("INSERT INTO attachments VALUES (?, 'patch', ?)", (n, commit.patch))
            return status

        return await self._db.write(work)

    async def request_cancel(self, key: str) -> None:
        await self._execute("UPDATE runs SET status = 'cancelling' WHERE key = ? AND ended_at IS NULL", key)

    async def cleaned(self, key: str) -> None:
        await self._execute(
            "UPDATE runs SET due_at = NULL, host = NULL, cleanup_error = NULL WHERE key = ? AND ended_at", key
        )

    async def defer_cleanup(self, key: str, reason: str, delay_s: float) -> None:
        await self._execute(
            "UPDATE runs SET due_at = ?, host = NULL, cleanup_error = ?"
            " WHERE key = ? AND ended_at AND due_at IS NOT NULL",
            time.time() + delay_s,
            reason,
            key,
        )

    async def retire(self, key: str) -> bool:
        sql = (
            "UPDATE runs AS r SET retired = 1 WHERE key = ? AND ended_at AND turn ="
            " (SELECT max(turn) FROM runs WHERE owner = r.owner AND thread_id = r.thread_id)"
        )
        return await self._db.write(lambda db: db.execute(sql, (key,)).rowcount > 0)

    async def prunable(self, age_s: float, after: int = 0, limit: int = 100) -> list[RunRecord]:
        where = "NOT pruned AND n > ? AND ended_at <= ? ORDER BY n LIMIT ?"
        return await self._records(where, after, time.time() - age_s, limit)

    async def prune(self, key: str, transcript: bytes) -> None:
        def work(db: Connection) -> None:
            if db.execute(
                "UPDATE runs SET pruned = 1 WHERE key = ? AND ended_at AND NOT pruned", (key,)
            ).rowcount:
                db.execute(f"INSERT INTO attachments VALUES ({_RUN}, 'transcript', ?)", (key, transcript))
                db.execute(f"DELETE FROM batches WHERE run = {_RUN}", (key,))
                db.execute(f"DELETE FROM inbox WHERE run = {_RUN} AND entry > 0", (key,))
                _shrink(db)

        await self._db.write(work)

    async def delete(self, key: str) -> None:
        def work(db: Connection) -> None:
            db.execute("DELETE FROM runs WHERE key = ? AND ended_at", (key,))
            _shrink(db)

        await self._db.write(work)

    @property
    def _hosts(self) -> Hosts:
        assert self._opened, "the store is not open"
        return self._opened

    def _ring(self) -> None:
        if self._opened:
            self._opened.ring()

    async def _rows(self, sql: str, *values: object) -> list[Any]:
        return await self._db.read(lambda db: db.execute(sql, values).fetchall())

    async def _records(self, where: str, *values: object) -> list[RunRecord]:
        sql = f"{_SELECT} WHERE {where}"
        return await self._db.read(lambda db: [_record(row) for row in db.execute(sql, values).fetchall()])

    async def _execute(self, sql: str, *values: object) -> None:
        await self._db.write(lambda db: db.execute(sql, values).rowcount)


def _json(values: Collection[str]) -> str:
    return msgspec.json.encode(list(values)).decode()


def _record(row: tuple[Any, ...]) -> RunRecord:
    spec, outcome, due_at, pruned, *plain = row
    return RunRecord(
        spec=msgspec.json.decode(spec, type=Spec),
        outcome=outcome and msgspec.json.decode(outcome, type=Outcome),
        cleanup_owed=outcome is not None and due_at is not None,
        pruned=bool(pruned),
        **dict(zip(_COLUMNS, plain, strict=True)),
    )


def _crc(data: object) -> int | None:
    """SQLite checks its own structure, but not the bytes inside a value."""
    return zlib.crc32(data) if isinstance(data, bytes) else None


def _insert_batch(db: Connection, n: int | None, batch: Batch) -> None:
    db.execute(
        "INSERT INTO batches VALUES (?, ?, ?, ?, ?, ?)",
        (n, batch.end, batch.count, batch.by_host, _crc(batch.data), batch.data),
    )


def _shrink(db: Connection) -> None:
    """Give freed pages back to the disk. Python steps this pragma once, which frees one page."""
    for _ in range(db.execute("PRAGMA freelist_count").fetchone()[0]):
        db.execute("PRAGMA incremental_vacuum").close()
