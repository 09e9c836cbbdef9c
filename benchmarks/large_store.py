"""A store of 100,000 runs: one real run, and copies of its rows without their events."""

import os
import sqlite3
from contextlib import aclosing, closing
from functools import partial

from benchmarks.cli import command
from benchmarks.figures import report, report_time
from benchmarks.http_client import serving
from benchmarks.measuring import sized, timed
from benchmarks.scratch import on_postgres, scratch
from benchmarks.workload import FEW, deltas, output, write_output
from runjournal import Host
from runjournal.agents import Command
from runjournal.home import home_path
from runjournal.stores import store_from_url

RUNS = 100_000
_NAME = f"{RUNS:,} runs"
_COPIES = """
WITH RECURSIVE numbers (i) AS (SELECT 2 UNION ALL SELECT i + 1 FROM numbers WHERE i < {count})
INSERT INTO runs (key, owner, id, thread_id, turn, status, created_at, ended_at, host, epoch, deaths, version,
    events, inbox, watched_at, outcome, checkpoint)
SELECT 'k' || i, '', 'r' || i, 't' || i, 1, status, created_at, ended_at, '', 1, 0, 0, 1, 1, 0,
    outcome, checkpoint
FROM runs, numbers;
INSERT INTO specs SELECT n, workdir, agent, spec FROM runs, specs WHERE n > 1;
"""
_A_TENTH_LIVE_ON_20_HOSTS = """
INSERT INTO hosts SELECT 'h' || i, 1e12, false FROM generate_series(0, 19) AS i;
UPDATE runs SET status = 'running', ended_at = NULL, outcome = NULL, due_at = 0, host = 'h' || n / 10 % 20
WHERE n % 10 = 0;
"""


async def _first_run() -> None:
    async with Host(agent=Command(["seq", "100"])) as host:
        await (await host.start(run_id="r1")).wait()


async def fill_sqlite(count: int) -> None:
    await _first_run()
    with closing(sqlite3.connect(home_path() / "runs.db")) as database:
        database.executescript(_COPIES.format(count=count))


async def _use() -> None:
    for words in (["ls"], ["show", "r1"]):
        report_time(f"runjournal {words[0]}, {_NAME}", await timed(partial(command, *words)))
    write_output(deltas(FEW))
    with serving("cat", output()) as server:
        for path in ("/runs", "/runs?status=failed", "/runs?agent=none", "/runs/r1", "/metrics"):
            report_time(f"GET {path}, {_NAME}", await timed(partial(server.call, path), 9))
        report_time(f"one more run over SSE, {_NAME}", await timed(partial(server.turn, "/chat"), 9))
    async with aclosing(store_from_url()) as store:
        await store.open()
        for name, ask in {
            "looking for orphans": store.orphans,
            "looking for clean-ups": store.cleanups,
            "the heads of 500 runs": partial(store.heads, [f"k{n}" for n in range(10, 5010, 10)]),
        }.items():
            report_time(f"{name}, {_NAME}", await timed(ask, 21))


async def sqlite() -> None:
    with scratch():
        await fill_sqlite(count := sized(RUNS))
        report("a run without its events", (home_path() / "runs.db").stat().st_size / count / 1000, "kB")
        await _use()


async def postgres() -> None:
    with on_postgres() as database, scratch():
        await _first_run()
        sql, count = partial(database.sql, os.environ["RUNJOURNAL_STORE"]), sized(RUNS)
        sql(f"SET search_path = runjournal; {_COPIES.format(count=count)} {_A_TENTH_LIVE_ON_20_HOSTS}")
        sql("VACUUM ANALYZE")
        size = int(sql("SELECT pg_database_size(current_database())"))
        report("a run without its events", size / count / 1000, "kB")
        await _use()
