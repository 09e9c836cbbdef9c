"""A run as a chat client sees it: one AG-UI run up to each interrupt, here called a leg.

The log holds no interrupts. A viewer gets one when it has caught up and a person is still being waited
for, so a replay runs through. The chunks around it have ids of their own, from which they are made again.
"""

import re
import time
from collections import defaultdict
from collections.abc import AsyncGenerator
from contextlib import aclosing

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from runjournal.errors import InvalidEventId
from runjournal.events import Custom, RunStarted
from runjournal.formats.encoding import escape_json
from runjournal.host import Run
from runjournal.records import Batch
from runjournal.server.interrupts import interrupts_for
from runjournal.server.open_items import Chunk, OpenItems
from runjournal.server.placeholder import USER_ROLE, Placeholder
from runjournal.server.streams import Cursor, Framing, id_before
from runjournal.talk import Approval

# An interrupt waits for an unfinished message, until the agent has been quiet this long, or at most so long.
_QUIET_S, _PATIENCE_S = 1.0, 10.0
_LOOK_S = 0.25
# The seq of an interrupt, the side of it (closing, or opening), and which chunk of that side.
_OWN_ID = re.compile(r"(\w+-)([1-9][0-9]{0,17})\.([co])([0-9]{1,9})")


class Leg(Struct, frozen=True):
    """One that a resume began is kept as an alias of its run, so that any server knows its id."""

    id: str
    seq: int = 0
    interrupt_ids: list[str] = []


class LegCursor(Cursor):
    def __init__(self, run: Run, leg: Leg, after: str | None, items: OpenItems | None = None) -> None:
        self._leg, self._items = leg, items or OpenItems()
        # How many chunks of its opening the viewer has, unless it is past that, and how many of its closing.
        self._opened = 0 if leg.seq and after is None else None
        self._closed = 0
        if own := _OWN_ID.fullmatch(after or ""):
            seq, count = int(own[2]), int(own[4]) + 1
            super().__init__(run, f"{own[1]}{seq - 1}")
            self._opened, self._closed = (count, 0) if own[3] == "o" else (None, count)
        else:
            super().__init__(run, after or id_before(run, leg.seq))
        if self.seq < leg.seq or (self._opened and self.seq != leg.seq):
            raise InvalidEventId(f"{after!r:.80} is not the id of an event of run {leg.id!r}")
        self._renames: list[tuple[bytes, bytes]] = []
        self._placeholder = Placeholder(leg.seq)
        self._due: list[Approval] = []
        # When the wait was first seen, and when the run last gave an event during it.
        self._waiting_since: float | None = None
        self._quiet_since = 0.0

    @staticmethod
    async def find(run: Run, leg_id: str, after: str | None) -> "LegCursor":
        """`leg_id` is the id or alias by which the run was found."""
        note = None if leg_id == run.id else await run.alias_note(leg_id)
        cursor = LegCursor(run, msgspec.json.decode(note, type=Leg) if note else Leg(run.id), after)
        if cursor._closed:
            await cursor._recall_interrupt()
        return cursor

    async def frames(self, framing: Framing) -> AsyncGenerator[bytes, None]:
        run, template = self.run, framing.template(self.run.event_id_prefix)
        if not self._closed:
            opening = await self._open()
            if self._opened is not None and opening[self._opened :]:
                yield self._framed(framing, opening, "o", self._opened)
            # TanStack's client takes an empty stream for an unfinished run, and drops a repeated id.
            after = id_before(run, self.seq - 1) if self.at_end else self.after
            async with aclosing(run.batches_and_waits(after, _LOOK_S)) as batches:
                async for batch in batches:
                    if batch is None:
                        if await self._is_due():
                            break
                        continue
                    self.seq, shown = batch.end, self._renamed(batch) if self._leg.seq else batch
                    if self.at_end:
                        yield framing.bare % shown.lines()[-1]
                    elif not self._placeholder.settled and USER_ROLE in shown.data:
                        yield await self._settling(shown, framing, template)
                    else:
                        yield shown.framed(template)
        if self._due:
            closing = self._closing()
            yield self._framed(framing, closing, "c", self._closed) or framing.bare % _encode(closing[-1])

    async def _open(self) -> list[Chunk]:
        leg, items = self._leg, self._items
        if not leg.seq:
            return []
        await items.advance(self.run, leg.seq)
        # TanStack's client overwrites a message that is opened again, so its rest becomes a new one.
        self._renames = [
            (_field("messageId", name), _field("messageId", f"{name}.{leg.seq}"))
            for name in items.message_ids
        ]
        self._placeholder.settled = items.streaming
        # Without this, TanStack's client asks again if the run goes on to fail.
        committed = Custom("interrupts:committed", {"interruptIds": leg.interrupt_ids})
        return [RunStarted(self.run.thread_id, leg.id).to_dict(), committed.to_dict(), *items.openings()]

    async def _settling(self, batch: Batch, framing: Framing, template: bytes) -> bytes:
        frames = [template % event for event in enumerate(batch.lines(), batch.first)]
        if needed := await self._placeholder.settle(self.run, batch):
            # It has no id, since a repeat of it changes nothing.
            frames.insert(needed[0] - batch.first, framing.bare % _encode(needed[1]))
        return b"".join(frames)

    async def _is_due(self) -> bool:
        items, waiting = self._items, await self.run.approvals()
        caught_up, now = self.run.info.events == self.seq, time.monotonic()
        if not waiting:
            self._waiting_since = None
            return False
        if self._waiting_since is None or items.seq < self.seq:
            self._waiting_since, self._quiet_since = self._waiting_since or now, now
        await items.advance(self.run, self.seq)
        at_rest = caught_up and (not items.streaming or now - self._quiet_since >= _QUIET_S)
        if at_rest or now - self._waiting_since >= _PATIENCE_S:
            self._due = [approval for approval in waiting if approval.id in items.approvals]
        return bool(self._due)

    async def _recall_interrupt(self) -> None:
        """A viewer that has part of a closing must get the rest, even if all has been answered since."""
        await self._open()
        await self._items.advance(self.run, self.seq)
        if not (asked := self._items.approvals):
            raise InvalidEventId(f"run {self._leg.id!r} has no interrupt at that event id")
        self._due = [each for each in await self.run.approvals() if each.id in asked] or list(asked.values())

    def _closing(self) -> list[Chunk]:
        interrupts = interrupts_for(self.run, self._leg.id, self._items, self._due)
        raised = defaultdict(list)
        for interrupt in interrupts:
            raised[interrupt.get("subagentRunId", "")].append(interrupt["id"])
        finished = {"type": "RUN_FINISHED", "threadId": self.run.thread_id, "runId": self._leg.id}
        outcome = {"type": "interrupt", "interrupts": interrupts}
        return [*self._items.closings(raised), {**finished, "outcome": outcome}]

    def _framed(self, framing: Framing, chunks: list[Chunk], side: str, given: int) -> bytes:
        batch = Batch(0, len(chunks), b"".join(_encode(chunk) + b"\n" for chunk in chunks))
        template = framing.template(f"{self.run.event_id_prefix}{self.seq}.{side}")
        return self._renamed(batch).since(given).framed(template)

    def _renamed(self, batch: Batch) -> Batch:
        """With the ids of this leg. Quotes are escaped inside a string, so no text can match."""
        data = batch.data
        for old, new in self._renames:
            data = data.replace(old, new)
        last = data.rfind(b"\n", 0, -1) + 1
        if data.startswith(b'{"type":"RUN_FINISHED"', last):
            data = data[:last] + _encode({**msgspec.json.decode(data[last:]), "runId": self._leg.id}) + b"\n"
        return replace(batch, data=data)


def _encode(value: object) -> bytes:
    return escape_json(msgspec.json.encode(value))


def _field(name: str, value: str) -> bytes:
    return _encode({name: value})[1:-1]
