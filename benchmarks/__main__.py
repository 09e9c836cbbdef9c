"""Runs the parts whose names hold one of the words, or all. A whole run also draws docs/performance.svg."""

import argparse
import asyncio
import multiprocessing
import os
import resource
import subprocess
import sys
import time
from importlib import import_module

import pytest
import uvloop

from benchmarks import figures
from benchmarks.measuring import PATIENCE_S
from benchmarks.targets import unmeasured

# Latencies come first: for a while after heavy writing, a sync can take 100 ms.
PARTS = [
    "yardstick.json_loads",
    "latency.one_run",
    "latency.first_event",
    "peers.latency",
    "approvals.sqlite",
    "latency.viewers",
    "latency.many_runs",
    "latency.postgres",
    "approvals.postgres",
    "idle.postgres",
    "sandboxes.local",
    "sandboxes.bubblewrap",
    "sandboxes.exec_prefix",
    "sandboxes.ssh",
    "sandboxes.docker",
    "hosted.calls",
    "cli.commands",
    "operations.cancel",
    "operations.short_runs",
    "operations.verify_and_prune",
    "workspaces.repositories",
    "formats.translators",
    "formats.whole_runs",
    "throughput.interfaces",
    "peers.throughput",
    "throughput.memory",
    "throughput.postgres",
    "throughput.korean",
    "throughput.masked",
    "throughput.tool_results",
    "takeover.sqlite",
    "takeover.postgres",
    "large_store.sqlite",
    "large_store.postgres",
    "growth.thread",
    "growth.long_message",
    "growth.transcript",
    "growth.listing",
    "growth.events",
    "reader.lines",
    "mirror.events",
    "console.long_run",
    "console.many_runs",
]
# These are only clients, and share the server's cores, so they get the quicker loop.
_CLIENTS = ("latency", "peers", "throughput", "growth")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__, epilog=" ".join(PARTS))
    parser.add_argument("words", nargs="*", metavar="WORD")
    parser.add_argument(
        "--scale", type=float, default=1, help="shrinks the inputs, to check that parts work; recorded apart"
    )
    options = parser.parse_args()
    parts = [name for name in PARTS if not options.words or any(word in name for word in options.words)]
    if not parts:
        parser.error("no part has such a name; --help lists them")
    os.environ["BENCH_SCALE"] = str(options.scale)
    # The client of 500 runs holds a journal and a connection for each.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4096), hard))

    began = time.monotonic()
    failed = [name for name in parts if not _succeeds(name)]
    taken = [figure for figure in figures.load() if figure["part"] in parts]
    print(f"\n{len(taken)} figures in {(time.monotonic() - began) / 60:.1f} min, in {figures.path().name}")
    for figure in filter(figures.missed, taken):
        print(figures.line(figure))
    if parts == PARTS:
        for target in unmeasured([figure["name"] for figure in taken]):
            print(f"not measured: {target}")
        if options.scale == 1 and not _draws("docs/performance.svg"):
            failed.append("the chart")
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


def _succeeds(name: str) -> bool:
    print(f"\n{name}", flush=True)
    figures.begin(name)
    began = time.monotonic()
    # A process for each, so that none is affected by another.
    process = multiprocessing.get_context("fork").Process(target=_run, args=[name])
    process.start()
    process.join()
    print(f"{name} {'FAILED after' if process.exitcode else 'took'} {time.monotonic() - began:.0f} s")
    return not process.exitcode


def _run(name: str) -> None:
    module, function = name.split(".")
    part = getattr(import_module(f"benchmarks.{module}"), function)
    try:
        (uvloop.run if module in _CLIENTS else asyncio.run)(asyncio.wait_for(part(), PATIENCE_S))
    except pytest.skip.Exception as why:
        print(f"skipped: {why}")


def _draws(path: str) -> bool:
    return not subprocess.run(["benchmarks/.venv/bin/python", "-m", "benchmarks.chart", path]).returncode


main()
