"""Connections to PostgreSQL: opening, migrating, running one statement, and its errors."""

import asyncio
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import asyncpg
from asyncpg.prepared_stmt import PreparedStatement

from runjournal.errors import InvalidRequest, StoreError, StoreUnreachable
from runjournal.stores.schema import MIGRATIONS, too_new

_CONNECT_S = 5
_TABLE = re.compile(
    r"\b(FROM|JOIN|INTO|UPDATE|TABLE|REFERENCES|ON)"
    r" (runs|specs|batches|inbox|aliases|claims|attachments|hosts)\b"
)
# asyncpg would pass these to the server as settings.
_LIBPQ_ONLY = re.compile(r"(?<=[?&])(connect_timeout|keepalives\w*|tcp_user_timeout|pgbouncer)=[^&]*&?")
# Classes of SQLSTATE that pass: connections, conflicts, resources, locks, shutdowns, I/O, and a standby.
_PASSING = ("08", "40", "53", "55", "57", "58", "25006")

_ONLY_HERE = {
    1: [
        "CREATE TABLE hosts (id TEXT PRIMARY KEY, lease_until FLOAT8 NOT NULL, locks BOOLEAN NOT NULL)",
        # Room on each page lets a commit rewrite its row without touching an index.
        "ALTER TABLE runs SET (fillfactor = 70)",
        # They are compressed already.
        "ALTER TABLE batches ALTER data SET STORAGE EXTERNAL",
    ]
}


def qualified(sql: str) -> str:
    """Behind a pooler, a search path does not last from one statement to the next."""
    return _TABLE.sub(r"\1 runjournal.\2", sql)


def further_steps(statements: Sequence[str]) -> str:
    """As more parts of a WITH, so that they and what went before are one statement."""
    return "".join(f", step{number} AS ({step})" for number, step in enumerate(statements))


class Link:
    """A connection whose statements each take one round trip, after their first."""

    def __init__(self, connection: asyncpg.Connection, *, direct: bool) -> None:
        self.connection = connection
        self._direct = direct
        self._statements: dict[str, PreparedStatement[Any]] = {}

    async def fetch(self, sql: str, arguments: list[Any]) -> Sequence[Any]:
        # Between the two trips of a plain `fetch`, a frozen host would keep one of a pooler's connections.
        if sql not in self._statements:
            # A name belongs to a session. With none, asyncpg sends the text again with each call.
            name = f"runjournal{len(self._statements)}" if self._direct else ""
            self._statements[sql] = await self.connection.prepare(sql, name=name)
        return await self._statements[sql].fetch(*arguments)


class Database:
    def __init__(self, url: str, connections: int, timeout_s: float) -> None:
        self._url, self._timeout_s = _LIBPQ_ONLY.sub("", url).rstrip("?&"), timeout_s
        self.name = _without_credentials(url)
        self.server = "PostgreSQL"
        self.direct = False
        # asyncpg's own pool forgets prepared statements at each release.
        self._idle: list[Link] | None = None
        self._turns = asyncio.Semaphore(connections)
        self._running: set[asyncio.Task[Any]] = set()

    async def open(self) -> None:
        async with self.errors():
            connection = (await self.connect()).connection
            try:
                # A pooler makes up the process id that it gives a client.
                self.direct = (
                    await connection.fetchval("SELECT pg_backend_pid()") == connection.get_server_pid()
                )
                self.server = f"PostgreSQL {connection.get_server_version().major}"
                await self._migrate(connection)
            except BaseException:
                connection.terminate()
                raise
        self._idle = [Link(connection, direct=self.direct)]

    async def close(self) -> None:
        idle, self._idle = self._idle, None
        for task in self._running:
            task.cancel()
        for link in idle or ():
            link.connection.terminate()
        await asyncio.gather(*self._running, return_exceptions=True)

    async def connect(self) -> Link:
        settings = {"application_name": "runjournal"}
        try:
            connection = await asyncpg.connect(
                self._url, timeout=_CONNECT_S, statement_cache_size=0, server_settings=settings
            )
        except OSError:
            raise
        except ValueError:
            # Its message may quote the URL.
            raise InvalidRequest(f"the URL of the store {self.name} is not valid; {_URL_HINT}") from None
        return Link(connection, direct=self.direct)

    async def fetch(self, sql: str, arguments: list[Any]) -> Sequence[Any]:
        """A caller's cancel leaves it to finish. Through a pooler, a cancel can hit another's statement."""
        task = asyncio.create_task(self._fetch(sql, arguments))
        self._running.add(task)
        task.add_done_callback(self._finished)
        return await asyncio.shield(task)

    @asynccontextmanager
    async def errors(self) -> AsyncIterator[None]:
        """It also bounds the time."""
        try:
            async with asyncio.timeout(self._timeout_s):
                yield
        except asyncpg.UniqueViolationError:
            raise
        except asyncpg.PostgresError as error:
            said = str(error).partition("\n")[0]
            # PgBouncer reports a wrong password or database as a broken protocol.
            refused = re.search(
                "authentication failed|no such (database|user)|database .* does not exist", said
            )
            # A login that has worked may fail for a while, as when a password is changed.
            relogin = self._idle is not None and (refused or (error.sqlstate or "").startswith("28"))
            if relogin or ((error.sqlstate or "").startswith(_PASSING) and not refused):
                raise StoreUnreachable(f"the store {self.name} is unavailable: {said}") from None
            raise StoreError(f"the store {self.name} refuses: {said}") from None
        except (OSError, asyncpg.InterfaceError, asyncpg.InternalClientError) as error:
            said = "it does not answer" if isinstance(error, TimeoutError) else str(error)
            raise StoreUnreachable(
                f"cannot reach the store {self.name}: {said or type(error).__name__}"
            ) from None

    async def _fetch(self, sql: str, arguments: list[Any]) -> Sequence[Any]:
        async with self.errors(), self._turns:
            if (idle := self._idle) is None:
                raise StoreError(f"the store {self.name} is not open")
            while idle and idle[-1].connection.is_closed():
                idle.pop()
            link = idle.pop() if idle else await self.connect()
            try:
                rows = await link.fetch(sql, arguments)
            except BaseException:
                link.connection.terminate()
                raise
            idle.append(link)
            return rows

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        if not task.cancelled():
            task.exception()

    async def _migrate(self, connection: asyncpg.Connection) -> None:
        version = await _version(connection)
        if version < len(MIGRATIONS):
            try:
                await connection.execute(_migration(version))
            except asyncpg.InsufficientPrivilegeError as error:
                hint = "create the schema runjournal, with this role as its owner"
                raise StoreError(f"the store {self.name} cannot be set up: {error}; {hint}") from None
            version = await _version(connection)
        if version > len(MIGRATIONS):
            raise StoreError(too_new(self.name, version))


async def _version(connection: asyncpg.Connection) -> int:
    with suppress(asyncpg.UndefinedTableError):
        return int(await connection.fetchval("SELECT coalesce(max(version), 0) FROM runjournal.migrations"))
    return 0


def _migration(version: int) -> str:
    """One message, so one transaction that waits for no client. Of replicas that start together, one acts."""
    steps = ""
    for number, statements in enumerate(MIGRATIONS[version:], version + 1):
        sql = qualified(";\n".join([*statements, *_ONLY_HERE.get(number, [])]))
        sql = sql.replace("SERIAL", "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY").replace(
            "BLOB", "BYTEA"
        )
        steps += f"""IF NOT EXISTS (SELECT FROM runjournal.migrations WHERE version = {number}) THEN
            {sql}; INSERT INTO runjournal.migrations VALUES ({number}); END IF;\n"""
    # To create a schema takes a privilege, even where it exists.
    return f"""SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
        SELECT pg_advisory_xact_lock(hashtextextended('runjournal migrations', 0));
        DO $$ BEGIN
        IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'runjournal')
        THEN CREATE SCHEMA runjournal; END IF;
        CREATE TABLE IF NOT EXISTS runjournal.migrations (version INTEGER PRIMARY KEY);
        {steps} END $$"""


_URL_HINT = (
    "it is postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with any @ : / ? # in the password percent-encoded"
)


def _without_credentials(url: str) -> str:
    """With a stray character in the password, a parser would take a piece of it for the host."""
    parts = re.fullmatch(r"\w+://(?:[^@/?#]*@)?([^@/?#]*)(/[^@?#]*)?(\?[^#]*)?", url)
    try:
        if parts and "@" not in re.sub(r"[?&]\w+=[^&]*", "", parts[3] or ""):
            # Asking for a port checks it.
            _ = [urlsplit(f"//{place}").port for place in parts[1].split(",")]
            return f"postgresql://{parts[1]}{parts[2] or ''}"
    except ValueError:
        pass
    raise InvalidRequest(f"the store's URL is not valid; {_URL_HINT}")
