"""A steady load whose lines hold the time of their write, and the delays until they arrive."""

import asyncio
import os
import random
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from benchmarks.workload import NUMBER, delta_line

# uvloop rounds a shorter sleep to none, and would spin on a core that the server needs.
_TICK_S = 0.001


async def write_paced(files: Sequence[int], per_s: float, lines: int) -> None:
    """To each file, after a pause for the readers to settle."""
    before, after = delta_line("#").split(b"#")
    # Uneven, or the writes would fall in step with a poll or a batch.
    jitter, began = random.Random(0).random, time.perf_counter() + 1
    for n in range(len(files) * lines):
        if (wait_s := began + (n + jitter()) / (len(files) * per_s) - time.perf_counter()) > 0:
            await asyncio.sleep(max(wait_s, _TICK_S))
        os.write(files[n % len(files)], b"%s#%d %s" % (before, time.monotonic_ns(), after))
    await asyncio.sleep(0.5)


@contextmanager
def pipe_at(path: Path) -> Iterator[int]:
    """A named pipe to write to, which a reader opens without waiting, and which ends with the block."""
    os.mkfifo(path)
    with open(path, "r+b", 0) as pipe:
        yield pipe.fileno()


class Arrivals(list[tuple[int, bytes]]):
    """What one reader got, and when. It is parsed only afterwards."""

    def add(self, data: bytes) -> None:
        self.append((time.monotonic_ns(), data))


def delays(readers: Iterable[Arrivals], expected: int) -> list[float]:
    found = []
    for arrivals in readers:
        rest = b""
        for now, data in arrivals:
            whole, _, rest = (rest + data).rpartition(b"\n")
            found += [(now - int(written)) / 1e9 for written in NUMBER.findall(whole)]
    assert len(found) == expected, (len(found), expected)
    return found
