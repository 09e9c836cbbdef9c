"""From the journal to a closed stream on npm's file-backed Durable Streams server. Needs `make tools`."""

import subprocess
import time
from pathlib import Path

from benchmarks.workload import RESULT, median, peak_mb, report, scratch, write_deltas
from runjournal import Host
from runjournal.agents import Command

_SERVER = Path(__file__).absolute().parent.parent / "tests/tools/durable-streams.js"


async def events(count: int = 200_000) -> None:
    pipe = subprocess.PIPE
    with (
        scratch() as folder,
        subprocess.Popen(["node", _SERVER, "0", folder / "streams"], stdin=pipe, stdout=pipe) as server,
    ):
        assert server.stdout
        url = server.stdout.readline().decode()
        assert url, "the server did not start; run `make tools`"
        write_deltas(folder / "output", count)
        (folder / "result").write_bytes(RESULT)

        async def once() -> float:
            async with Host(agent=Command(["cat", "output", "result"], format="claude"), mirror=url) as host:
                began, run = time.perf_counter(), await host.start()
                assert (await run.ended()).events > count and await run.mirrored()
                return time.perf_counter() - began

        rate = count / await median(once)
    report(f"journal to a closed mirror, {count:,} lines", f"{rate:,.0f} events/s, {peak_mb():.0f} MB")
