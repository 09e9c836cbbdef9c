"""Three real servers on a real PostgreSQL, one of them through PgBouncer, under random faults.

`make chaos` runs it. Each run is a two-way agent that streams, asks for an approval and streams on. Its
viewer reconnects to any server, answers, and must end with exactly the stored events.
"""

import argparse
import asyncio
import itertools
import json
import os
import random
import signal
import subprocess
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx

from tests.support.agui import assert_valid
from tests.support.cli import RUNJOURNAL
from tests.support.postgres import Postgres, free_port
from tests.support.processes import end_processes_of, eventually, journal_files, processes_of
from tests.support.puppets import install_puppet, stdin_read, tools_run
from tests.support.server import AUTH, TOKEN, sse_events


class Replica:
    """A server, and the supervisor that starts it again."""

    def __init__(self, store):
        self._port = free_port()
        self.url = f"http://127.0.0.1:{self._port}"
        self._env = {**os.environ, "RUNJOURNAL_STORE": store, "RUNJOURNAL_TOKEN": TOKEN}
        self.process, self.ready, self.frozen = None, False, False

    async def supervise(self):
        command = [*RUNJOURNAL, "serve", "--port", str(self._port), "--agent", "grok"]
        while True:
            with (Path.home() / "servers.log").open("ab") as log:
                self.process = subprocess.Popen(command, env=self._env, stdout=subprocess.PIPE, stderr=log)
            with self.process:
                try:
                    self.ready = bool(await asyncio.to_thread(self.process.stdout.readline))
                    await asyncio.to_thread(self.process.wait)
                finally:
                    self.ready = False
                    self.process.kill()

    async def freeze(self, seconds):
        process, self.frozen = self.process, True
        process.send_signal(signal.SIGSTOP)
        await asyncio.sleep(seconds)
        process.send_signal(signal.SIGCONT)
        self.frozen = False


class Soak:
    def __init__(self, postgres, http, seed):
        self.postgres, self.http, self.random = postgres, http, random.Random(seed)
        self.store = postgres.new_database()
        self.replicas = [Replica(url) for url in (self.store, self.store, postgres.pooled(self.store))]
        self.counts, self.calm = Counter(), asyncio.Event()
        self.prompts, self.seen = {}, {}
        self._numbers = itertools.count()

    async def inflict(self, faults, restart_every):
        async with asyncio.TaskGroup() as thaws:
            for fault in range(1, faults + 1):
                await asyncio.sleep(self.random.uniform(0.2, 1.5))
                up = await eventually(lambda: [r for r in self.replicas if r.ready and not r.frozen])
                victim, kind = self.random.choice(up), self.random.choice(["SIGKILL", "SIGSTOP"])
                self.counts[kind] += 1
                if kind == "SIGKILL":
                    victim.process.kill()
                else:
                    # Some end within the lease, and some after it.
                    thaws.create_task(victim.freeze(self.random.choice([0.3, 1, 2, 7])))
                if fault % restart_every == 0:
                    self.counts["restarts of PostgreSQL"] += 1
                    await asyncio.to_thread(self.postgres.restart, crash=self.random.random() < 0.5)
        self.calm.set()

    async def use(self):
        while not self.calm.is_set():
            run = f"r{next(self._numbers)}"
            words = [f"say {run}.{n} 한\npause 0.1" for n in range(self.random.randint(20, 80))]
            words.insert(self.random.randrange(len(words)), f"ask {run}")
            self.prompts[run], self.seen[run] = "\n".join(words), []
            await self._post("/runs", {"id": run, "prompt": self.prompts[run]}, 200)
            await self._watch(run, self.seen[run])

    async def _post(self, path, body, *final):
        while True:
            with suppress(httpx.TransportError):
                response = await self.http.post(self.random.choice(self.replicas).url + path, json=body)
                if response.status_code in final:
                    return
                assert response.status_code == 503, response.text
            await asyncio.sleep(0.2)

    async def _watch(self, run, seen):
        while not seen or seen[-1]["chunk"]["type"] not in ("RUN_FINISHED", "RUN_ERROR"):
            url = f"{self.random.choice(self.replicas).url}/runs/{run}/events"
            headers, text = {"last-event-id": seen[-1]["id"]} if seen else {}, ""
            with suppress(httpx.TransportError):
                async with self.http.stream("GET", url, headers=headers) as response:
                    assert response.status_code in (200, 503)
                    self.counts["connections of viewers"] += 1
                    async for piece in response.aiter_text() if response.is_success else _nothing():
                        whole, _, text = (text + piece).rpartition("\n\n")
                        for event in sse_events(whole.split("\n")):
                            seen.append(event)
                            if event["chunk"].get("name") == "approval.requested":
                                await self._post(f"/runs/{run}/approvals/1", {"approved": True}, 200, 409)
                        if self.random.random() < 0.02:
                            break
            await asyncio.sleep(0.1)

    async def check(self, home):
        url = (await eventually(lambda: [replica for replica in self.replicas if replica.ready]))[0].url
        for run, seen in self.seen.items():
            stored = (await self.http.get(f"{url}/runs/{run}/events", timeout=60)).text
            assert seen == list(sse_events(stored.split("\n"))), run
            events = [line["chunk"] for line in seen]
            assert_valid(events)
            said = [step[4:] for step in self.prompts[run].split("\n") if step.startswith("say")]
            assert [e["delta"] for e in events if e["type"] == "TEXT_MESSAGE_CONTENT"] == said, run
            assert events[-1].get("outcome") == {"type": "success"}, events[-1]
            self.counts.update(runs=1, events=len(events))
        read = stdin_read()
        prompts = [m["params"]["prompt"][0]["text"] for m in read if m.get("method") == "session/prompt"]
        assert (sorted(prompts), sorted(tools_run())) == (sorted(self.prompts.values()), sorted(self.prompts))
        assert len(read) == 4 * len(self.prompts)

        owed = "SELECT count(*) FROM runjournal.runs WHERE due_at IS NOT NULL"
        await eventually(lambda: self.postgres.sql(self.store, owed) == "0" and not journal_files(home))
        self.counts["takeovers"] = int(
            self.postgres.sql(self.store, "SELECT sum(epoch - 1) FROM runjournal.runs")
        )
        logged = [json.loads(line) for line in (Path.home() / "servers.log").open() if line.startswith("{")]
        errors = {line["message"]: line for line in logged if line["level"] == "error" or "traceback" in line}
        assert not errors, errors


async def _nothing():
    for piece in ():
        yield piece


async def soak(home, *, faults, at_once, restart_every, seed):
    install_puppet()
    # The supervisors, the waits and the restarts each hold a thread.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(16))
    with Postgres(synced=True) as postgres:
        async with httpx.AsyncClient(headers=AUTH, timeout=3, limits=httpx.Limits()) as http:
            world = Soak(postgres, http, seed)
            supervisors = [asyncio.create_task(replica.supervise()) for replica in world.replicas]
            try:
                async with asyncio.TaskGroup() as tasks:
                    tasks.create_task(world.inflict(faults, restart_every))
                    for _ in range(at_once):
                        tasks.create_task(world.use())
                await world.check(home)
            finally:
                for supervisor in supervisors:
                    supervisor.cancel()
                await asyncio.wait(supervisors)
    assert processes_of(home) == []
    return world.counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    given, began = parser.parse_args(), time.monotonic()
    print(f"seed {given.seed}", flush=True)
    with tempfile.TemporaryDirectory(prefix="runjournal-chaos-") as folder:
        home = Path(folder, "state")
        os.environ.clear()
        os.environ.update(PATH="/usr/bin:/bin", LANG="C.UTF-8", HOME=folder, RUNJOURNAL_HOME=str(home))
        try:
            counts = asyncio.run(
                soak(home, faults=given.faults, at_once=50, restart_every=20, seed=given.seed)
            )
        finally:
            end_processes_of(home)
    print(*(f"{count:,} {name}" for name, count in sorted(counts.items())), sep=", ")
    print(f"in {time.monotonic() - began:.0f} s: no event lost or repeated, and no process or file left")


if __name__ == "__main__":
    main()
