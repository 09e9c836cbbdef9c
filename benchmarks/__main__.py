"""`python -m benchmarks [WORD…]` runs the benchmarks whose names hold one of the words, or all."""

import asyncio
import multiprocessing
import sys
from importlib import import_module

import uvloop

BENCHMARKS = [
    "reader.yardstick",
    "reader.lines",
    "host.events",
    "host.events_long",
    "host.events_korean",
    "host.events_masked",
    "host.events_text",
    "host.takeover",
    "cli.commands",
    "server.throughput",
    "server.latency",
    "server.first_event",
    "server.viewers",
    "server.many_runs",
    "server.history",
]


def main() -> None:
    for name in BENCHMARKS:
        if not sys.argv[1:] or any(word in name for word in sys.argv[1:]):
            # A process for each, so that peak memory is its own.
            process = multiprocessing.get_context("fork").Process(target=run, args=[name])
            process.start()
            process.join()
            if process.exitcode:
                sys.exit(f"{name} failed")


def run(name: str) -> None:
    module, function = name.split(".")
    # The server's clients share its cores, so they get the quicker loop.
    (uvloop.run if module == "server" else asyncio.run)(
        getattr(import_module(f"benchmarks.{module}"), function)()
    )


main()
