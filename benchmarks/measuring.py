"""How a figure is taken. The peers' Python imports this too, so it needs only the standard library."""

import asyncio
import math
import multiprocessing
import os
import re
import statistics
import time
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

REPEATS = 3
_BUDGET_S = 6
# After this long a part has failed.
PATIENCE_S = 300


class Cost(NamedTuple):
    seconds: float
    peak_mb: float = math.nan


def scale() -> float:
    return float(os.environ.get("BENCH_SCALE", 1))


def sized(count: int) -> int:
    """A size under `--scale`. Names keep the full one."""
    return max(min(count, 3), round(count * scale()))


async def median(measure: Callable[[], Awaitable[float]], repeats: int = REPEATS) -> float:
    """A slow measure gets fewer tries: none begins once the budget is spent."""
    deadline, results = time.monotonic() + _BUDGET_S * scale(), [await measure()]
    while len(results) < repeats and time.monotonic() < deadline:
        results.append(await measure())
    return statistics.median(results)


async def seconds(action: Awaitable[object]) -> float:
    began = time.perf_counter()
    await action
    return time.perf_counter() - began


async def timed(action: Callable[[], Awaitable[object]], repeats: int = REPEATS) -> float:
    return await median(lambda: seconds(action()), repeats)


async def eight_at_a_time(actions: Iterable[Awaitable[object]]) -> None:
    waiting = iter(actions)

    async def work() -> None:
        for action in waiting:
            await action

    await asyncio.gather(*(work() for _ in range(8)))


def peak_mb(pid: int | str = "self") -> float:
    """Not `ru_maxrss`, which a process inherits from its parent. Unknown where there is no /proc."""
    status = Path(f"/proc/{pid}/status")
    return int(re.findall(r"VmHWM:\s*(\d+)", status.read_text())[0]) / 1000 if status.exists() else math.nan


async def apart(function: Callable[..., Awaitable[Any]], *args: object) -> Any:
    """In a new interpreter, on asyncio's own loop, so that peak memory is the function's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return await asyncio.wrap_future(pool.submit(_run, function, *args))


def _run(function: Callable[..., Awaitable[Any]], *args: object) -> Any:
    return asyncio.run(asyncio.wait_for(function(*args), PATIENCE_S))
