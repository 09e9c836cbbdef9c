"""`read_journal` alone, and the yardstick."""

import json
import time
from pathlib import Path

from benchmarks.workload import median, report, scratch, write_deltas
from runjournal.journal import JournalPaths, exit_sentinel_line, journal_paths, read_journal
from runjournal.sandboxes import Local

WAYS = {
    "follow": (True, "follow"),
    "poll": (True, "poll"),
    "follow through the shell": (False, "follow"),
    "poll through the shell": (False, "poll"),
}


async def yardstick() -> None:
    with scratch() as folder:
        lines = write_deltas(folder / "lines", 200_000).read_bytes().splitlines()

    async def once() -> float:
        began = time.perf_counter()
        for line in lines:
            json.loads(line)
        return time.perf_counter() - began

    report("yardstick: a bare json.loads loop", f"{len(lines) / await median(once):,.0f} lines/s")


async def _seconds(paths: JournalPaths, way: str, count: int) -> float:
    direct, strategy = WAYS[way]

    async def once() -> float:
        began, seen = time.perf_counter(), 0
        async for _ in read_journal(Local(direct_reads=direct), paths, strategy=strategy):
            seen += 1
        assert seen == count + 1
        return time.perf_counter() - began

    return await median(once)


async def lines() -> None:
    with scratch() as folder:
        paths = journal_paths("r", folder)
        journal = Path(paths.journal)
        for count in (200_000, 2_000_000):
            with write_deltas(journal, count).open("a") as file:
                file.write(exit_sentinel_line(paths, 0))
            for way in WAYS:
                report(
                    f"read_journal, {way}, {count:,} lines",
                    f"{count / await _seconds(paths, way, count):,.0f} lines/s",
                )
        journal.write_text("x" * (32 << 20) + "\n" + exit_sentinel_line(paths, 0))
        for way in WAYS:
            report(f"read_journal, {way}, one 32 MiB line", f"{await _seconds(paths, way, 1):.3f} s")
