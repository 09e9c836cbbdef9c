"""From the death of a real host until a viewer on a waiting host has a line that was written after it."""

import asyncio
import os
import signal
import sys
import time
from contextlib import aclosing
from functools import partial

from benchmarks.figures import report_time
from benchmarks.measuring import median, sized
from benchmarks.scratch import on_postgres, scratch
from benchmarks.workload import RESULT, delta_line, deltas, write_output
from runjournal import Host


async def _once(count: int, fate: signal.Signals) -> float:
    with scratch() as folder:
        write_output(deltas(count), last=b"")
        (folder / "last").write_bytes(delta_line("last") + RESULT)
        os.mkfifo("gate")
        first = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "runjournal", "exec", "--id", "r", "--json", "--format", "claude"),
            *("--", "cat", "output", "gate", "last"),
            stdout=asyncio.subprocess.PIPE,
        )
        assert first.stdout
        await first.stdout.readline()
        drain = asyncio.create_task(_discard(first.stdout))
        async with Host() as host, aclosing((await host.get("r")).events()) as stream:
            for _ in range(count + 2):
                await anext(stream)
            # The waiting host looks for orphans on a beat. This keeps the kill from falling in step with it.
            await asyncio.sleep(0.1 + os.urandom(1)[0] / 2550)
            began = time.perf_counter()
            first.send_signal(fate)
            (folder / "gate").write_bytes(b"")
            assert (await anext(stream)).delta == "last"
            took = time.perf_counter() - began
            assert (await (await host.get("r")).ended()).epoch == 2
        if first.returncode is None:
            os.kill(first.pid, signal.SIGKILL)
        await asyncio.gather(drain, first.wait())
        return took


async def _discard(stream: asyncio.StreamReader) -> None:
    while await stream.read(1 << 20):
        pass


async def _measure(count: int, fate: signal.Signals = signal.SIGKILL) -> None:
    took = await median(partial(_once, sized(count), fate), 5)
    report_time(f"takeover after {fate.name}, {count:,} events stored", took)


async def sqlite() -> None:
    for count in (1_000, 100_000, 1_000_000):
        await _measure(count)


async def postgres() -> None:
    with on_postgres():
        await _measure(100_000)
        await _measure(100_000, signal.SIGSTOP)
    with on_postgres(pooled=True):
        await _measure(100_000)
