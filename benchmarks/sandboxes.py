"""Latency, throughput and start-up through real sandboxes. Docker needs root, for a daemon of its own."""

import asyncio
import os
import statistics
import time
from pathlib import Path

from benchmarks.workload import RESULT, alone, delta_line, median, report
from runjournal import Host
from runjournal.agents import Command
from runjournal.events import TextMessageContent
from runjournal.sandboxes import Bubblewrap, Docker, Empty, Exec, Mount, Sandbox, Ssh
from tests.support.daemons import Dockerd, Sshd
from tests.support.tools import need_program

# BusyBox's own `sh` would pass over the others for its built-in ones.
_GNU = ("sh", "tail", "head", "cat", "base64")
_LINES, _PER_S = 150, 50
_EVENTS = 200_000


async def _latency(name: str, sandbox: Sandbox, folder: Path) -> None:
    """The agent passes on lines from a pipe of this process's, each holding the time of its write."""
    (shared := folder / os.urandom(4).hex()).mkdir()
    os.mkfifo(shared / "pipe")
    delays: list[float] = []
    agent = Command(["sh", "-c", "echo 0; exec cat pipe"])

    async def write() -> None:
        with await asyncio.to_thread(open, shared / "pipe", "wb", 0) as pipe:
            await asyncio.sleep(0.5)
            for _ in range(_LINES):
                pipe.write(b"%f\n" % time.perf_counter())
                # Uneven, or the writes would fall in step with the polls.
                await asyncio.sleep((0.5 + os.urandom(1)[0] / 255) / _PER_S)

    async with Host(agent=agent, sandbox=sandbox, workspace=Mount(shared), rm=True) as host:
        async for event in (await host.start()).events():
            if type(event) is TextMessageContent and (written := float(event.delta)):
                delays.append(time.perf_counter() - written)
            elif type(event) is TextMessageContent:
                writing = asyncio.create_task(write())
        assert len(delays) == _LINES, event
        await writing
    report(f"write to viewer, {name}, {_PER_S} lines/s", f"p50 {statistics.median(delays) * 1000:.1f} ms")


async def _rate(name: str, sandbox: Sandbox) -> None:
    """From the first event on, so the sandbox's start is left out."""
    script = f'echo "$1"; sleep 0.5; yes "$1" | head -n {_EVENTS}; echo "$2"'
    lines = [line.decode().strip() for line in (delta_line("some words "), RESULT)]
    agent = Command(["sh", "-c", script, "sh", *lines], format="claude")

    async def once() -> float:
        async with Host(agent=agent, sandbox=sandbox, workspace=Empty(), rm=True) as host:
            began, seen = 0.0, 0
            async for event in (await host.start()).events():
                if type(event) is TextMessageContent and (seen := seen + 1) == 1:
                    began = time.perf_counter() + 0.5
            assert (seen, event.type) == (_EVENTS + 1, "RUN_FINISHED")
            return time.perf_counter() - began

    report(f"journal to run.events(), {name}", f"{_EVENTS / await median(once):,.0f} events/s")


async def _first_event(name: str, sandbox: Sandbox, repeats: int) -> None:
    async def once() -> float:
        began = time.perf_counter()
        async for event in (await host.start()).events():
            if type(event) is TextMessageContent:
                took = time.perf_counter() - began
        while (stats := await host.stats()).driving or stats.cleanups_owed:
            await asyncio.sleep(0.02)
        return took

    async with Host(agent=Command(["echo", "hello"]), sandbox=sandbox, workspace=Empty(), rm=True) as host:
        report(f"start to the agent's first event, {name}", f"{await median(once, repeats) * 1000:.0f} ms")


async def bubblewrap() -> None:
    with alone("bubblewrap"):
        need_program("bwrap")
        await _first_event("bubblewrap", Bubblewrap(), 21)


async def polled() -> None:
    with alone("polled") as folder:
        await _latency("polled behind a prefix", Exec(["env"], root=f"{folder}/root"), folder)


async def ssh() -> None:
    with alone("SSH") as folder, Sshd() as server:
        server.configure()
        await _latency("SSH on loopback", Ssh("box"), folder)
        await _rate("SSH on loopback", Ssh("box"))


async def docker() -> None:
    with alone("Docker") as folder, Dockerd() as daemon:
        gnu = Docker(daemon.image("gnu", _GNU), url=daemon.url)
        busybox = Docker(daemon.image("busybox"), url=daemon.url)
        await _latency("Docker with GNU tools", gnu, folder)
        await _latency("Docker with BusyBox", busybox, folder)
        await _first_event("a new container", busybox, 5)
        await _rate("Docker with GNU tools", gnu)
