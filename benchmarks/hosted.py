"""Calls to a provider, counted at its stand-in. Times there would say nothing of the live service."""

import asyncio
import os
import time

from benchmarks.figures import report
from benchmarks.measuring import apart, scale
from benchmarks.scratch import scratch
from runjournal import Host
from runjournal.agents import Command
from runjournal.limits import MIB
from runjournal.testing.sandboxes import first_text
from tests.hosted.providers import PROVIDERS, sandbox_for, standin_for

_QUIET_S = max(3, 30 * scale())
_BACKLOG_BYTES = max(1, round(64 * scale())) * MIB
_AGENT = (
    "echo up; until [ -e go ]; do sleep 0.1; done; "
    f"yes $(printf %0255d 0) | head -c {_BACKLOG_BYTES}; : >written"
)


async def _count(kind: str) -> tuple[int, int, int]:
    """The calls until the first event, while the run is quiet, and from a takeover to the clean-up."""
    with scratch(), standin_for(kind) as provider:
        os.environ.update(provider.env)
        async with Host(agent=Command(["sh", "-c", _AGENT]), sandbox=sandbox_for(kind)) as host:
            await first_text(run := await host.start())
            starting, began = len(provider.calls), time.monotonic()
            await asyncio.sleep(_QUIET_S)
            quiet = sum(call.at > began for call in provider.calls)
        workspace = provider.boxes()[0].machine.path(run.place.workdir)
        (workspace / "go").touch()
        while not (workspace / "written").exists():
            await asyncio.sleep(0.05)
        provider.calls.clear()
        async with Host(sandbox=sandbox_for(kind)) as host:
            events = (await host.get(run.id)).events()
            assert sum([len(getattr(event, "delta", "")) async for event in events]) == _BACKLOG_BYTES + 3
        return starting, quiet, len(provider.calls)


async def calls() -> None:
    # Side by side, since most of it is waiting and none of it is timed.
    counts = await asyncio.gather(*(apart(_count, kind) for kind in PROVIDERS))
    for kind, (starting, quiet, backlog) in zip(PROVIDERS, counts, strict=True):
        report(f"{kind}, start to the first event", starting, "calls")
        report(f"{kind}, a quiet run, between calls", _QUIET_S / max(quiet, 1), "s")
        report(f"{kind}, a backlog of 64 MiB", _BACKLOG_BYTES / MIB / backlog, "MiB a call")
