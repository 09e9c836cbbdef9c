"""Short runs, and what is done to a run: verify, prune and cancel."""

from collections.abc import Awaitable, Callable
from functools import partial

from benchmarks.cli import command
from benchmarks.figures import report, report_time
from benchmarks.http_client import serving
from benchmarks.library import cat
from benchmarks.measuring import eight_at_a_time, median, seconds, sized, timed
from benchmarks.scratch import scratch
from benchmarks.workload import FEW, LINES, deltas, output, write_output
from runjournal import Host


async def _many(interface: str, one: Callable[[], Awaitable[object]], count: int) -> None:
    took = await seconds(eight_at_a_time(one() for _ in range(count)))
    report(f"{interface}, short runs, 8 at a time", count / took, "runs/s")


async def short_runs() -> None:
    async def from_python() -> None:
        assert (await (await host.start()).wait()).status == "completed"

    with scratch():
        write_output(deltas(FEW))
        async with Host(agent=cat()) as host:
            await _many("Python", from_python, count := sized(300))
        async with Host() as host:
            report("prune, short runs", count / await seconds(host.prune(0)), "runs/s")
        with serving("cat", output()) as server:
            await _many("SSE", partial(server.turn, "/chat"), count)
        await _many("CLI", partial(command, "exec", "--format=claude", "--", "cat", output()), sized(24))


async def verify_and_prune() -> None:
    for count in (FEW, LINES):
        with scratch():
            write_output(deltas(sized(count)))
            async with Host(agent=cat(), keep_journal=True) as host:
                await (run := await host.start()).ended()
                report_time(f"verify, {count:,} lines", await timed(run.verify))
                report_time(f"prune, {count:,} lines", await seconds(run.prune()))


async def cancel() -> None:
    """Of a run that a server drives, until the end is confirmed."""

    async def from_python(run_id: str) -> None:
        await (await host.get(run_id)).cancel()

    async def once(stop: Callable[[str], Awaitable[object]]) -> float:
        await server.call("/runs", {"prompt": ""})
        (run,) = await host.runs(limit=1)
        await run.started()
        took = await seconds(stop(run.id))
        assert (await run.refresh()).status == "cancelled"
        return took

    with scratch(), serving("sleep", 60) as server:
        async with Host(adopt=False) as host:
            for way, stop in {
                "over HTTP": lambda run_id: server.call(f"/runs/{run_id}/cancel", {}),
                "from Python in another process": from_python,
                "from the CLI": partial(command, "cancel"),
            }.items():
                report_time(f"cancel, {way}", await median(partial(once, stop), 5))
