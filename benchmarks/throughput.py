"""From the agent to a reader. One thing at a time differs from Claude Code deltas on SQLite."""

import os
from collections.abc import Iterable
from hashlib import sha512

from benchmarks.figures import report, report_rate, report_time
from benchmarks.interfaces import INTERFACES
from benchmarks.measuring import sized
from benchmarks.scratch import on_postgres, on_store, scratch
from benchmarks.workload import FEW, LINES, deltas, tool_calls, write_output
from benchmarks.yardstick import lines_per_s

# The two ways out of a host: decoded events, and stored bytes.
_MAIN = ("Python", "SSE")


async def _rate(interface: str, what: str, text: str = "word #", secrets: Iterable[str] = ()) -> float:
    with scratch():
        write_output(deltas(count := sized(LINES), text))
        cost = await INTERFACES[interface](count, list(secrets))
    report_rate(f"{interface}, {what}", count, cost)
    return count / cost.seconds


async def _few_and_many(interface: str) -> float:
    with scratch():
        write_output(deltas(FEW))
        report_time(f"{interface}, {FEW} lines", (await INTERFACES[interface](FEW)).seconds)
    return await _rate(interface, f"{LINES:,} lines")


async def interfaces() -> None:
    for interface in INTERFACES:
        rate = await _few_and_many(interface)
        if interface == "SSE":
            report(f"SSE, {LINES:,} lines, against the yardstick", rate / await lines_per_s(), "times")


async def memory() -> None:
    with on_store("memory", lambda: "memory:"):
        for interface in _MAIN:
            await _few_and_many(interface)


async def postgres() -> None:
    with on_postgres():
        for interface in _MAIN:
            await _few_and_many(interface)
    with on_postgres(pooled=True):
        await _rate("Python", f"{LINES:,} lines")


async def korean() -> None:
    for interface in _MAIN:
        await _rate(interface, "Korean text", "안녕하세요, 세계 #")


async def masked() -> None:
    for count in (1, 20):
        secrets = {f"KEY_{n}": "sk-" + sha512(b"%d" % n).hexdigest()[:90] for n in range(count)}
        os.environ.update(secrets)
        for interface in _MAIN:
            await _rate(interface, f"secrets to mask: {count}", secrets=secrets)


async def tool_results() -> None:
    for what, size, calls in (("100 KB", 100_000, 400), ("4 MB", 4_000_000, 10)):
        for interface in _MAIN:
            with scratch():
                write_output(tool_calls(count := sized(calls), size))
                cost = await INTERFACES[interface](count)
            report_rate(f"{interface}, {calls} tool results of {what}", count * size / 1e6, cost, "MB/s")
