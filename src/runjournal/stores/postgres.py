"""The PostgreSQL store, for any number of hosts on any number of machines.

Every change is one statement, so no lock outlives a round trip, and a frozen host holds nobody up. Nothing
depends on a session: one of a direct connection only brings news, and a host's death, sooner.
"""

import asyncio
import re
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

import asyncpg

from runjournal.errors import StoreError, StoreUnreachable
from runjournal.limits import KIB
from runjournal.stores.postgres_db import Database, Link, further_steps, qualified
from runjournal.stores.postgres_group import Groups
from runjournal.stores.sql import Row, SqlStore, Values

_NOW = "date_part('epoch', clock_timestamp())"
# A host on a direct connection holds this lock, which the server drops as soon as that host dies.
_LOCK = "hashtextextended({}, 0)"
_ALIVE = rf"""(\1 <> '' AND (:in_doubt OR EXISTS (
    SELECT FROM hosts WHERE hosts.id = \1 AND CASE WHEN lease_until <= NOW THEN false
    WHEN locks THEN NOT pg_try_advisory_xact_lock_shared({_LOCK.format("hosts.id")}) ELSE true END)))"""
_RENEW = """INSERT INTO hosts VALUES (:host, NOW + :lease_s, :locks)
    ON CONFLICT (id) DO UPDATE SET lease_until = excluded.lease_until, locks = excluded.locks"""

_CHANNEL = "runjournal"
# A notification holds at most 8000 bytes.
_KEYS_AT_ONCE = 200
_GROUPED_BYTES = 16 * KIB


class PostgresStore(SqlStore):
    """It keeps to the schema `runjournal`, and opens up to `connections` connections, and one more."""

    durable = True

    def __init__(self, url: str, *, connections: int = 8, timeout_s: float = 15.0) -> None:
        self.url = url
        self._db = Database(url, connections, timeout_s)
        self._groups = Groups(self.rows)
        # For leases and hints, which must not queue behind commits.
        self._beacon: Link | None = None
        self._beacon_turn = asyncio.Lock()
        self._locked: set[str] = set()
        self._lease_s = 0.0
        self._lease_ends = self._doubt_ends = 0.0
        self._heard: set[str] = set()
        self._news = asyncio.Event()
        self._untold: set[str] = set()
        self._teller: asyncio.Task[None] | None = None

    def __str__(self) -> str:
        return f"{self._db.name} ({self._db.server}, {'direct' if self._db.direct else 'through a pooler'})"

    @property
    def poll_s(self) -> float:
        return 0.25 if self._db.direct else 0.05

    async def open(self) -> None:
        await self._db.open()

    async def aclose(self) -> None:
        if self._teller:
            await asyncio.wait([self._teller], timeout=0.5)
            self._teller.cancel()
        self._drop_beacon()
        await self._groups.aclose()
        await self._db.close()

    async def rows(self, sql: str, **values: Any) -> Sequence[Row]:
        try:
            return await self._db.fetch(*self._bound(sql, values))
        except StoreUnreachable:
            self._doubt()
            raise

    async def change(self, sql: str, then: Sequence[str] | None = None, /, **values: Any) -> Row | None:
        steps = further_steps(then or ())
        given, told = ("1", "1") if then is None else ("n, inbox, events, status, epoch", "status, epoch")
        # Two statements that add the same name each pass its check, and the index stops the second.
        with suppress(asyncpg.UniqueViolationError):
            for row in await self.rows(
                f"WITH hit AS ({sql} RETURNING {given}){steps} SELECT {told} FROM hit LIMIT 1", **values
            ):
                return row
        return None

    async def change_grouped(self, sql: str, then: Sequence[str], values: Values) -> Row | None:
        # A large one would keep the others waiting.
        if len(values.get("data", b"")) + len(values["checkpoint"]) <= _GROUPED_BYTES:
            with suppress(asyncpg.UniqueViolationError):
                if hit := await self._groups.join(sql, then, values):
                    return hit
        # Alone, it waits for its own row, and fails for its own reasons.
        return await self.change(sql, then, **values)

    def damaged(self, detail: object) -> StoreError:
        return StoreError(f"the store {self._db.name} is damaged ({detail}); restore it from a back-up")

    def announce(self, key: str, *, step: bool = False) -> None:
        # Apart from the commit: a transaction that notifies takes a lock that all others queue for.
        self._untold.add(key)
        if self._teller is None or self._teller.done():
            self._teller = asyncio.create_task(self._tell())

    async def changed(self, eager: Collection[str], timeout_s: float) -> Collection[str]:
        if eager and not self._db.direct and timeout_s > self.poll_s / 2:
            # No notification passes a pooler, so the runs that are waited for get a look between polls.
            await asyncio.sleep(self.poll_s / 2)
            return eager
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                await self._news.wait()
        heard, self._heard = self._heard, set()
        self._news.clear()
        return heard

    async def renew(self, host: str, lease_s: float) -> None:
        began = time.monotonic()
        if self._db.direct and (host not in self._locked or self._cut_off):
            # The server may still hold it for a connection that has died. Then the lease alone must do.
            [[locked]] = await self._signal(
                f"SELECT pg_try_advisory_lock({_LOCK.format(':host')})", host=host
            )
            self._locked |= {host} if locked else set()
        if not self._lease_s:
            await self._signal("DELETE FROM hosts WHERE lease_until < NOW - 3600")
        await self._signal(_RENEW, host=host, lease_s=float(lease_s), locks=host in self._locked)
        if self._lease_s and time.monotonic() > self._lease_ends:
            self._doubt()
        if lease_s > 0:
            self._lease_s, self._lease_ends = lease_s, began + lease_s

    async def leave(self, host: str) -> None:
        await self.release_all(host)
        await self._signal("DELETE FROM hosts WHERE id = :host", host=host)
        if host in self._locked:
            self._locked.remove(host)
            await self._signal(f"SELECT pg_advisory_unlock({_LOCK.format(':host')})", host=host)

    @property
    def _cut_off(self) -> bool:
        return self._beacon is None or self._beacon.connection.is_closed()

    def _doubt(self) -> None:
        """After an outage every lease has lapsed. The others get one lease's time to renew theirs."""
        self._doubt_ends = time.monotonic() + self._lease_s

    def _bound(self, sql: str, values: dict[str, Any]) -> tuple[str, list[Any]]:
        text, names = _dialect(sql)
        if "in_doubt" in names:
            now = time.monotonic()
            values["in_doubt"] = bool(self._lease_s) and (
                self._cut_off or not self._doubt_ends <= now <= self._lease_ends
            )
        return text, [_storable(values[name]) for name in names]

    async def _signal(self, sql: str, **values: Any) -> Sequence[Row]:
        async with self._beacon_turn:
            try:
                async with self._db.errors():
                    if self._beacon is None or self._cut_off:
                        self._drop_beacon()
                        self._doubt()
                        self._beacon = await self._db.connect()
                        if self._db.direct:
                            connection = self._beacon.connection
                            await connection.add_listener(
                                _CHANNEL, partial(self._hear, connection.get_server_pid())
                            )
                    return await self._beacon.fetch(*self._bound(sql, values))
            except BaseException:
                self._drop_beacon()
                raise

    def _drop_beacon(self) -> None:
        if self._beacon:
            self._beacon.connection.terminate()
        self._beacon = None
        self._locked.clear()

    def _hear(self, own: int, connection: object, sender: int, channel: str, payload: object) -> None:
        if sender != own:
            self._heard.update(str(payload).split())
            self._news.set()

    async def _tell(self) -> None:
        with suppress(StoreError):
            while keys := [self._untold.pop() for _ in range(min(len(self._untold), _KEYS_AT_ONCE))]:
                await self._signal(f"SELECT pg_notify('{_CHANNEL}', :keys)", keys=" ".join(keys))


@cache
def _dialect(sql: str) -> tuple[str, list[str]]:
    """The statement with numbered parameters, and their names."""
    sql = re.sub(r"ALIVE\(([\w.]+)\)", _ALIVE, sql).replace("NOW", _NOW).replace("FOR_UPDATE", "FOR UPDATE")
    sql = re.sub(r"AMONG\((:\w+)\)", r"= ANY (ARRAY(SELECT json_array_elements_text(CAST(\1 AS json))))", sql)
    names = list(dict.fromkeys(re.findall(r":(\w+)", sql)))
    return re.sub(r":(\w+)", lambda name: f"${names.index(name[1]) + 1}", qualified(sql)), names


def _storable(value: object) -> object:
    """Text cannot hold NUL or half a surrogate pair. Events and checkpoints are bytes, and keep theirs."""
    if isinstance(value, list):
        return [_storable(each) for each in value]
    return re.sub("[\x00\ud800-\udfff]", "\ufffd", value) if isinstance(value, str) else value
