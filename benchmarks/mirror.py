"""From the journal to a closed stream on npm's file-backed Durable Streams server. Needs `make tools`."""

import subprocess
from pathlib import Path

from benchmarks import library
from benchmarks.figures import report_rate
from benchmarks.measuring import apart, sized
from benchmarks.scratch import scratch
from benchmarks.workload import LINES, deltas, write_output

_SERVER = Path(__file__).absolute().parent.parent / "tests/tools/durable-streams.js"


async def events() -> None:
    pipe = subprocess.PIPE
    with (
        scratch() as folder,
        subprocess.Popen(["node", _SERVER, "0", folder / "streams"], stdin=pipe, stdout=pipe) as server,
    ):
        assert server.stdout
        url = server.stdout.readline().decode()
        assert url, "the server did not start; run `make tools`"
        write_output(deltas(count := sized(LINES)))
        cost = await apart(library.mirrored, count, url)
    report_rate(f"a closed mirror, {LINES:,} lines", count, cost)
