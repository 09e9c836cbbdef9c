import asyncio
import sys
from contextlib import closing
from pathlib import Path

import pytest

from runjournal.watch import FileWatch

# Longer than a test may take, so a wait that ends was woken.
NEVER_S = 3600


async def test_each_write_wakes_every_watcher():
    Path("file").touch()
    with closing(FileWatch("file")) as first, closing(FileWatch("file")) as second:
        FileWatch("file").close()
        for text in "abc":
            waits = asyncio.gather(first.wait(NEVER_S), second.wait(NEVER_S))
            Path("file").write_text(text)
            assert await waits == [None, None]


async def test_a_file_that_cannot_be_watched_is_polled():
    with closing(FileWatch("absent")) as watch:
        assert await watch.wait(NEVER_S) is None


@pytest.mark.skipif(sys.platform != "linux", reason="inotify is Linux's")
def test_watches_share_one_instance_and_give_everything_back():
    def watches():
        fds = [fd for fd in Path("/proc/self/fd").iterdir() if "inotify" in str(fd.resolve())]
        return [Path("/proc/self/fdinfo", fd.name).read_text().count("inotify wd") for fd in fds]

    async def watch_many():
        for n in range(200):
            Path(str(n)).touch()
        opened = [FileWatch(str(n)) for n in range(200)]
        during = watches()
        Path("0").write_text("a")
        Path("1").unlink()
        for watch in opened:
            watch.close()
        return during, watches()

    for _ in range(3):
        assert asyncio.run(watch_many()) == ([200], [0])


async def test_a_flood_is_polled_and_then_watched_again():
    Path("file").touch()
    with closing(FileWatch("file")) as watch:
        for _ in range(50):
            Path("file").write_text("a")
            await asyncio.sleep(0.001)
        assert watch._watch is None
        while watch._watch is None:
            await watch.wait(NEVER_S)
        waiting = asyncio.create_task(watch.wait(NEVER_S))
        Path("file").write_text("b")
        await waiting
