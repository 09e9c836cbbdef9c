"""Trouble on the host's side delays a run, and never changes it."""

import asyncio
import itertools
import sqlite3
import threading
from contextlib import aclosing, closing
from pathlib import Path

import pytest

from runjournal import Host
from runjournal.errors import SandboxGone, SandboxUnreachable, StoreUnavailable
from runjournal.formats.text import TextTranslator
from runjournal.sandboxes import Capabilities
from runjournal.stores import SQLiteStore
from tests.support.agui import text_of
from tests.support.hosting import Faulty, events_of, first, sh
from tests.support.processes import Gate, eventually, journal_files

SCRIPT = "echo x >>launches; for n in 1 2 3; do echo $n; sleep 0.05; done"


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr("runjournal.host.driver._RETRY_S", (0.001, 0.01))
    monkeypatch.setattr("runjournal.host.cleanup._CLEANUP_RETRY_S", 0)


async def assert_undisturbed(home, **options):
    troubles = []
    async with Host(agent=sh(SCRIPT), on_trouble=troubles.append, **options) as host:
        run = await host.start()
        events = await events_of(run)
        await eventually(lambda: not journal_files(home))
    assert (text_of(events), len(events), run.status) == ("1\n2\n3\n", 7, "completed")
    assert Path("launches").read_text() == "x\n"
    return troubles


@pytest.mark.parametrize("stored", [True, False], ids=["reply lost", "write lost"])
async def test_every_other_commit_fails(home, stored):
    class Flaky(SQLiteStore):
        failing = itertools.cycle([True, False])

        async def commit(self, commit):
            fail = next(self.failing)
            status = await super().commit(commit) if stored or not fail else None
            if fail:
                raise StoreUnavailable("no reply")
            return status

    async with aclosing(Flaky("runs.db")) as store:
        await store.open()
        assert {str(trouble) for trouble in await assert_undisturbed(home, store=store)} == {"no reply"}


@pytest.mark.parametrize("first_failure", range(6))
async def test_a_polled_sandbox_is_unreachable_three_times(home, first_failure):
    calls = itertools.count()

    async def before(script):
        if 0 <= next(calls) - first_failure < 3:
            raise SandboxUnreachable("502")

    sandbox = Faulty(before)
    sandbox.capabilities = Capabilities(
        background_processes=True, killable_processes=False, durable_filesystem=True
    )
    await assert_undisturbed(home, sandbox=sandbox)
    assert next(calls) > first_failure + 3


async def test_a_follower_that_keeps_dropping(home):
    class Dropping(Faulty):
        async def stream(self, script):
            async with aclosing(super().stream(script)) as stream:
                yield (await anext(stream))[:70]

    await assert_undisturbed(home, sandbox=Dropping(lambda _: asyncio.sleep(0), direct_reads=False))


async def test_a_sandbox_that_is_gone_ends_the_run_with_its_events_kept():
    gone = asyncio.Event()

    async def before(script):
        if gone.is_set():
            raise SandboxGone("the container is gone")

    async with Host(agent=sh(f"echo one; {Gate().sh}"), sandbox=Faulty(before, direct_reads=False)) as host:
        run = await host.start()
        await first(run, "TEXT_MESSAGE_CONTENT")
        gone.set()
        result = await run.wait()
    assert (result.error.code, result.error.message, result.text) == (
        "sandbox-lost",
        "the container is gone",
        "one\n",
    )


async def test_a_failed_clean_up_stays_owed_until_a_host_confirms_it(home):
    async def before(script):
        if "rm -rf" in script:
            raise SandboxUnreachable("502")

    async with Host(agent=sh("true"), sandbox=Faulty(before), adopt=False) as host:
        await (await host.start(run_id="r")).ended()
    async with Host(adopt=False) as host:
        run = await host.get("r")
        assert (run.info.cleanup_owed, run.info.cleanup_error, len(journal_files(home))) == (True, "502", 1)
        assert ((await run.refresh()).cleanup_owed, journal_files(home)) == (False, [])


@pytest.mark.parametrize("cause", ["a newer runjournal", "cannot reach its"])
async def test_a_run_that_this_host_cannot_drive_is_served_but_not_claimed(home, cause):
    async with Host(agent=sh(f"echo one; {Gate().sh}")) as host:
        await first(await host.start(run_id="r"), "TEXT_MESSAGE_CONTENT")
    if cause == "cannot reach its":
        (home / "id").unlink()
    else:
        with closing(sqlite3.connect(home / "runs.db")) as db, db:
            db.execute("""UPDATE runs SET checkpoint = CAST('{"version":99}' AS BLOB)""")
    troubles = []
    async with Host(on_trouble=troubles.append) as host:
        run = await host.get("r")
        assert (await first(run, "TEXT_MESSAGE_CONTENT")).delta == "one\n"
        assert ((await run.refresh()).epoch, run.status) == (1, "running")
    assert cause in str(troubles[0])


async def test_a_release_that_fails_is_tried_again():
    class Flaky(SQLiteStore):
        failures = 3

        async def release(self, key, epoch):
            if self.failures:
                self.failures -= 1
                raise StoreUnavailable("no reply")
            await super().release(key, epoch)

    gate = Gate()
    async with Host(agent=sh(gate.sh), store="runs.db") as host:
        await host.start(run_id="r")
    async with aclosing(Flaky("runs.db")) as store:
        await store.open()
        async with (
            Host(store=store, adopt=False, on_trouble=lambda error: 1 / 0) as a,
            Host(store="runs.db", adopt=False) as b,
        ):
            await (await a.get("r")).refresh()
            gate.open()
            assert (await (await b.get("r")).ended()).status == "completed"


async def test_a_damaged_record_does_not_keep_other_runs_from_a_host(home):
    gate, troubles = Gate(), []
    async with Host(agent=sh(gate.sh)) as host:
        await host.start(run_id="bad")
        await host.start(run_id="good")
    with closing(sqlite3.connect(home / "runs.db")) as db, db:
        db.execute("UPDATE specs SET spec = 'junk' WHERE run = 1")
    gate.open()
    async with Host(on_trouble=troubles.append) as host:
        assert (await (await host.get("good")).ended()).status == "completed"
    assert ["is damaged" in str(trouble) for trouble in troubles] == [True]


async def test_a_line_that_is_slow_to_translate_does_not_stop_the_host(monkeypatch):
    began, go_on = threading.Event(), threading.Event()

    def slowly(self, lines, feed=TextTranslator.feed):
        began.set()
        assert go_on.wait(20)
        feed(self, lines)

    monkeypatch.setattr(TextTranslator, "feed", slowly)
    async with Host(agent=sh("head -c 3000000 /dev/zero | tr '\\0' x; echo")) as host:
        run = await host.start()
        await eventually(began.is_set)
        go_on.set()
        assert len((await run.wait()).text) == 3_000_001
