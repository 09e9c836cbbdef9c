"""A real host that freezes itself with SIGSTOP at a named step. The test then kills or wakes it.

Usage: frozen_host.py STEP SCRIPT, or STEP PROMPT two-way, where it approves all that `grok` asks.
$SANDBOX is read as --sandbox, and gets a copy of the current folder.
It prints its run's events as `attach --json` does.
"""

import asyncio
import json
import os
import signal
import sys

from runjournal import Host
from runjournal.agents import Command, GrokBuild
from runjournal.cli.sandboxes import parse_sandbox
from runjournal.host import inbox
from runjournal.journal import wrapper
from runjournal.sandboxes.hosted import Hosted
from runjournal.stores import SQLiteStore, sqlite_db

STEP, SCRIPT, *TWO_WAY = sys.argv[1:]


def reach(step):
    global STEP
    if step == STEP:
        STEP = None
        signal.raise_signal(signal.SIGSTOP)


def around(owner, name, step=None):
    original = getattr(owner, name)

    async def watched(*args, **options):
        label = step(*args) if step else name
        reach(f"before {label}")
        result = await original(*args, **options)
        reach(f"after {label}")
        return result

    setattr(owner, name, watched)


def kind_of_commit(_, commit):
    return "last commit" if commit.outcome else "events" if commit.batch else "other commit"


def write(self, work, original=sqlite_db.Database.write):
    def watched(db):
        count = "SELECT count(*) FROM batches WHERE NOT by_host"
        result = work(db)
        if STEP in ("inside the lock", "ctrl-z") and db.execute(count).fetchone()[0]:
            reach("inside the lock")
            if STEP == "ctrl-z":
                signal.raise_signal(signal.SIGTSTP)
        return result

    return original(self, watched)


async def main():
    agent = GrokBuild() if TWO_WAY else Command(["sh", "-c", SCRIPT], format="claude")
    sandbox = parse_sandbox(os.environ.get("SANDBOX"), [])
    async with Host(
        agent=agent, sandbox=sandbox, workspace=".", lease=0.5, on_approval=lambda *_: True
    ) as host:
        run = await host.start(SCRIPT if TWO_WAY else "", run_id="r", thread_id="t")
        async for event in run.events():
            print(json.dumps({"id": event.id, "chunk": event.to_dict()}), flush=True)


for function in ("stage", "launch", "remove"):
    around(wrapper, function)
around(Hosted, "acquire")
around(inbox, "deliver", lambda shell, paths, number, data: f"line {number}")
around(SQLiteStore, "commit", kind_of_commit)
sqlite_db.Database.write = write
asyncio.run(main())
