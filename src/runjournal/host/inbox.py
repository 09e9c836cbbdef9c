"""A driver's side of the inbox: stored entries go into the conversation, and its lines to the agent."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

from runjournal.errors import StaleCommit
from runjournal.formats.conversation import END
from runjournal.formats.encoding import encode_batch
from runjournal.formats.sealing import expand, quoted
from runjournal.host.claim import Claim
from runjournal.host.duties import Duties
from runjournal.journal.inbox import deliver
from runjournal.sandboxes import Shell
from runjournal.talk import Halt, decode_input


class Inbox:
    def __init__(self, claim: Claim, shell: Shell, duties: Duties) -> None:
        assert claim.conversation
        self.conversation = claim.conversation
        self._claim = claim
        self._shell = shell
        self._duties = duties

    @property
    def pending(self) -> bool:
        """Whether the agent waits for a person, a rule or a host tool."""
        return bool(self.conversation.talk.asked or self.conversation.talk.called)

    @property
    def occupied(self) -> bool:
        """Whether this host is running a tool or a rule."""
        return self._duties.occupied

    async def take(self) -> None:
        """Call between reads of the journal, with all that they gave committed."""
        claim, checkpoint, record = self._claim, self._claim.checkpoint, self._claim.record
        while checkpoint.taken < self._duties.entries:
            if (entry := await claim.context.store.inbox(record.key, checkpoint.taken)) is None:
                raise StaleCommit("the run has been removed")
            self.conversation.receive(checkpoint.taken, decode_input(checkpoint.taken, entry.data))
            checkpoint.taken += 1
            await claim.commit(encode_batch(record.events, self.conversation.take()), takes_entry=True)

    async def deliver(self) -> None:
        claim, checkpoint = self._claim, self._claim.checkpoint
        while checkpoint.unsent:
            await deliver(self._shell, claim.paths, checkpoint.sent, await self._expand(checkpoint.unsent[0]))
            # The next commit saves this. Until then another host would deliver it again, to no effect.
            checkpoint.sent, checkpoint.unsent = checkpoint.sent + 1, checkpoint.unsent[1:]

    async def tend_duties(self) -> None:
        await self._duties.tend(self._claim)

    async def halt(self) -> None:
        """Ask the agent to stop. It is an entry like any other, so that a replay knows its place."""
        await self._duties.close()
        await self._duties.append(self._claim.record.key, Halt(), "halt")
        await self.take()
        await self.deliver()

    async def between(self, chunks: AsyncGenerator[bytes, None]) -> AsyncGenerator[bytes, None]:
        """The same chunks, and an empty one whenever there is something to tend."""
        async with aclosing(chunks):
            rung, read = asyncio.ensure_future(self._duties.bell.wait()), asyncio.ensure_future(anext(chunks))
            try:
                while True:
                    await asyncio.wait([read, rung], return_when=asyncio.FIRST_COMPLETED)
                    if read.done():
                        yield read.result()
                        read = asyncio.ensure_future(anext(chunks))
                    else:
                        self._duties.bell.clear()
                        yield b""
                        rung = asyncio.ensure_future(self._duties.bell.wait())
            finally:
                rung.cancel()
                read.cancel()
                await asyncio.gather(rung, read, return_exceptions=True)

    async def _expand(self, line: str) -> bytes:
        if line == END:
            return b""
        store, key = self._claim.context.store, self._claim.record.key
        texts = {
            number: decode_input(number, entry.data).text
            for number in quoted(line)
            if (entry := await store.inbox(key, number))
        }
        return f"{expand(line, texts, self.conversation.stream.masker.secrets)}\n".encode()
