"""`python -m benchmarks [WORD…]` runs the benchmarks whose names hold one of the words, or all."""

import asyncio
import multiprocessing
import sys
from importlib import import_module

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
    asyncio.run(getattr(import_module(f"benchmarks.{module}"), function)())


main()
