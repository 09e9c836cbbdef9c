"""From the journal to a client of `runjournal serve` in another process, on the default synced store."""

import asyncio
import json
import os
import re
import statistics
import time
from contextlib import ExitStack
from functools import partial

from websockets.asyncio.client import connect

from benchmarks.http_client import TOKEN, Server, serving
from benchmarks.workload import RESULT, delta_line, median, report, scratch, write_deltas
from runjournal import Host

TURN = {"messages": [{"role": "user", "content": "go"}]}
_NUMBER = re.compile(rb'"delta":"\D*(\d+)')


async def _over_socket(server: Server, pieces: list[bytes]) -> None:
    async with connect(f"ws://127.0.0.1:{server.port}/chat/ws", subprotocols=[f"bearer.{TOKEN}"]) as socket:
        await socket.send(json.dumps(TURN))
        while not pieces or b"RUN_FINISHED" not in pieces[-1]:
            pieces.append(await socket.recv(decode=False))


async def _deliver(server: Server, path: str, count: int) -> float:
    pieces: list[bytes] = []
    began = time.perf_counter()
    await (_over_socket(server, pieces) if path == "/chat/ws" else server.call(path, TURN, pieces.append))
    took = time.perf_counter() - began
    assert list(map(int, _NUMBER.findall(b"".join(pieces)))) == list(range(count))
    return took


async def throughput() -> None:
    for path, count in (
        ("/chat", 200_000),
        ("/chat", 2_000_000),
        ("/chat/ndjson", 200_000),
        ("/chat/ws", 200_000),
    ):
        with scratch() as folder, serving("cat", folder / "output", folder / "result") as server:
            write_deltas(folder / "output", count)
            (folder / "result").write_bytes(RESULT)
            rate = count / await median(partial(_deliver, server, path, count))
            report(f"journal to a client of {path}, {count:,} lines", f"{rate:,.0f} events/s{server.peak()}")


async def paced(
    name: str, runs: int, viewers: int, per_s: float, lines: int, *, second: bool = False
) -> None:
    """This process appends to the journals itself, each line holding the time of its write."""
    delays: list[int] = []
    before, after = delta_line("#").split(b"#")

    def on_body(data: bytes) -> None:
        now = time.perf_counter_ns()
        delays.extend(now - int(written) for written in _NUMBER.findall(data))

    with scratch(), serving("sleep", 600) as server, ExitStack() as stack:
        viewed = stack.enter_context(serving("true")) if second else server
        journals = []
        async with Host(adopt=False) as host:
            for n in range(runs):
                await server.call("/runs", {"prompt": "", "id": f"r{n}"})
                await (run := await host.get(f"r{n}")).started()
                journals.append(os.open(run.journal().journal, os.O_WRONLY | os.O_APPEND))
        paths = [f"/runs/r{n}/events" for n in range(runs)] * viewers
        watching = asyncio.gather(*(viewed.call(path, None, on_body) for path in paths))
        try:
            await asyncio.sleep(1)
            began = time.perf_counter()
            for n in range(runs * lines):
                if (wait_s := began + n / (runs * per_s) - time.perf_counter()) > 0:
                    await asyncio.sleep(wait_s)
                os.write(journals[n % runs], b"%s%d%s" % (before, time.perf_counter_ns(), after))
            await asyncio.sleep(0.5)
            peak = server.peak()
        finally:
            for n in range(runs):
                await server.call(f"/runs/r{n}/cancel", {})
        await watching
    assert len(delays) == runs * lines * viewers
    cuts = statistics.quantiles(delays, n=100)
    report(name, f"p50 {cuts[49] / 1e6:.1f} ms, p99 {cuts[98] / 1e6:.1f} ms{peak}")


async def latency() -> None:
    await paced("write to client, 50 lines/s", 1, 1, 50, 400)
    await paced("write to client, lone lines 0.7 s apart", 1, 1, 1 / 0.7, 20)
    await paced("write to a client of a second server, 50 lines/s", 1, 1, 50, 400, second=True)


viewers = partial(paced, "200 viewers of one run, 50 lines/s", 1, 200, 50, 400)
many_runs = partial(paced, "200 runs at 20 lines/s", 200, 1, 20, 200)


async def first_event() -> None:
    with scratch() as folder, serving("cat", folder / "output") as server:
        (folder / "output").write_bytes(delta_line("hello") + RESULT)

        async def once() -> float:
            times: list[float] = []
            await asyncio.sleep(0.05)
            began = time.perf_counter()
            await server.call(
                "/chat", TURN, lambda data: b"hello" in data and times.append(time.perf_counter())
            )
            return times[0] - began

        report("POST to the agent's first event", f"{await median(once, 41) * 1000:.1f} ms")


async def history() -> None:
    with scratch() as folder, serving("cat", folder / "output", folder / "result") as server:
        write_deltas(folder / "output", 500)
        (folder / "result").write_bytes(RESULT)
        for _ in range(500):
            await server.call("/chat", {**TURN, "threadId": "t"})

        async def once(query: str) -> float:
            began = time.perf_counter()
            await server.call(f"/chat?threadId=t{query}")
            return time.perf_counter() - began

        for what, query in (("all", ""), ("the last 50 messages", "&limit=50")):
            report(
                f"a thread of 500 turns of 500 deltas, {what}",
                f"{await median(partial(once, query)) * 1000:.0f} ms",
            )
