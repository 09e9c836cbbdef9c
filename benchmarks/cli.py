"""Whole commands, from the start of the process to its exit."""

import asyncio
import os
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.workload import RESULT, median, report, scratch, write_deltas
from runjournal import Host
from runjournal.agents import Command

RUNJOURNAL = Path(sys.executable).with_name("runjournal")


async def _seconds(*args: str, repeats: int = 9) -> float:
    # An installed package has its bytecode.
    env = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}

    async def once() -> float:
        began = time.perf_counter()
        subprocess.run(
            [RUNJOURNAL, *args], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=env, check=True
        )
        return time.perf_counter() - began

    return await median(once, repeats)


async def commands() -> None:
    with scratch() as folder:
        report("runjournal ls, no runs", f"{await _seconds('ls'):.3f} s")
        began = time.perf_counter()
        async with Host(agent=Command(["echo", "hi"]), max_running=8) as host:
            await asyncio.gather(*[(await host.start()).ended() for _ in range(1000)])
        report(
            "1,000 short runs, 8 at a time, from Python",
            f"{1000 / (time.perf_counter() - began):,.0f} runs/s",
        )
        report("runjournal ls, 1,000 runs", f"{await _seconds('ls'):.3f} s")
        report("runjournal exec -- true", f"{await _seconds('exec', '--', 'true'):.3f} s")
        write_deltas(folder / "output", 200_000)
        (folder / "result").write_bytes(RESULT)
        for flags in (["--json"], []):
            took = await _seconds(
                "exec", *flags, "--format", "claude", "--", "cat", "output", "result", repeats=3
            )
            report(
                " ".join(["runjournal exec", *flags]) + ", 200,000 lines", f"{200_000 / took:,.0f} events/s"
            )
