"""Time and peak memory at a usual size and at ten times that, each in a new process."""

from collections.abc import Awaitable, Callable, Iterable
from functools import partial

from benchmarks import library
from benchmarks.cli import command
from benchmarks.figures import report_growth, report_memory, report_rate, report_time
from benchmarks.http_client import serving
from benchmarks.interfaces import INTERFACES
from benchmarks.large_store import RUNS, fill_sqlite
from benchmarks.measuring import Cost, apart, sized, timed
from benchmarks.scratch import scratch
from benchmarks.workload import LINES, deltas, output, tool_calls, write_output
from runjournal import Host

Costs = dict[str, Cost]


async def _compare(
    measure: Callable[[int], Awaitable[Costs]], size: int, things: str, *, as_rates: bool = False
) -> None:
    """Reports the costs at ten times the size, and their ratios to the usual ones."""
    count = sized(size)
    with scratch():
        usual = await measure(count)
    with scratch():
        tenfold = await measure(10 * count)
    for what, cost in tenfold.items():
        name = f"{what}, {10 * size:,} {things}"
        if as_rates:
            report_rate(name, 10 * count, cost)
        else:
            report_time(name, cost.seconds)
            report_memory(name, cost.peak_mb)
        report_growth(name, usual[what], cost)


async def _store_run(lines: Iterable[bytes]) -> None:
    write_output(lines)
    async with Host(agent=library.cat()) as host:
        assert (await (await host.start(run_id="r")).ended()).status == "completed"


async def _events(count: int) -> Costs:
    write_output(deltas(count))
    costs = {name: await INTERFACES[name](count) for name in ("Python", "SSE")}
    return costs | {"replay": await apart(library.replay, count)}


async def _long_message(count: int) -> Costs:
    await _store_run(deltas(count))
    costs = {f"{method}()": await apart(library.call, method) for method in ("wait", "transcript")}
    return costs | {"runjournal show": Cost(await timed(partial(command, "show", "r")))}


async def _transcript(count: int) -> Costs:
    await _store_run(tool_calls(count, 1000))
    return {"transcript()": await apart(library.call, "transcript")}


async def _thread(turns: int) -> Costs:
    write_output(deltas(500))
    with serving("cat", output()) as server:
        for _ in range(turns):
            await server.turn("/chat", threadId="t")
    with serving("cat", output()) as server:
        actions = {
            "the last 50 messages": partial(server.call, "/chat?threadId=t&limit=50"),
            "history": partial(server.call, "/chat?threadId=t"),
            "one more turn": partial(server.turn, "/chat", threadId="t"),
        }
        return {what: Cost(await timed(action), server.peak_mb()) for what, action in actions.items()}


async def _listing(count: int) -> Costs:
    await fill_sqlite(count)
    return {
        "every page of host.runs()": await apart(library.listing, count),
        "runjournal ls --json": Cost(await timed(partial(command, "ls", "--json"))),
    }


events = partial(_compare, _events, LINES, "lines", as_rates=True)
# Ten times this is just under the limit of a message.
long_message = partial(_compare, _long_message, 50_000, "deltas of one message")
transcript = partial(_compare, _transcript, 2_000, "tool calls")
thread = partial(_compare, _thread, 50, "turns of 500 deltas")
listing = partial(_compare, _listing, RUNS // 10, "runs")
