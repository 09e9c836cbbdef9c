"""`python -m tests.released.keep` stores this version's runs, ended and in flight, for later ones to open.

Run it once for each release that changes what is stored. An archive is never made again.
"""

import asyncio
import json
import os
import tarfile
import tempfile
from contextlib import chdir
from importlib.metadata import version
from pathlib import Path
from unittest.mock import patch

import msgspec

from runjournal import Host
from runjournal.agents import Acp, Command
from runjournal.sandboxes import Local, Place
from runjournal.testing.sandboxes import ASKS, first_text
from tests.formats.conversing import replay
from tests.sandboxes.boxes import repository
from tests.support.hosting import sh
from tests.support.postgres import Postgres
from tests.support.processes import eventually

HERE = Path(__file__).parent
SECRET = "a-secret-that-spans-a-takeover"
CONVERSATIONS = ["claude_work", "codex_work", "grok_work", "gemini_work"]
_AG_UI = [
    {"type": "TEXT_MESSAGE_START", "messageId": "m", "role": "assistant"},
    *({"type": "TEXT_MESSAGE_CONTENT", "messageId": "m", "delta": text} for text in ("one ", SECRET[:9])),
    {"type": "TEXT_MESSAGE_CONTENT", "messageId": "m", "delta": f"{SECRET[9:]} two"},
    {"type": "TEXT_MESSAGE_END", "messageId": "m"},
    {"type": "RUN_FINISHED", "threadId": "t", "runId": "r"},
]


class Portable(Local):
    """Its paths are relative, so that its runs can be opened in any folder."""

    async def place(self, workspace, previous):
        return Place("portable", "work", "journals")

    def reaches(self, place):
        return place.kind == "portable"


def open_host(store, **settings):
    return Host(store=store, sandbox=Portable(), **settings)


async def everything(host):
    """All that a user can get out of the store, once every run has ended."""
    found = {}
    for run in await host.runs(all_owners=True):
        result = msgspec.to_builtins(await run.wait())
        kept = (
            "thread_id",
            "owner",
            "status",
            "title",
            "exit_code",
            "error",
            "usage",
            "text",
            "diff",
            "pruned",
        )
        found[run.id] = {name: result[name] for name in kept} | {
            "transcript": msgspec.to_builtins(await run.transcript()),
            "events": None if result["pruned"] else [[e.id, e.to_dict()] async for e in run.events()],
        }
    return json.loads(json.dumps(found))


def _outputs():
    recorded = {
        name: (HERE.parent / f"formats/{name}_recordings/multi_step.ndjson").read_bytes()
        for name in ("claude", "codex", "grok")
    }
    ag_ui = "".join(f"{json.dumps(line)}\n" for line in _AG_UI).encode()
    return {**recorded, "ag-ui": ag_ui, "text": "one\r\n두 번째\nthree\nno end".encode()}


async def _fill(store):
    Path("work").mkdir()
    async with open_host(store) as host:
        # Git needs absolute paths, and a stored run has no more use for its own.
        with tempfile.TemporaryDirectory(dir="/tmp", prefix="example-") as folder:
            sandbox = Local(repository(f"{folder}/work"), home=f"{folder}/state")
            run = await host.start(run_id="patched", agent=sh("echo two >>a.txt"), sandbox=sandbox)
            while not (await run.refresh()).ended_at or run.info.cleanup_owed:
                await asyncio.sleep(0.02)
        await (await host.start("é\n", run_id="first", thread_id="t", agent=sh("cat"))).ended()
        await (await host.start(run_id="second", thread_id="t", agent=sh("echo no >&2; exit 3"))).ended()
        await (await host.start(run_id="owned", owner="tenant", agent=sh("echo hi"))).ended()
        await first_text(run := await host.start(run_id="cancelled", agent=sh("echo up; sleep 600")))
        await run.cancel()
        await (run := await host.start(run_id="pruned", agent=sh("echo old"))).ended()
        await run.prune()
        talker = Acp(["sh", "-c", ASKS], permissions="ask")
        run = await host.start("go", run_id="approved", agent=talker)
        await run.approve(*await run.waiting())
        await run.ended()
        flying = [await host.start("go", run_id="waiting", agent=talker)]
        await flying[0].waiting()
        for format, output in _outputs().items():
            lines = output.splitlines(keepends=True)
            # The host goes away in the middle of a line.
            cut = sum(map(len, lines[: len(lines) // 2])) + 3
            script = f"dd bs=1 count={cut} 2>/dev/null; until [ -e ../go ]; do sleep 0.02; done; cat"
            agent = Command(["sh", "-c", script], format=format)
            flying.append(
                run := await host.start(output, run_id=format, agent=agent, secrets={"KEY": SECRET})
            )
            while (await run.refresh()).events < 3:
                await asyncio.sleep(0.02)
    Path("go").touch()
    waiting, *others = (Path(run.journal().journal) for run in flying)
    await eventually(lambda: all(b'"__exit"' in journal.read_bytes() for journal in others))
    os.killpg(int(os.readlink(waiting.with_suffix(".pid")).partition(":")[0]), 9)


async def keep(name, store, dump):
    """The store and journals as a host left them, and what the next host made of them."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ["RUNJOURNAL_HOME"] = f"{folder}/state"
        await _fill(store)
        with tarfile.open(HERE / f"{version('runjournal')}-{name}.tar.gz", "x:gz") as archive:
            for path in (dump(), "journals"):
                archive.add(path, filter=_anonymous)
            async with open_host(store) as host:
                Path("expected.json").write_text(json.dumps(await everything(host)))
            states = {each: [state.decode() for state in replay(each).states] for each in CONVERSATIONS}
            Path("conversations.json").write_text(json.dumps(states))
            for path in ("expected.json", "conversations.json"):
                archive.add(path, filter=_anonymous)


def _anonymous(member):
    return None if member.isfifo() else member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


if __name__ == "__main__":
    with patch("runjournal.host.host.new_host_id", lambda: f"{os.urandom(8).hex()}-machine-1"):
        asyncio.run(keep("sqlite", "runs.db", lambda: "runs.db"))
        with Postgres() as server:
            url = server.new_database()
            asyncio.run(keep("postgres", url, lambda: server.dump(url, "runs.sql")))
