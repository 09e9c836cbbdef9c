"""The same measures on a synced PostgreSQL on loopback, directly and through PgBouncer."""

import asyncio
import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import psutil

from benchmarks import approvals, host, server, workload
from benchmarks.workload import median, report, scratch
from runjournal import Host
from runjournal.agents import Command
from runjournal.stores import store_from_url
from tests.support.postgres import Postgres


@contextmanager
def _database(*, pooled: bool = False) -> Iterator[Postgres]:
    with Postgres(synced=True) as postgres:
        workload.new_store = partial(postgres.new_database, pooled=pooled)
        workload.PREFIX = "PgBouncer: " if pooled else "PostgreSQL: "
        yield postgres


async def latency() -> None:
    for pooled in (False, True):
        with _database(pooled=pooled):
            await server.paced("write to a client of a second server", 1, 1, 50, 400, second=True)
            await approvals.measure("through another process", elsewhere=True)
            await server.paced("200 runs at 20 lines/s", 200, 1, 20, 100)


async def takeover() -> None:
    for pooled, fate in ((False, signal.SIGKILL), (False, signal.SIGSTOP), (True, signal.SIGKILL)):
        with _database(pooled=pooled):
            times = [await host.one_takeover(100_000, fate) for _ in range(5)]
            report(f"takeover after {fate.name}", f"{sorted(times)[2]:.3f} s, at most {max(times):.3f} s")


async def throughput() -> None:
    for pooled in (False, True):
        with _database(pooled=pooled):
            await host.events()
            await host.events_long()


def _cpu_s(*roots: psutil.Process) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in roots)


async def idle() -> None:
    with _database() as postgres, scratch():
        store, count = store_from_url(), 0
        fetch, database = store._db.fetch, psutil.Process(postgres.process.pid)

        async def counting(*args: object) -> object:
            nonlocal count
            count += 1
            return await fetch(*args)

        store._db.fetch = counting
        await store.open()
        async with Host(store=store, agent=Command(["sleep", "600"]), diff=False) as runs:
            for total in (1, 500):
                while (await runs.stats()).driving < total:
                    await (await runs.start()).started()
                await asyncio.sleep(3)
                both = [psutil.Process()], database.children()
                count, before = 0, [_cpu_s(*each) for each in both]
                await asyncio.sleep(10)
                ours, theirs = (10 * (_cpu_s(*each) - was) for each, was in zip(both, before, strict=True))
                figure = (
                    f"{count / 10:.0f} queries/s; {ours:.1f}% of a core, and {theirs:.1f}% in the database"
                )
                report(f"an idle host with {total} runs", figure)
            for run in await runs.runs(limit=500):
                await run.cancel()
        await store.aclose()


async def fleet() -> None:
    """What a store of 100,000 runs costs, with a tenth of them live on 20 hosts."""
    with _database() as postgres, scratch():
        url = os.environ["RUNJOURNAL_STORE"]
        async with Host(agent=Command(["seq", "100"])) as runs:
            await (await runs.start()).wait()
        postgres.sql(url, _COPIES)
        size = int(postgres.sql(url, "SELECT pg_database_size(current_database())")) / 100_000
        report("a store of 100,000 runs", f"{size / 1000:.1f} kB a run, without its events")
        await (store := store_from_url()).open()
        keys = [f"k{n}" for n in range(10, 5010, 10)]
        for name, ask in {
            "looking for orphans": store.orphans,
            "looking for clean-ups": store.cleanups,
            "the heads of 500 runs": partial(store.heads, keys),
            "a page of 100 runs": partial(store.runs, ""),
            "the counts for /metrics": store.counts,
        }.items():

            async def once(ask: partial = ask) -> float:
                began = time.perf_counter()
                await ask()
                return time.perf_counter() - began

            report(f"  {name}", f"{await median(once, 21) * 1000:.1f} ms")
        await store.aclose()


_COPIES = """SET search_path = runjournal;
INSERT INTO hosts SELECT 'h' || i, 1e12, false FROM generate_series(0, 19) AS i;
INSERT INTO runs (key, owner, id, thread_id, turn, status, created_at, ended_at, host, epoch, deaths, version,
    events, inbox, watched_at, due_at, outcome, checkpoint)
SELECT 'k' || i, '', 'r' || i, 't' || i, 1, CASE WHEN live THEN 'running' ELSE status END, created_at,
    CASE WHEN NOT live THEN ended_at END, CASE WHEN live THEN 'h' || i / 10 % 20 ELSE '' END,
    1, 0, 0, 1, 1, 0, CASE WHEN live THEN 0 END, CASE WHEN NOT live THEN outcome END, checkpoint
FROM runs, generate_series(2, 100000) AS i, LATERAL (SELECT i % 10 = 0 AS live) AS state;
INSERT INTO specs SELECT n, workdir, agent, spec FROM runs, specs WHERE n > 1;
ANALYZE"""
