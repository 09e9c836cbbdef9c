"""Latency, throughput and start-up through real sandboxes. Docker needs root, for a daemon of its own."""

import asyncio
import os
import time
from pathlib import Path

from benchmarks.figures import report, report_delays, report_time
from benchmarks.measuring import median, sized
from benchmarks.pacing import Arrivals, delays, pipe_at, write_paced
from benchmarks.scratch import scratch
from benchmarks.workload import LINES, RESULT, delta_line
from runjournal import Host
from runjournal.agents import Command
from runjournal.events import TextMessageContent
from runjournal.sandboxes import Bubblewrap, Docker, Empty, Exec, Local, Mount, Sandbox, Ssh
from tests.support.daemons import Dockerd, Sshd
from tests.support.tools import need_program

# BusyBox's own `sh` would pass over the others for its built-in ones.
_GNU = ("sh", "tail", "head", "cat", "base64")
_LINE = delta_line("some words ").decode().strip()


async def _latency(name: str, sandbox: Sandbox) -> None:
    """The agent passes on lines from a pipe of this process's, at 50 a second."""
    (shared := Path(os.urandom(4).hex()).absolute()).mkdir()
    got, lines = Arrivals(), sized(150)
    agent = Command(["sh", "-c", 'exec <pipe; echo "$1"; cat', "sh", _LINE], format="claude")

    async def watch() -> None:
        async for event in events:
            if type(event) is TextMessageContent:
                got.add(event.delta.encode() + b"\n")

    async with Host(agent=agent, sandbox=sandbox, workspace=Mount(shared), rm=True) as host:
        with pipe_at(shared / "pipe") as pipe:
            events = (await host.start()).events()
            while type(await anext(events)) is not TextMessageContent:
                pass
            watching = asyncio.create_task(watch())
            await write_paced([pipe], 50, lines)
            os.write(pipe, RESULT)
        await watching
    report_delays(f"{name}, write to viewer", delays([got], lines))


async def _rate(name: str, sandbox: Sandbox) -> None:
    """From the first event on, so the sandbox's start is left out."""
    count = sized(LINES)
    script = f'echo "$1"; sleep 0.5; yes "$1" | head -n {count}; echo "$2"'
    agent = Command(["sh", "-c", script, "sh", _LINE, RESULT.decode().strip()], format="claude")

    async def once() -> float:
        async with Host(agent=agent, sandbox=sandbox, workspace=Empty(), rm=True) as host:
            began, seen = 0.0, 0
            async for event in (await host.start()).events():
                if type(event) is TextMessageContent and (seen := seen + 1) == 1:
                    began = time.perf_counter() + 0.5
            assert (seen, event.type) == (count + 1, "RUN_FINISHED")
            return time.perf_counter() - began

    report(f"{name}, {LINES:,} lines", count / await median(once), "events/s")


async def _first_event(name: str, sandbox: Sandbox) -> None:
    async def once() -> float:
        began = time.perf_counter()
        async for event in (await host.start()).events():
            if type(event) is TextMessageContent:
                took = time.perf_counter() - began
        while (stats := await host.stats()).driving or stats.cleanups_owed:
            await asyncio.sleep(0.02)
        return took

    async with Host(agent=Command(["echo", "hello"]), sandbox=sandbox, workspace=Empty(), rm=True) as host:
        report_time(f"{name}, start to the first event", await median(once, 9))


async def _measure(name: str, sandbox: Sandbox) -> None:
    await _latency(name, sandbox)
    await _first_event(name, sandbox)
    await _rate(name, sandbox)


async def local() -> None:
    with scratch():
        await _measure("local", Local())


async def bubblewrap() -> None:
    need_program("bwrap")
    with scratch():
        await _measure("bubblewrap", Bubblewrap())


async def exec_prefix() -> None:
    """It is polled."""
    with scratch() as folder:
        await _measure("Exec", Exec(["env"], root=f"{folder}/root"))


async def ssh() -> None:
    with scratch(), Sshd() as server:
        server.configure()
        await _measure("SSH on loopback", Ssh("box"))


async def docker() -> None:
    """Each run has a new container."""
    with scratch(), Dockerd() as daemon:
        await _measure("Docker with GNU tools", Docker(daemon.image("gnu", _GNU), url=daemon.url))
        await _latency("Docker with BusyBox", Docker(daemon.image("busybox"), url=daemon.url))
