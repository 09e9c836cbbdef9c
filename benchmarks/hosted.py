"""Calls to a provider, counted at its stand-in. Times there would say nothing of the live service."""

import asyncio
import os
import time

from benchmarks.workload import alone, report
from runjournal import Host
from runjournal.agents import Command
from runjournal.limits import MIB
from runjournal.testing.sandboxes import first_text
from tests.hosted.providers import PROVIDERS, sandbox_for, standin_for

_QUIET_S = 30
_BACKLOG_BYTES = 64 * MIB
_AGENT = (
    "echo up; until [ -e go ]; do sleep 0.1; done; "
    f"yes $(printf %0255d 0) | head -c {_BACKLOG_BYTES}; : >written"
)


async def calls() -> None:
    for kind in PROVIDERS:
        with alone(kind), standin_for(kind) as provider:
            os.environ.update(provider.env)
            async with Host(agent=Command(["sh", "-c", _AGENT]), sandbox=sandbox_for(kind)) as host:
                await first_text(run := await host.start())
                report(f"{kind}, start to the first event", f"{len(provider.calls)} calls")
                began = time.monotonic()
                await asyncio.sleep(_QUIET_S)
                quiet = sum(call.at > began for call in provider.calls)
                report(f"{kind}, a run quiet for {_QUIET_S} s", f"a call every {_QUIET_S / quiet:.1f} s")
            workspace = provider.boxes()[0].machine.path(run.place.workdir)
            (workspace / "go").touch()
            while not (workspace / "written").exists():
                await asyncio.sleep(0.05)
            provider.calls.clear()
            async with Host(sandbox=sandbox_for(kind)) as host:
                events = (await host.get(run.id)).events()
                assert sum([len(getattr(event, "delta", "")) async for event in events]) == _BACKLOG_BYTES + 3
            each = _BACKLOG_BYTES / MIB / len(provider.calls)
            report(f"{kind}, a backlog of 64 MiB, from takeover to clean-up", f"{each:.1f} MiB a call")
