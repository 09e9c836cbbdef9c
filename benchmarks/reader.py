"""`read_journal` alone."""

from pathlib import Path

from benchmarks.figures import report, report_growth, report_time
from benchmarks.measuring import Cost, sized, timed
from benchmarks.scratch import scratch
from benchmarks.workload import LINES, deltas, write_output
from runjournal.journal import JournalPaths, exit_sentinel_line, journal_paths, read_journal
from runjournal.sandboxes import Local

WAYS = {
    "follow": (True, "follow"),
    "poll": (True, "poll"),
    "follow through the shell": (False, "follow"),
    "poll through the shell": (False, "poll"),
}


async def _seconds(paths: JournalPaths, way: str, count: int) -> float:
    direct, strategy = WAYS[way]

    async def read() -> None:
        seen = 0
        async for _ in read_journal(Local(direct_reads=direct), paths, strategy=strategy):
            seen += 1
        assert seen == count + 1

    return await timed(read)


async def lines() -> None:
    with scratch() as folder:
        paths = journal_paths("r", folder)
        journal, end = Path(paths.journal), exit_sentinel_line(paths, 0).encode()
        write_output(deltas(count := sized(LINES)), end).replace(journal)
        usual = {way: await _seconds(paths, way, count) for way in WAYS}
        for way, took in usual.items():
            report(f"read_journal, {way}, {LINES:,} lines", count / took, "lines/s")
        write_output(deltas(10 * count), end).replace(journal)
        for way, took in usual.items():
            report_growth(f"read_journal, {way}", Cost(took), Cost(await _seconds(paths, way, 10 * count)))
        journal.write_bytes(b"x" * sized(32 << 20) + b"\n" + end)
        for way in WAYS:
            report_time(f"read_journal, {way}, one 32 MiB line", await _seconds(paths, way, 1))
