"""A Python host, run as a script. Unlike a command, it leaves no driver behind when it is killed.

It prints a run's events as `--json` does. Its stdin is the JSON of the parameters of `main`.
"""

import asyncio
import json
import sys
from pathlib import Path

from runjournal import Host
from runjournal.cli.options import AGENTS
from runjournal.formats.encoding import envelope


def look_up(ticket: int) -> str:
    """The title of a ticket."""
    with Path.home().joinpath("looked-up").open("a") as log:
        print(ticket, file=log)
    return f"Ticket {ticket}: add subtracts"


async def main(name, settings, run_id, prompt=None, after=None, tools=False, **options):
    """With no `prompt` it takes over a run that exists."""
    async with Host(agent=AGENTS[name](**settings), tools=[look_up] if tools else []) as host:
        run = await (host.start(prompt, run_id=run_id, **options) if prompt else host.get(run_id))
        async for batch in run.batches(after):
            for seq, line in enumerate(batch.lines(), batch.first):
                sys.stdout.buffer.write(envelope(run.event_id_prefix) % (seq, line) + b"\n")
            sys.stdout.flush()


if __name__ == "__main__":
    asyncio.run(main(**json.load(sys.stdin)))
