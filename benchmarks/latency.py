"""From a write to the journal until an SSE client of `runjournal serve` has the event."""

import asyncio
import os
import time
from contextlib import ExitStack

from benchmarks.figures import report_delays, report_memory, report_time
from benchmarks.http_client import TURN, serving
from benchmarks.measuring import eight_at_a_time, median, sized
from benchmarks.pacing import Arrivals, delays, write_paced
from benchmarks.scratch import on_postgres, scratch
from benchmarks.workload import delta_line, output, write_output
from runjournal import Host


async def _paced(
    name: str, *, runs: int = 1, viewers: int = 1, per_s: float = 50, lines: int = 250, second: bool = False
) -> None:
    """This process appends to the journals itself, as the agents would, and holds all the connections."""
    runs, viewers, lines, journals = sized(runs), sized(viewers), sized(lines), []

    async def start(run_id: str) -> None:
        await server.call("/runs", {"prompt": "", "id": run_id})
        started.append(run_id)
        await (run := await host.get(run_id)).started()
        journals.append(os.open(run.journal().journal, os.O_WRONLY | os.O_APPEND))
        stack.callback(os.close, journals[-1])

    with scratch(), serving("sleep", 300) as server, ExitStack() as stack:
        viewed = stack.enter_context(serving("true")) if second else server
        started: list[str] = []
        try:
            async with Host(adopt=False) as host:
                await eight_at_a_time(start(f"r{n}") for n in range(runs))
            readers = [(run_id, Arrivals()) for run_id in started * viewers]
            watching = asyncio.gather(
                *(viewed.call(f"/runs/{run_id}/events", None, got.add) for run_id, got in readers)
            )
            await asyncio.sleep(len(readers) / 250)
            await write_paced(journals, per_s, lines)
            peak = server.peak_mb()
        finally:
            await eight_at_a_time(server.call(f"/runs/{run_id}/cancel", {}) for run_id in started)
        await watching
    report_delays(name, delays((got for _, got in readers), runs * lines * viewers))
    report_memory(name, peak)


async def _second_server() -> None:
    await _paced("write to a client of a second server", second=True)


async def _runs(count: int) -> None:
    await _paced(f"{count} runs at 20 lines/s", runs=count, per_s=20, lines=120)


async def one_run() -> None:
    await _paced("write to client, 50 lines/s")
    await _paced("write to client, lone lines", per_s=1.5, lines=15)
    await _second_server()


async def viewers() -> None:
    await _paced("200 viewers of one run", viewers=200)


async def many_runs() -> None:
    await _runs(200)
    await _runs(500)


async def postgres() -> None:
    with on_postgres():
        await _second_server()
        await _runs(200)
    with on_postgres(pooled=True):
        await _second_server()


async def first_event() -> None:
    with scratch(), serving("cat", output()) as server:
        write_output([delta_line("hello")])

        async def once() -> float:
            await asyncio.sleep(0.05)
            began, got = time.monotonic_ns(), Arrivals()
            await server.call("/chat", TURN, got.add)
            return next(now - began for now, data in got if b"hello" in data) / 1e9

        report_time("POST to the agent's first event", await median(once, 41))
