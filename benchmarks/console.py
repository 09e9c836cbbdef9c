"""The console in Chromium, with a long run and with many runs. Needs `make tools`."""

import asyncio
import statistics
import time
from collections.abc import Iterator
from contextlib import aclosing

from benchmarks.figures import report_time
from benchmarks.http_client import TOKEN, serving
from benchmarks.measuring import REPEATS, sized
from benchmarks.scratch import scratch
from benchmarks.workload import delta_line, output, tool_calls, write_output
from runjournal.records import Commit, Outcome
from runjournal.stores import store_from_url
from runjournal.testing.stores import FIRST, run
from tests.console.browser import WIDE, Page, chromium

# The time of each frame, as a list is scrolled by 120 px a frame.
_SCROLL = """(async (selector, step) => {
    const box = document.querySelector(selector), times = [];
    for (let last = await new Promise(requestAnimationFrame); times.length < 240; ) {
        box.scrollTop += step;
        const now = await new Promise(requestAnimationFrame);
        times.push(now - last);
        last = now;
    }
    return times;
})"""
# By the page's own clock, which starts with the navigation, up to the frame that has the element.
_DRAWN = """(async (selector) => {
    while (!document.querySelector(selector)) await new Promise(requestAnimationFrame);
    await new Promise(requestAnimationFrame);
    return performance.now() / 1000;
})"""


def _one_message(count: int) -> Iterator[bytes]:
    return (delta_line(f"word **{n}**" + (" " if n % 40 else ".\n\n")) for n in range(count))


def _tool_calls(count: int) -> Iterator[bytes]:
    return tool_calls(count // 7 + 1)


def _opens_in(page: Page, url: str, selector: str) -> float:
    """Each time with an empty cache. The last page stays open."""
    times = []
    for n in range(REPEATS):
        assert not n or page("close") == []
        page("open", WIDE)
        page.do("goto", url)
        times.append(page.js(f"{_DRAWN}({selector!r})"))
    return statistics.median(times)


def _scroll(name: str, page: Page, selector: str, step: int) -> None:
    times = page.js(f"{_SCROLL}({selector!r}, {step})")
    report_time(f"{name}, p50", statistics.median(times) / 1000)
    report_time(f"{name}, p95", statistics.quantiles(times, n=20)[-1] / 1000)


async def long_run(count: int = 100_000) -> None:
    for shape, lines in (("one message", _one_message), ("tool calls", _tool_calls)):
        with scratch(), serving("cat", output()) as server, chromium() as page:
            write_output(lines(sized(count)))
            await server.call("/runs", {"prompt": "go", "id": "r"})
            await server.call("/runs/r/events")
            name, url = f"console, {count:,} events of {shape}", f"http://127.0.0.1:{server.port}"
            report_time(f"{name}: open", _opens_in(page, f"{url}/#token={TOKEN}&run=r", ".ending"))
            _scroll(f"{name}: a frame of scrolling", page, ".view .scroller", -120)
            page.tab("Events")
            page.has(".event")
            _scroll(f"{name}: a frame of raw events", page, ".view .scroller", -120)


async def _store_ended_runs(count: int) -> None:
    async def add(key: str) -> None:
        await store.create(run(key), b"", FIRST)
        outcome = Outcome(status="completed")
        await store.commit(
            Commit(key=key, epoch=1, version=0, status="completed", checkpoint=b"", outcome=outcome)
        )
        await store.cleaned(key)

    async with aclosing(store_from_url(None)) as store:
        await store.open()
        await asyncio.gather(*(add(f"run-{n}") for n in range(count)))


async def many_runs(count: int = 10_000) -> None:
    with scratch():
        await _store_ended_runs(sized(count))
        with serving("true") as server, chromium() as page:
            name, url = f"console, {count:,} runs", f"http://127.0.0.1:{server.port}/#token={TOKEN}"
            report_time(f"{name}: open", _opens_in(page, url, ".entry"))
            page.js("""(async () => {
                const { listing } = await import("./console/data/listing.js");
                while (listing.next) await listing.loadOlder();
            })()""")
            _scroll(f"{name}, all loaded: a frame of scrolling", page, ".sidebar .scroller", 120)
            began = time.perf_counter()
            page.fill("Search", f"run-{sized(count) // 2}")
            page.shows(".entry .title", f"run-{sized(count) // 2}")
            report_time(f"{name}, all loaded: search", time.perf_counter() - began)
