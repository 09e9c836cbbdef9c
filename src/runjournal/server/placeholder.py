"""Keeps the reply to a message sent in mid-run below that message, in TanStack's client.

That client puts tool calls that precede all text into a placeholder, which the next text then joins,
wherever it stands. A text message with no content settles the placeholder first.
"""

from runjournal import events as ev
from runjournal.host import Run
from runjournal.records import Batch
from runjournal.server.open_items import Chunk, stored_events

USER_ROLE = b'"role":"user"'


class Placeholder:
    """Of the leg that begins at `seq`. The log is read only when a user's message comes."""

    def __init__(self, seq: int) -> None:
        self._seq = seq
        self._call_id: str | None = None
        self.settled = False

    async def settle(self, run: Run, batch: Batch) -> tuple[int, Chunk] | None:
        """The chunk that this batch needs, if any, and the seq before which it goes."""
        async for events in stored_events(run, self._seq, batch.end):
            for seq, event in enumerate(events, self._seq):
                match event:
                    case ev.ToolCallStart(subagent_run_id=None, parent_message_id=None):
                        self._call_id = self._call_id or event.tool_call_id
                    case ev.TextMessageStart(subagent_run_id=None) if event.role != "user" or self._call_id:
                        self.settled = True
                        # AG-UI's client already has a message with the call's id, so it adds none.
                        chunk = {
                            "type": "TEXT_MESSAGE_CHUNK",
                            "messageId": self._call_id,
                            "role": "assistant",
                        }
                        return (seq, chunk) if event.role == "user" and seq >= batch.first else None
            self._seq += len(events)
        return None
