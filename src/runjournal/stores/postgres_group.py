"""Makes one statement of the commits that many runs make at once, which costs little more than one."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Sequence
from functools import cache

from runjournal.stores.postgres_db import further_steps
from runjournal.stores.sql import Row, Values

# While so many are under way, the next commits gather.
_AT_ONCE = 2
_MOST = 256
_TYPES = {int: "BIGINT", bytes: "BYTEA"}

_Shape = tuple[str, tuple[str, ...]]


class Groups:
    def __init__(self, rows: Callable[..., Awaitable[Sequence[Row]]]) -> None:
        self._rows = rows
        self._waiting: dict[_Shape, list[tuple[Values, asyncio.Future[Row | None]]]] = {}
        self._senders: set[asyncio.Task[None]] = set()

    async def join(self, sql: str, then: Sequence[str], values: Values) -> Row | None:
        future: asyncio.Future[Row | None] = asyncio.get_running_loop().create_future()
        self._waiting.setdefault((sql, tuple(then)), []).append((values, future))
        self._senders = {sender for sender in self._senders if not sender.done()}
        if len(self._senders) < _AT_ONCE:
            self._senders.add(asyncio.create_task(self._send()))
        return await future

    async def aclose(self) -> None:
        for sender in self._senders:
            sender.cancel()
        await asyncio.gather(*self._senders, return_exceptions=True)
        for members in self._waiting.values():
            for _, future in members:
                future.cancel()
        self._waiting.clear()

    async def _send(self) -> None:
        while self._waiting:
            members = self._waiting.pop(shape := next(iter(self._waiting)))
            if rest := members[_MOST:]:
                self._waiting[shape], members = rest, members[:_MOST]
            try:
                results = await self._run(shape, [values for values, _ in members])
                for (_, future), result in zip(members, results, strict=True):
                    if not future.done():
                        future.set_result(result)
            except Exception as error:
                for _, future in members:
                    if not future.done():
                        future.set_exception(error)
            finally:
                for _, future in members:
                    future.cancel()

    async def _run(self, shape: _Shape, group: list[Values]) -> list[Row | None]:
        columns = {name: [_as_text(values[name]) for values in group] for name in _names(shape)}
        types = tuple(_TYPES.get(type(group[0][name]), "TEXT") for name in columns)
        hits = {row[0]: row[1:] for row in await self._rows(_statement(shape, types), **columns)}
        return [hits.get(number) for number in range(1, len(group) + 1)]


def _as_text(value: object) -> str | None:
    """For an array of any other type, asyncpg asks a query of each connection that can take a second."""
    if isinstance(value, bytes):
        return f"\\x{value.hex()}"
    return None if value is None else str(value)


@cache
def _names(shape: _Shape) -> list[str]:
    return sorted(set(re.findall(r":(\w+)", " ".join([shape[0], *shape[1]]))))


@cache
def _statement(shape: _Shape, types: tuple[str, ...]) -> str:
    """Each parameter becomes a column of `given`. A locked row is left out, so a group waits for nobody."""
    names = _names(shape)
    update, *then = (re.sub(r":(\w+)", r"given_\1", each) for each in (shape[0], *shape[1]))
    update = update.replace(" WHERE ", " FROM given WHERE n = given_n AND ", 1)
    kinds = zip(names, types, strict=True)
    arrays = ", ".join(f"CAST(CAST(:{name} AS TEXT[]) AS {kind}[])" for name, kind in kinds)
    columns = ", ".join(f"given_{name}" for name in names)
    return f"""WITH given AS (
        SELECT n AS given_n, sent.* FROM unnest({arrays}) WITH ORDINALITY AS sent({columns}, number)
        JOIN runs ON key = given_key FOR_UPDATE OF runs SKIP LOCKED
    ), hit AS (
        {update} RETURNING n, status, epoch, given.*
    ){further_steps(then)} SELECT number, status, epoch FROM hit"""
