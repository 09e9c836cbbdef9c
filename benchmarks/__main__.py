"""`python -m benchmarks [WORD…]` runs the benchmarks whose names hold one of the words, or all."""

import asyncio
import multiprocessing
import sys
from importlib import import_module

import uvloop

# Latencies come first: for a while after heavy writing, a sync can take 100 ms.
BENCHMARKS = [
    "reader.yardstick",
    "server.latency",
    "server.first_event",
    "approvals.latency",
    "server.viewers",
    "server.many_runs",
    "postgres.latency",
    "postgres.idle",
    "sandboxes.bubblewrap",
    "sandboxes.polled",
    "sandboxes.ssh",
    "sandboxes.docker",
    "hosted.calls",
    "cli.commands",
    "formats.translators",
    "server.history",
    "server.throughput",
    "host.events",
    "host.events_korean",
    "host.events_masked",
    "host.events_text",
    "host.events_long",
    "host.takeover",
    "postgres.takeover",
    "postgres.throughput",
    "postgres.fleet",
    "reader.lines",
    "mirror.events",
    "console.long_run",
    "console.many_runs",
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
    (uvloop.run if module == "server" or name == "postgres.latency" else asyncio.run)(
        getattr(import_module(f"benchmarks.{module}"), function)()
    )


main()
