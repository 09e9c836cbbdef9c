"""The rules of a store, in the SQL that SQLite and PostgreSQL share.

A dialect fills in `:name` parameters and these words: NOW (seconds, by the store's clock), ALIVE(host),
AMONG(:list), and FOR_UPDATE.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import Any

import msgspec

from runjournal.errors import StaleCommit, StoreError
from runjournal.limits import KIB, MIB
from runjournal.records import (
    Batch,
    Claimed,
    Commit,
    Counts,
    Entry,
    Head,
    Orphan,
    Outcome,
    Owed,
    RunRecord,
    Spec,
    Status,
)
from runjournal.stores.batches import batch_of, columns_of
from runjournal.stores.protocol import Appended, Attachment

Row = Sequence[Any]
Values = dict[str, Any]

_PAGE_BYTES = 256 * KIB
_DELETE_BYTES = 2 * MIB
_DELETE_PAUSE_S = 0.002

_FLAGS = ("pruned", "retired", "unwatched")
# The fields of a record that are stored as they are.
_COLUMNS = [f for f in RunRecord.__struct_fields__ if f not in ("spec", "outcome", "cleanup_owed", *_FLAGS)]
_SELECT = f"SELECT spec, outcome, due_at, {', '.join([*_FLAGS, *_COLUMNS])} FROM runs JOIN specs ON run = n"
_GIVEN = [name for name in _COLUMNS if name not in ("n", "created_at")]
_RUN = "(SELECT n FROM runs WHERE key = :key)"
_LIVE = "key = :key AND ended_at IS NULL"
_ENDED = "key = :key AND ended_at IS NOT NULL"
_UNWATCHED = "watched_at + unwatched_s < NOW AND due_at = 0 AND status NOT IN ('waiting', 'cancelling')"

_ADD_BATCH = "INSERT INTO batches SELECT n, :end_seq, :count, :by_host, :crc, :size, :data FROM hit"
_ADD_CLAIM = "INSERT INTO claims SELECT n, epoch, :host, NOW, events FROM hit"
# The batches after :seq that come to about :bytes. It walks the index, and so looks at no others.
_PAGE = f"""run = {_RUN} AND end_seq > :seq AND end_seq <= (WITH RECURSIVE walk(seq, total) AS (
    SELECT CAST(:seq AS BIGINT), CAST(0 AS BIGINT)
    UNION ALL
    SELECT end_seq, total + size FROM walk JOIN batches ON run = {_RUN}
    AND end_seq = (SELECT min(end_seq) FROM batches WHERE run = {_RUN} AND end_seq > seq) WHERE total < :bytes
) SELECT max(seq) FROM walk)"""
# It hops through the index from one host to the next, so its cost does not grow with the live runs.
_DEAD_HOSTS = """WITH RECURSIVE holders(id) AS (
    SELECT min(host) FROM runs WHERE due_at IS NOT NULL
    UNION ALL
    SELECT (SELECT min(host) FROM runs WHERE due_at IS NOT NULL AND host > holders.id)
    FROM holders WHERE id IS NOT NULL
) SELECT id FROM holders WHERE id IS NOT NULL AND NOT ALIVE(holders.id)"""


class SqlStore(ABC):
    @abstractmethod
    async def rows(self, sql: str, **values: Any) -> Sequence[Row]: ...

    @abstractmethod
    async def change(self, sql: str, then: Sequence[str] | None = None, /, **values: Any) -> Row | None:
        """Run `sql`, and if it changed a row, the statements of `then`, all atomically.

        None says that nothing changed. Where `then` is given, even empty, `sql` changes the run `:key`:
        the table `hit` has its `n`, `inbox`, `events` and `epoch`, and the result is its status and epoch.
        """

    async def change_grouped(self, sql: str, then: Sequence[str], values: Values) -> Row | None:
        """A `change` of one shape that many runs make at once. Here `hit` need have only `n`."""
        return await self.change(sql, then, **values)

    @abstractmethod
    def damaged(self, detail: object) -> StoreError: ...

    @abstractmethod
    def announce(self, key: str, *, step: bool = False) -> None:
        """Hint to other hosts that a run has changed. A `step` is a commit by its driver."""

    async def create(
        self, record: RunRecord, prompt: bytes, first: Batch, previous: RunRecord | None = None
    ) -> bool:
        spec, values = record.spec, {name: getattr(record, name) for name in _GIVEN} | columns_of(first)
        values |= {"events": first.count, "unwatched_s": spec.unwatched_timeout_s, "prompt": prompt}
        values |= {
            "workdir": spec.origin or spec.place.workdir,
            "agent": spec.agent,
            "spec": msgspec.json.encode(spec),
        }
        sql = (
            f"INSERT INTO runs (created_at, watched_at, due_at, unwatched_s, {', '.join(_GIVEN)})"
            f" SELECT NOW, NOW, 0, :unwatched_s, :{', :'.join(_GIVEN)} WHERE true"
        )
        then = [
            "INSERT INTO specs SELECT n, :workdir, :agent, :spec FROM hit",
            "INSERT INTO inbox (run, entry, data) SELECT n, 0, :prompt FROM hit",
            _ADD_BATCH,
            _ADD_CLAIM,
        ]
        if previous:
            values |= {"previous": previous.key, "retired": int(previous.retired)}
            sql += " AND EXISTS (SELECT 1 FROM runs WHERE key = :previous AND retired = :retired FOR_UPDATE)"
            # A `retire` that is waiting for that row then sees that it has changed.
            then.append(
                "UPDATE runs SET version = version + 1 WHERE key = :previous AND EXISTS (SELECT 1 FROM hit)"
            )
        return await self.change(f"{sql} ON CONFLICT DO NOTHING", then, **values) is not None

    async def get(self, owner: str, run_id: str) -> RunRecord | None:
        named = "WHERE owner = :owner AND id = :id"
        where = f"n = coalesce((SELECT n FROM runs {named}), (SELECT run FROM aliases {named}))"
        return next(iter(await self._records(where, owner=owner, id=run_id)), None)

    async def add_alias(self, key: str, alias: str, note: bytes) -> None:
        sql = (
            "INSERT INTO aliases SELECT n, owner, :id, :note FROM runs AS named WHERE key = :key"
            " AND NOT EXISTS (SELECT 1 FROM runs WHERE owner = named.owner AND id = :id)"
            " ON CONFLICT DO NOTHING"
        )
        await self.change(sql, key=key, id=alias, note=note)

    async def alias_note(self, key: str, alias: str) -> bytes | None:
        rows = await self.rows(f"SELECT note FROM aliases WHERE run = {_RUN} AND id = :id", key=key, id=alias)
        return bytes(rows[0][0]) if rows else None

    async def load(self, key: str) -> RunRecord | None:
        return next(iter(await self._records("key = :key", key=key)), None)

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
        given: Values = {"owner": owner, "thread_id": thread_id, "workdir": workdir, "agent": agent}
        where = [f"{name} = :{name}" for name, value in given.items() if value is not None]
        where += ["n < :before"] * (before is not None) + ["status AMONG(:statuses)"] * (statuses is not None)
        # Within a thread both orders agree, and only this one has an index.
        order = "turn" if owner is not None and thread_id is not None else "n"
        sql = f"{' AND '.join(where) or 'true'} ORDER BY {order} DESC LIMIT :limit"
        return await self._records(sql, **given, before=before, statuses=_json(statuses or ()), limit=limit)

    async def heads(self, keys: Collection[str]) -> list[Head]:
        sql = "SELECT key, status, epoch, events, inbox FROM runs WHERE key AMONG(:keys)"
        return [Head(*row) for row in await self.rows(sql, keys=_json(keys))]

    async def counts(self) -> Counts:
        # Each half has an index.
        rows = await self.rows(
            "SELECT status, count(*), 0, 0 FROM runs WHERE due_at IS NULL GROUP BY status UNION ALL"
            " SELECT status, count(*), count(ended_at), count(cleanup_error) FROM runs"
            " WHERE due_at IS NOT NULL GROUP BY status"
        )
        by_status = {row[0]: sum(other[1] for other in rows if other[0] == row[0]) for row in rows}
        return Counts(by_status, sum(row[2] for row in rows), sum(row[3] for row in rows))

    async def read(self, key: str, seq: int) -> list[Batch]:
        sql = f"SELECT end_seq, count, by_host, crc, size, data FROM batches WHERE {_PAGE} ORDER BY end_seq"
        page: list[Batch] = []
        for row in await self.rows(sql, key=key, seq=seq, bytes=_PAGE_BYTES):
            if (batch := batch_of(*row)) is None or batch.first > (page[-1].end if page else seq):
                if not page and await self.rows(
                    "SELECT 1 FROM runs WHERE key = :key AND pruned > 0", key=key
                ):
                    break
                raise self.damaged(f"the events before number {row[0]} of a run cannot be read")
            page.append(batch)
        return page

    async def inbox(self, key: str, number: int) -> Entry | None:
        sql = f"SELECT data, taken_offset FROM inbox WHERE run = {_RUN} AND entry = :entry"
        return next((Entry(*row) for row in await self.rows(sql, key=key, entry=number)), None)

    async def append(self, key: str, data: bytes, name: str | None) -> Appended:
        named = f"SELECT 1 FROM inbox WHERE run = {_RUN} AND name = :name"
        if await self.change(
            "UPDATE runs SET inbox = inbox + 1, watched_at = NOW"
            f" WHERE {_LIVE} AND inbox_closed = 0 AND NOT EXISTS ({named})",
            ["INSERT INTO inbox (run, entry, name, data) SELECT n, inbox - 1, :name, :data FROM hit"],
            key=key,
            name=name,
            data=data,
        ):
            self.announce(key)
            return "stored"
        return "repeated" if await self.rows(named, key=key, name=name) else "closed"

    async def attachment(self, key: str, name: Attachment) -> bytes | None:
        rows = await self.rows(
            f"SELECT data FROM attachments WHERE run = {_RUN} AND name = :name", key=key, name=name
        )
        return bytes(rows[0][0]) if rows else None

    async def orphans(self, key: str | None = None) -> list[Orphan]:
        where = "key = :key AND due_at <= NOW AND NOT ALIVE(runs.host)"
        where = where if key else f"due_at = 0 AND host IN ({_DEAD_HOSTS})"
        sql = f"SELECT key, status, deaths FROM runs WHERE {where} ORDER BY n"
        return [Orphan(*row) for row in await self.rows(sql, key=key)]

    async def held(self, host: str) -> list[tuple[str, int]]:
        sql = "SELECT key, epoch FROM runs WHERE host = :host AND due_at IS NOT NULL"
        return [(key, epoch) for key, epoch in await self.rows(sql, host=host)]

    async def cleanups(self, after: int = 0, limit: int = 100, *, due: bool = True) -> list[Owed]:
        where = "due_at > 0 AND n > :after" + " AND due_at <= NOW AND NOT ALIVE(runs.host)" * due
        sql = f"SELECT n, key, id, cleanup_error FROM runs WHERE {where} ORDER BY n LIMIT :limit"
        return [Owed(*row) for row in await self.rows(sql, after=after, limit=limit)]

    async def claim(self, key: str, host: str) -> RunRecord | None:
        hit = await self.change(
            "UPDATE runs SET host = :host, epoch = epoch + 1,"
            " deaths = deaths + CASE WHEN host IN ('', :host) THEN 0 ELSE 1 END"
            f" WHERE {_LIVE} AND (host = :host OR NOT ALIVE(runs.host))",
            [_ADD_CLAIM],
            key=key,
            host=host,
        )
        # Read apart, since a large answer to a frozen host would hold the row's lock.
        record = await self.load(key) if hit else None
        if hit and record and record.epoch == hit[1]:
            self.announce(key)
            return record
        return None

    async def claims(self, key: str, limit: int = 1000) -> list[Claimed]:
        sql = f"SELECT epoch, host, claimed_at, seq FROM claims WHERE run = {_RUN} ORDER BY epoch DESC"
        return [Claimed(*row) for row in await self.rows(f"{sql} LIMIT :limit", key=key, limit=limit)][::-1]

    async def vouch(self, key: str, epoch: int) -> None:
        await self.change(
            "UPDATE runs SET deaths = 0 WHERE key = :key AND epoch = :epoch", key=key, epoch=epoch
        )

    async def release(self, key: str, epoch: int) -> None:
        await self.change(
            "UPDATE runs SET host = '' WHERE key = :key AND epoch = :epoch", key=key, epoch=epoch
        )

    async def release_all(self, host: str) -> None:
        held = "host = :host AND due_at IS NOT NULL"
        if await self.rows(f"SELECT 1 FROM runs WHERE {held} LIMIT 1", host=host):
            await self.change(f"UPDATE runs SET host = '' WHERE {_in_order(held)}", host=host)

    async def commit(self, commit: Commit) -> Status:
        values = msgspec.structs.asdict(commit) | {"count": 0}
        changes = (
            "version = version + 1, events = events + :count, checkpoint = :checkpoint, session = :session"
        )
        fence = f"{_LIVE} AND epoch = :epoch AND version = :version AND host <> ''"
        then = []
        if commit.batch:
            values |= columns_of(commit.batch)
            then.append(_ADD_BATCH)
        if commit.outcome:
            values["outcome"] = msgspec.json.encode(commit.outcome)
            changes += ", status = :status, outcome = :outcome, ended_at = NOW, due_at = NOW"
        else:
            changes += ", status = CASE status WHEN 'cancelling' THEN status ELSE :status END"
        if commit.patch is not None:
            then.append("INSERT INTO attachments SELECT n, 'patch', :patch FROM hit")
        if commit.takes:
            values["entry"], values["offset"] = commit.takes
            then.append(
                "UPDATE inbox SET taken_offset = :offset WHERE run = (SELECT n FROM hit) AND entry = :entry"
            )
        if commit.closes_inbox_at is not None:
            changes, fence = f"{changes}, inbox_closed = 1", f"{fence} AND inbox = :closes_inbox_at"
        sql = f"UPDATE runs SET {changes} WHERE {fence}"
        usual = then in ([], [_ADD_BATCH]) and not commit.outcome
        hit = await (self.change_grouped(sql, then, values) if usual else self.change(sql, then, **values))
        if not hit:
            raise StaleCommit(f"epoch {commit.epoch}, version {commit.version} is not current")
        self.announce(commit.key, step=True)
        status: Status = hit[0]
        return status

    async def request_cancel(self, key: str) -> None:
        await self.change(f"UPDATE runs SET status = 'cancelling' WHERE {_LIVE}", key=key)
        self.announce(key)

    async def watch(self, keys: Collection[str]) -> None:
        await self.change(
            f"UPDATE runs SET watched_at = NOW WHERE {_in_order('key AMONG(:keys) AND due_at = 0')}",
            keys=_json(keys),
        )

    async def unwatched(self) -> dict[str, float]:
        sql = f"SELECT key, watched_at FROM runs WHERE unwatched_s IS NOT NULL AND {_UNWATCHED}"
        return {row[0]: row[1] for row in await self.rows(sql)}

    async def cancel_unwatched(self, key: str, watched_at: float) -> None:
        where = f"key = :key AND watched_at = :watched_at AND {_UNWATCHED}"
        await self.change(
            f"UPDATE runs SET status = 'cancelling', unwatched = 1 WHERE {where}",
            key=key,
            watched_at=watched_at,
        )
        self.announce(key)

    async def cleaned(self, key: str) -> None:
        await self.change(
            f"UPDATE runs SET due_at = NULL, host = '', cleanup_error = NULL WHERE {_ENDED}", key=key
        )

    async def defer_cleanup(self, key: str, reason: str, delay_s: float) -> None:
        await self.change(
            "UPDATE runs SET due_at = NOW + :delay_s, host = '', cleanup_error = :reason"
            f" WHERE {_ENDED} AND due_at IS NOT NULL",
            key=key,
            reason=reason,
            delay_s=float(delay_s),
        )

    async def retire(self, key: str) -> bool:
        sql = (
            f"UPDATE runs AS r SET retired = 1 WHERE {_ENDED}"
            " AND version = (SELECT version FROM runs WHERE key = :key)"
            " AND turn = (SELECT max(turn) FROM runs WHERE owner = r.owner AND thread_id = r.thread_id)"
        )
        return await self.change(sql, key=key) is not None

    async def prunable(self, age_s: float, after: int = 0, limit: int = 100) -> list[RunRecord]:
        where = (
            "pruned < 2 AND n > :after AND (pruned = 1 OR ended_at <= NOW - :age_s) ORDER BY n LIMIT :limit"
        )
        return await self._records(where, after=after, age_s=float(age_s), limit=limit)

    async def prune(self, key: str, transcript: bytes) -> None:
        # At 1 its events are no longer served, and at 2 they are gone.
        await self.change(
            f"UPDATE runs SET pruned = 1 WHERE {_ENDED} AND pruned = 0",
            ["INSERT INTO attachments SELECT n, 'transcript', :transcript FROM hit"],
            key=key,
            transcript=transcript,
        )
        if await self.rows("SELECT 1 FROM runs WHERE key = :key AND pruned = 1", key=key):
            sql = f"DELETE FROM batches WHERE {_PAGE}"
            while await self.change(sql, key=key, seq=0, bytes=_DELETE_BYTES) is not None:
                # Live runs get their turn.
                await asyncio.sleep(_DELETE_PAUSE_S)
            then = ["DELETE FROM inbox WHERE run = (SELECT n FROM hit) AND entry > 0"]
            await self.change("UPDATE runs SET pruned = 2 WHERE key = :key", then, key=key)

    async def delete(self, key: str) -> None:
        await self.prune(key, b"[]")
        await self.change(f"DELETE FROM runs WHERE {_ENDED}", key=key)
        self.announce(key)

    async def _records(self, where: str, /, **values: Any) -> list[RunRecord]:
        try:
            return [_record(row) for row in await self.rows(f"{_SELECT} WHERE {where}", **values)]
        except msgspec.DecodeError as error:
            raise self.damaged(error) from error


def _in_order(where: str) -> str:
    """Two statements that lock the same rows in the same order cannot deadlock."""
    return f"n IN (SELECT n FROM runs WHERE {where} ORDER BY n FOR_UPDATE)"


def _json(values: Collection[str]) -> str:
    return msgspec.json.encode(list(values)).decode()


def _record(row: Row) -> RunRecord:
    spec, outcome, due_at, pruned, retired, unwatched, *plain = row
    return RunRecord(
        spec=msgspec.json.decode(spec, type=Spec),
        outcome=outcome and msgspec.json.decode(outcome, type=Outcome),
        cleanup_owed=outcome is not None and due_at is not None,
        pruned=bool(pruned),
        retired=bool(retired),
        unwatched=bool(unwatched),
        **dict(zip(_COLUMNS, plain, strict=True)),
    )
