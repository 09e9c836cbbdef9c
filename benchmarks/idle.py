"""What a host costs on PostgreSQL while its runs are quiet."""

import asyncio
from contextlib import aclosing

import psutil

from benchmarks.figures import report
from benchmarks.measuring import eight_at_a_time, scale, sized
from benchmarks.scratch import on_postgres, scratch
from runjournal import Host
from runjournal.agents import Command
from runjournal.stores import store_from_url

_COUNTED_S = max(1, 5 * scale())


def _cpu_s(processes: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)


async def postgres() -> None:
    queries, runs = 0, []

    async def counting(*args: object) -> object:
        nonlocal queries
        queries += 1
        return await fetch(*args)

    async def start() -> None:
        runs.append(run := await host.start())
        await run.started()

    async def queries_with(total: int) -> int:
        await eight_at_a_time(start() for _ in range(sized(total) - len(runs)))
        await asyncio.sleep(2)
        sides = {"host": [psutil.Process()], "database": psutil.Process(database.process.pid).children()}
        name, earlier = f"an idle host, runs: {total}", queries
        before = {side: _cpu_s(processes) for side, processes in sides.items()}
        await asyncio.sleep(_COUNTED_S)
        for side, processes in sides.items():
            report(
                f"{name}, the {side}", 100 * (_cpu_s(processes) - before[side]) / _COUNTED_S, "% of a core"
            )
        report(name, (queries - earlier) / _COUNTED_S, "queries/s")
        return queries - earlier

    with on_postgres() as database, scratch():
        store = store_from_url()
        fetch, store._db.fetch = store._db.fetch, counting
        await store.open()
        async with aclosing(store), Host(store=store, agent=Command(["sleep", "300"]), diff=False) as host:
            try:
                one = await queries_with(1)
                report(
                    "an idle host, queries with 500 runs against 1", await queries_with(500) / one, "times"
                )
            finally:
                await eight_at_a_time(run.cancel() for run in runs)
