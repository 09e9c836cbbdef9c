"""Brings one run's stream level with its log, whoever else is doing the same.

The protocol has no compare-and-set, so an append carries two fences that together make one:

- `Stream-Seq`, the index of its first event, refuses a writer that is behind the stream.
- `Producer-Seq`, its number in a chain of appends, refuses one that is ahead of it, as when the stream has
  been lost, rolled back or given to another run. The chain is the stream's, and every writer carries it on.

The last message of an append has a mark of both and of the run, so the stream's last bytes tell all.
"""

import os
import re
from collections.abc import Iterator
from urllib.parse import quote

from msgspec import Struct, field
from msgspec.structs import replace

from runjournal.host.mirror import MirrorError
from runjournal.host.mirror.client import Client, Reply
from runjournal.host.reading import read_page
from runjournal.limits import KIB
from runjournal.records import Batch, RunRecord
from runjournal.stores import Store

# Under the 1 MiB that proxies allow by default. An event that is larger goes alone.
_REQUEST_BYTES = 512 * KIB
_START = "-1"
_JSON = {"content-type": "application/json"}
# No brace follows it but its own message's, so nothing inside an event can pass for it.
_MARK = re.compile(rb'"tail"\s*:\s*"(\w+):(\d+):(\w+):(\d+)"[^{}]*}\s*]\s*$')
# What servers say of an offset that is not one of the stream's.
_BAD_OFFSET = (400, 404, 410, 416, 500)


def _new_chain() -> str:
    return os.urandom(6).hex()


class _Tail(Struct, frozen=True):
    # None where there is no stream.
    offset: str | None
    closed: bool = False
    count: int = 0
    chain: str = field(default_factory=_new_chain)
    appends: int = 0


class Stream:
    """`hint` is an offset shortly before the end, to read on from. A wrong one costs only time."""

    def __init__(self, client: Client, store: Store, record: RunRecord, hint: str | None) -> None:
        assert record.spec.mirror
        self.hint = hint
        self._client = client
        self._store = store
        self._url, self._key, self._run_id = record.spec.mirror, record.key, record.id
        # TanStack AI's record, which counts from 1, and our event id.
        self._template = b'{"v":1,"seq":%%d,"id":"%s%%d","chunk":%%s}' % record.event_id_prefix.encode()
        # None while in doubt.
        self._tail: _Tail | None = None
        self._refused: _Tail | None = None

    @property
    def count(self) -> int:
        return self._tail.count if self._tail else 0

    async def step(self, events: int, ended: bool) -> bool:
        """Do a bounded part of the work. True once the stream has these events, and is closed if `ended`."""
        async with self._client.turn():
            tail = self._tail = self._tail or await self._find_tail()
            if ended and tail.count > events:
                raise MirrorError("the stream has more events than the store")
            if tail.count >= events and (tail.closed or not ended):
                return True
            if tail.closed:
                self._tail = None
                raise MirrorError("the stream was closed before the run's end; delete it on the server")
            for messages in self._requests(await self._read(tail.count, events)):
                if not await self._append(messages, closes=ended and self.count + len(messages) == events):
                    break
            return False

    async def _read(self, seq: int, events: int) -> list[Batch]:
        """Nothing past `events`, so that the last event and the close go together."""
        if seq == events:
            return []
        page = await read_page(self._store, self._key, self._run_id, seq)
        return [batch.since(seq) for batch in page if batch.first < events]

    def _requests(self, page: list[Batch]) -> Iterator[list[bytes]]:
        messages: list[bytes] = []
        size = 0
        for batch in page:
            for seq, line in enumerate(batch.lines(), batch.first):
                message = self._template % (seq + 1, seq, line)
                if messages and size + len(message) > _REQUEST_BYTES:
                    yield messages
                    messages, size = [], 0
                messages.append(message)
                size += len(message) + 1
        yield messages

    async def _append(self, messages: list[bytes], *, closes: bool) -> bool:
        """False if the tail is not where it was thought to be."""
        tail, self._tail = self._tail, None
        assert tail
        if tail.offset is None:
            created = await self._client.request("PUT", self._url, _JSON)
            if created.status == 409:
                self._refused = tail
                return False
            _check(created, 200, 201, 204)
        headers = _JSON | {
            "stream-seq": f"{tail.count:016d}",
            "producer-id": tail.chain,
            "producer-epoch": "0",
            "producer-seq": str(tail.appends),
        }
        if closes:
            headers["stream-closed"] = "true"
        count, appends, body = tail.count + len(messages), tail.appends + 1, b""
        if messages:
            mark = f',"tail":"{self._key}:{count}:{tail.chain}:{appends}"}}'
            body = b"[%s%s]" % (b",".join(messages)[:-1], mark.encode())
        reply = await self._client.request("POST", self._url, headers, body)
        # 204 is the answer to a number that has been used, whatever the body.
        if _check(reply, 200, 204, 404, 409) != 200:
            self._refused = tail
            return False
        self.hint = tail.offset or self.hint
        self._tail = _Tail(_offset(reply), _closed(reply), count, tail.chain, appends)
        return True

    async def _find_tail(self) -> _Tail:
        tail = await self._read_on(self.hint) if self.hint else None
        if not (tail and tail.count):
            self.hint = None
            tail = await self._read_on(_START) or _Tail(None)
        refused, self._refused = self._refused, None
        if refused and (refused.count, refused.offset, refused.closed) == (
            tail.count,
            tail.offset,
            tail.closed,
        ):
            if not refused.appends:
                raise MirrorError("the server refuses an append at the end of the stream")
            # Nobody else has written, so the server has forgotten the chain, as it may after a while.
            return replace(tail, chain=_new_chain(), appends=0)
        return tail

    async def _read_on(self, offset: str) -> _Tail | None:
        """None if there is no such stream or offset."""
        ending, last_page = b"", offset
        while True:
            url = f"{self._url}?offset={quote(offset, safe='')}"
            reply = await self._client.request("GET", url, {"cache-control": "no-cache"})
            if reply.status in ((404,) if offset == _START else _BAD_OFFSET):
                return None
            _check(reply, 200, 204)
            empty = not reply.ending.strip(b"[] \t\r\n")
            if not empty:
                ending, last_page = reply.ending, offset
            asked, offset = offset, _offset(reply)
            if empty or offset == asked or "stream-up-to-date" in reply.headers or _closed(reply):
                break
        if not ending:
            return _Tail(offset, _closed(reply))
        mark = _MARK.search(ending)
        if not mark or mark[1].decode() != self._key:
            raise MirrorError("the stream belongs to another run; delete it on the server to make way")
        self.hint = None if last_page == _START else last_page
        return _Tail(offset, _closed(reply), int(mark[2]), mark[3].decode(), int(mark[4]))


def _check(reply: Reply, *expected: int) -> int:
    if reply.status not in expected:
        note = ", and redirects are not followed" if 300 <= reply.status < 400 else ""
        raise MirrorError(f"the server answered {reply.status}{note}")
    return reply.status


def _offset(reply: Reply) -> str:
    offset = reply.headers.get("stream-next-offset", "")
    if not 0 < len(offset) <= 256:
        raise MirrorError("the server gave no Stream-Next-Offset, so it is not a Durable Streams server")
    return offset


def _closed(reply: Reply) -> bool:
    return reply.headers.get("stream-closed", "").lower() == "true"
