"""Plays a conversation's two inputs, the agent's lines and the inbox's entries, with no I/O."""

import json
from pathlib import Path

import msgspec

from runjournal.events import RunStarted
from runjournal.formats import translator_for
from runjournal.formats.sealing import seal
from runjournal.talk import Brief, Input
from tests.support.translating import ended

RECORDINGS = {
    path.stem: [json.loads(line) for line in path.read_bytes().splitlines()]
    for path in sorted(Path(__file__).with_name("conversation_recordings").glob("*.ndjson"))
}


class Player:
    """With `reload`, the host dies after every step, and the next has only the saved state."""

    def __init__(self, format, brief, *, secrets=(), reload=False):
        self._format, self._secrets, self._reload = format, secrets, reload
        self._brief, self._entries = msgspec.convert(brief, Brief), 0
        self._events = [RunStarted("t", "r")]
        # Every step so far, in the form of a recording.
        self.steps, self.states = [], []
        self.load(b"{}")

    def play(self, steps):
        for step in steps:
            if "agent" in step:
                self.hear(step["agent"])
            elif "entry" in step:
                self.enter(msgspec.convert(step["entry"], Input))
        return self

    def hear(self, line):
        self.steps.append({"agent": line})
        self.conversation.feed([line if isinstance(line, bytes) else json.dumps(line).encode()])
        self._commit()

    def enter(self, given):
        self.steps.append({"entry": json.loads(msgspec.json.encode(given))})
        self.conversation.receive(self._entries, seal(given, self._secrets))
        self._entries += 1
        self._commit()

    def sent(self):
        return [step["host"] for step in self.steps if "host" in step]

    def end(self):
        """The whole run's events."""
        stop = "cancel" if self.conversation.talk.halted else None
        return ended(self._format, self.conversation, self._events, exit_code=0, stop=stop)

    def _commit(self):
        self._events += self.conversation.take()
        self.steps += [{"host": json.loads(line or "null")} for line in self.conversation.lines]
        self.conversation.lines.clear()
        self.states.append(self.conversation.save())
        if self._reload:
            self.load(self.states[-1])

    def load(self, saved):
        self.conversation = translator_for(self._format)("r", self._secrets, saved, self._brief)


def replay(name, *, until=lambda step: False, **options):
    """A recording, played up to the first step that satisfies `until`."""
    head, *steps = RECORDINGS[name]
    end = next((number for number, step in enumerate(steps) if until(step)), None)
    return Player(**head, **options).play(steps[:end])


def outline(events):
    """Each event as a line: its type, and its values in order."""

    def shown(value):
        plain = isinstance(value, str) and value and value == value.strip() and value.isprintable()
        return value if plain else json.dumps(value)

    return [" ".join(map(shown, event.values())) for event in events]
