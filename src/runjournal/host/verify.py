"""Replays a run's journal from byte 0, and checks the stored events against it."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from msgspec import Struct

from runjournal.errors import EventsPruned, JournalReplayDivergedError, RequestError
from runjournal.events import Event
from runjournal.formats import translator_for
from runjournal.formats.conversation import Conversation
from runjournal.formats.encoding import encode_batch
from runjournal.host.checkpoint import Checkpoint, first_state, paths_of
from runjournal.host.reading import stored
from runjournal.journal import align_to_stored_log
from runjournal.journal.decoder import LineSplitter, translate
from runjournal.journal.files import read_range
from runjournal.journal.wrapper import read_secrets
from runjournal.limits import MIB
from runjournal.records import RunRecord
from runjournal.sandboxes import Shell
from runjournal.stores import Store
from runjournal.talk import decode_input


class Verified(Struct):
    """Counts of events: those that the replay confirmed, that hosts made, and that are not yet stored."""

    matched: int = 0
    by_host: int = 0
    pending: int = 0


async def verify(store: Store, shell: Shell, record: RunRecord) -> Verified:
    paths, checkpoint = paths_of(record), Checkpoint.of(record)
    gone = RequestError(
        f"run {record.id!r} has no journal; only a live run, or one that kept its journal, has one"
    )
    if record.pruned:
        raise EventsPruned(record.id)
    secrets = None if checkpoint.ticket is None else await read_secrets(shell, paths, checkpoint.ticket)
    if secrets is None:
        raise gone
    counts = Verified()

    async def replayed() -> AsyncGenerator[bytes, None]:
        translator = translator_for(record.spec.format)(
            record.id, secrets, first_state(record.spec), record.spec.brief
        )
        splitter = LineSplitter(paths.nonce)

        async def read_to(end: int | None) -> AsyncGenerator[list[Event], None]:
            while splitter.exit_code is None and (end is None or splitter.position < end):
                limit = MIB if end is None else min(MIB, end - splitter.position)
                if (found := await read_range(shell, paths.journal, splitter.position, limit)) is None:
                    raise gone
                # The size at the first read, or a busy agent would keep this going.
                end = found[0] if end is None else min(end, found[0])
                for block in splitter.feed(found[1]):
                    yield translate(translator, block)

        async def steps() -> AsyncGenerator[list[Event], None]:
            """Each inbox entry goes in at the offset at which a driver took it."""
            for number in range(checkpoint.taken):
                entry = await store.inbox(record.key, number)
                assert entry and entry.offset is not None and isinstance(translator, Conversation)
                async for events in read_to(entry.offset):
                    yield events
                translator.receive(number, decode_input(number, entry.data))
                translator.lines.clear()
                yield translator.take()
            async for events in read_to(None):
                yield events

        async for events in steps():
            for line in encode_batch(0, events).lines():
                yield line

    async def logged() -> AsyncGenerator[bytes | None, None]:
        async for batch in stored(store, record):
            counts.by_host += batch.count * batch.by_host
            for line in batch.lines():
                yield None if batch.by_host else line

    try:
        async with aclosing(replayed()) as replay, aclosing(logged()) as log:
            async for _ in align_to_stored_log(replay, log, made_by_host=lambda line: line is None):
                counts.pending += 1
    except JournalReplayDivergedError as error:
        texts = (
            line.decode() if isinstance(line, bytes) else None for line in (error.stored, error.replayed)
        )
        raise JournalReplayDivergedError(error.index, *texts) from None
    counts.matched = record.events - counts.by_host
    return counts
