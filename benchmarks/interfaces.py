"""One run of `cat output` through each interface, from the request to the last event.

Each takes the number of pieces to expect, and the names of variables to mask.
"""

import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from benchmarks import library
from benchmarks.cli import command
from benchmarks.http_client import Server, serving
from benchmarks.measuring import Cost, apart, median, timed
from benchmarks.workload import check, output


async def python(count: int, secrets: Sequence[str] = ()) -> Cost:
    return await apart(library.events, count, {"secrets": secrets})


async def _cli(flags: list[str], count: int, secrets: Sequence[str] = ()) -> Cost:
    """Start-up is included."""
    words = ["exec", *flags, *_masking(secrets), "--format=claude", "--", "cat", output()]
    took = await timed(partial(command, *words, into="printed"))
    check(Path("printed").read_bytes(), count)
    return Cost(took)


async def checked_turn(server: Server, path: str, count: int) -> float:
    began = time.perf_counter()
    pieces = await server.turn(path)
    took = time.perf_counter() - began
    check(b"".join(pieces), count)
    return took


async def _http(path: str, count: int, secrets: Sequence[str] = ()) -> Cost:
    with serving("cat", output(), options=_masking(secrets)) as server:
        return Cost(await median(partial(checked_turn, server, path, count)), server.peak_mb())


def _masking(secrets: Sequence[str]) -> list[str]:
    return [f"--secret={name}" for name in secrets]


INTERFACES = {
    "Python": python,
    "SSE": partial(_http, "/chat"),
    "NDJSON": partial(_http, "/chat/ndjson"),
    "WebSocket": partial(_http, "/chat/ws"),
    "CLI --json": partial(_cli, ["--json"]),
    "CLI for people": partial(_cli, []),
}
