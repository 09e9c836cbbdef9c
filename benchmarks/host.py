"""From the journal to `run.events()`, and takeover, on the default synced store."""

import asyncio
import os
import signal
import sys
import time
from contextlib import aclosing
from functools import partial

from benchmarks.workload import RESULT, delta_line, median, peak_mb, report, scratch, write_deltas
from runjournal import Host
from runjournal.agents import Command
from runjournal.events import TextMessageContent


async def _events(
    count: int, note: str = "", text: str = "words #", format: str = "claude", **settings: object
) -> None:
    with scratch() as folder:
        write_deltas(folder / "output", count, text)
        (folder / "result").write_bytes(RESULT if format == "claude" else b"")

        async def once() -> float:
            async with Host(agent=Command(["cat", "output", "result"], format=format), **settings) as host:
                began, seen = time.perf_counter(), 0
                async for event in (await host.start()).events():
                    seen += type(event) is TextMessageContent
                assert (seen, event.type) == (count, "RUN_FINISHED")
                return time.perf_counter() - began

        rate = count / await median(once)
    report(f"journal to run.events(), {count:,} lines{note}", f"{rate:,.0f} events/s, {peak_mb():.0f} MB")


events = partial(_events, 200_000)
events_long = partial(_events, 2_000_000)
events_korean = partial(_events, 200_000, ", Korean", "안녕하세요, 세계 #")
events_masked = partial(_events, 200_000, ", a secret masked", secrets={"KEY": "sk-ant-" + "k" * 90})
events_text = partial(_events, 200_000, ", format text", format="text")


async def one_takeover(count: int, fate: int = signal.SIGKILL) -> float:
    """From SIGKILL of a real host until a viewer on a waiting host has a line that was written after it."""
    with scratch() as folder:
        write_deltas(folder / "output", count)
        (folder / "last").write_bytes(delta_line("last") + RESULT)
        os.mkfifo("gate")
        first = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "runjournal", "exec", "--id", "r", "--json", "--format", "claude"),
            *("--", "cat", "output", "gate", "last"),
            stdout=asyncio.subprocess.PIPE,
        )
        assert first.stdout
        await first.stdout.readline()
        drain = asyncio.create_task(_discard(first.stdout))
        async with Host() as host, aclosing((await host.get("r")).events()) as stream:
            for _ in range(count + 2):
                await anext(stream)
            # The waiting host looks for orphans on a beat. This keeps the kill from falling in step with it.
            await asyncio.sleep(0.1 + os.urandom(1)[0] / 2550)
            began = time.perf_counter()
            first.send_signal(fate)
            (folder / "gate").write_bytes(b"")
            assert (await anext(stream)).delta == "last"
            took = time.perf_counter() - began
            assert (await (await host.get("r")).ended()).epoch == 2
        if first.returncode is None:
            os.kill(first.pid, signal.SIGKILL)
        await asyncio.gather(drain, first.wait())
        return took


async def _discard(stream: asyncio.StreamReader) -> None:
    while await stream.read(1 << 20):
        pass


async def takeover() -> None:
    for count in (1_000, 100_000, 1_000_000):
        report(
            f"takeover after SIGKILL, {count:,} events stored",
            f"{await median(partial(one_takeover, count), 5):.3f} s",
        )
