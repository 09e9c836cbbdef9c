"""The peers, on the same lines and with the same client. `make bench` installs them.

What each does and does not do is at the top of sdk_reader.py and tanstack_server.js.
"""

import asyncio
import json
import os
import shlex
import statistics
import sys
from contextlib import AbstractContextManager
from pathlib import Path

from benchmarks import standin
from benchmarks.figures import report_delays, report_rate
from benchmarks.http_client import TURN, Server, listening
from benchmarks.interfaces import checked_turn
from benchmarks.measuring import REPEATS, Cost, sized
from benchmarks.pacing import Arrivals, delays, pipe_at, write_paced
from benchmarks.scratch import scratch
from benchmarks.workload import LINES, RESULT, deltas, output, write_output

_HERE = Path(__file__).absolute().parent
_PYTHON = _HERE / ".venv/bin/python"
_BATCHING = {"@tanstack/ai": [], "@tanstack/ai unbatched": [1]}
_PACED_LINES = 250


def _tanstack(name: str) -> AbstractContextManager[Server]:
    return listening("node", _HERE / "tanstack_server.js", output(), *_BATCHING[name])


async def _sdk(*args: object) -> asyncio.subprocess.Process:
    """It has begun to read when this returns."""
    cli = Path("claude").absolute()
    cli.write_text(f"#!/bin/sh\nexec {shlex.join([sys.executable, standin.__file__, str(output())])}\n")
    cli.chmod(0o755)
    env = {**os.environ, "PYTHONPATH": str(_HERE.parent), "CLAUDE_AGENT_SDK_SKIP_VERSION_CHECK": "1"}
    process = await asyncio.create_subprocess_exec(
        _PYTHON, "-m", "benchmarks.sdk_reader", cli, *map(str, args), stdout=asyncio.subprocess.PIPE, env=env
    )
    assert await process.stdout.readline(), "the SDK is not installed; run `make bench`"
    return process


async def _printed(process: asyncio.subprocess.Process) -> list[float]:
    return json.loads((await process.communicate())[0])


async def throughput() -> None:
    async def in_a_new_server() -> Cost:
        """A server keeps a finished log for five minutes, which would add up as memory."""
        with _tanstack(name) as server:
            return Cost(await checked_turn(server, "/chat", count), server.peak_mb())

    with scratch():
        write_output(deltas(count := sized(LINES)))
        report_rate(f"claude-agent-sdk, {LINES:,} lines", count, Cost(*await _printed(await _sdk(count))))
        for name in _BATCHING:
            # As many tries as runjournal gets, however long they take.
            costs = [await in_a_new_server() for _ in range(REPEATS)]
            cost = Cost(*map(statistics.median, zip(*costs, strict=True)))
            report_rate(f"{name}, {LINES:,} lines", count, cost)


async def latency() -> None:
    lines = sized(_PACED_LINES)
    with scratch():
        with pipe_at(output()) as pipe:
            reader = await _sdk()
            await write_paced([pipe], 50, lines)
            os.write(pipe, RESULT)
        report_delays("claude-agent-sdk, write to viewer", await _printed(reader))
    for name in _BATCHING:
        with scratch(), _tanstack(name) as server:
            with pipe_at(output()) as pipe:
                watching = asyncio.create_task(server.call("/chat", TURN, (got := Arrivals()).add))
                await write_paced([pipe], 50, lines)
            await watching
        report_delays(f"{name}, write to client", delays([got], lines))
