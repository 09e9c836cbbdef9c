"""What a Python user does, for `apart` to run. It imports little, since all of that counts as memory."""

from collections.abc import Awaitable, Callable
from typing import Any

from benchmarks.measuring import Cost, peak_mb, timed
from benchmarks.workload import output
from runjournal import Host, Run
from runjournal.agents import Command
from runjournal.events import TextMessageContent, ToolCallResult


def cat(format: str = "claude") -> Command:
    return Command(["cat", output()], format=format)


async def _cost(action: Callable[[Host], Awaitable[object]], **settings: Any) -> Cost:
    async with Host(**{"agent": cat(), **settings}) as host:
        return Cost(await timed(lambda: action(host)), peak_mb())


async def _read(run: Run, count: int) -> None:
    texts = results = 0
    async for event in run.events():
        if type(event) is TextMessageContent:
            texts += 1
        elif type(event) is ToolCallResult:
            results += 1
    assert (results or texts, event.type) == (count, "RUN_FINISHED"), (texts, results, event)


async def events(count: int, settings: dict[str, Any]) -> Cost:
    async def follow(host: Host) -> None:
        await _read(await host.start("go"), count)

    return await _cost(follow, **settings)


async def mirrored(count: int, url: str) -> Cost:
    async def copy(host: Host) -> None:
        run = await host.start()
        assert (await run.ended()).events > count and await run.mirrored()

    return await _cost(copy, mirror=url)


async def replay(count: int) -> Cost:
    async def again(host: Host) -> None:
        await _read((await host.runs(limit=1))[0], count)

    return await _cost(again)


async def call(method: str) -> Cost:
    """A method of the newest run."""

    async def once(host: Host) -> None:
        assert await getattr((await host.runs(limit=1))[0], method)()

    return await _cost(once)


async def listing(count: int) -> Cost:
    async def every_page(host: Host) -> None:
        seen, last = 0, None
        while page := await host.runs(before=last):
            seen, last = seen + len([run.info for run in page]), page[-1]
        assert seen == count

    return await _cost(every_page)
