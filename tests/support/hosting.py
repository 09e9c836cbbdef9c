"""Scripted agents, and sandboxes and stores that fail or wait on cue."""

import shlex
from contextlib import aclosing

from runjournal.agents import Command
from runjournal.sandboxes import Local
from tests.support.agui import assert_valid
from tests.support.translating import ndjson


def sh(script, format="text"):
    return Command(["sh", "-c", script], format=format)


def printing(*lines):
    """Shell text that prints these JSON lines."""
    return f"printf %s {shlex.quote(ndjson(*lines).decode())}"


async def events_of(run):
    events = [event.to_dict() async for event in run.events()]
    assert_valid(events)
    return events


async def first(run, kind):
    async with aclosing(run.events()) as events:
        async for event in events:
            if event.type == kind:
                return event
    raise AssertionError(f"the run ended without {kind}")


class Faulty(Local):
    """Calls `before(script)` ahead of each script that it runs."""

    def __init__(self, before, **options):
        super().__init__(**options)
        self._before = before

    async def run(self, script, stdin=b""):
        await self._before(script)
        return await super().run(script, stdin)
