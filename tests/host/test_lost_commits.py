"""Commits that a host did not hear of, or that the store lost afterwards."""

import asyncio
import sys
from contextlib import aclosing

import pytest

from runjournal import Host
from runjournal.agents import Command
from runjournal.errors import StoreUnreachable
from runjournal.host.feed import Feed
from runjournal.host.observer import Observer
from runjournal.records import Head
from runjournal.stores import SQLiteStore
from runjournal.testing.stores import run as record

pytestmark = pytest.mark.anyio


async def test_observers_hear_of_an_ending_whose_reply_was_lost():
    heard, released = [], asyncio.Event()

    class Forgetful(SQLiteStore):
        async def commit(self, commit):
            status = await super().commit(commit)
            if commit.outcome:
                raise StoreUnreachable("the reply was lost")
            return status

    class Listener(Observer):
        def committed(self, record, events, seconds, outcome):
            heard.append((events, outcome and outcome.status))

        def released(self, record):
            released.set()

    await (store := Forgetful(None)).open()
    async with aclosing(store), Host(agent=Command(["echo", "hi"]), store=store, on_trouble=print) as host:
        host.observers.append(Listener())
        run = await host.start()
        await run.wait()
        await released.wait()
    # The first event is stored with the record.
    assert sum(events for events, _ in heard) == run.info.events - 1
    assert [status for _, status in heard if status] == ["completed"]


async def test_a_viewer_ends_with_a_run_that_ends_short_of_what_it_has_seen():
    feed = Feed(SQLiteStore(None), record("k", events=10))
    viewer = asyncio.ensure_future(anext(feed.batches(10), "ended"))
    feed.advance(Head("k", "running", 2, 7, 1))
    assert feed.head.events == 10
    feed.advance(Head("k", "failed", 2, 8, 1))
    assert await viewer == "ended"


@pytest.mark.skipif(sys.version_info < (3, 12), reason="eager tasks came with Python 3.12")
async def test_no_commit_is_forgotten_where_tasks_start_eagerly():
    loop = asyncio.get_running_loop()
    loop.set_task_factory(asyncio.eager_task_factory)
    try:
        async with Host(agent=Command(["cat"])) as host:
            runs = await asyncio.gather(*(host.start(word) for word in "abc"))
            assert [(await run.wait()).text for run in runs] == list("abc")
    finally:
        loop.set_task_factory(None)
