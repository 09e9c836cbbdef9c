"""A bare `json.loads` loop over the usual lines, for carrying figures to another machine."""

import json

from benchmarks.figures import report
from benchmarks.measuring import sized, timed
from benchmarks.workload import LINES, deltas


async def lines_per_s() -> float:
    lines = list(deltas(sized(LINES)))

    async def parse() -> None:
        for line in lines:
            json.loads(line)

    return len(lines) / await timed(parse)


async def json_loads() -> None:
    report("json.loads", await lines_per_s(), "lines/s")
