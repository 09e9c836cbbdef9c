"""Queues, deadly runs, unwatched runs, sweeps and pruning. They hold on any store."""

import asyncio
import json
import sys
from contextlib import aclosing
from pathlib import Path

import pytest

from runjournal import Host
from runjournal.errors import EventsPruned, InvalidSetting, SandboxUnreachable, StoreUnavailable
from runjournal.host import cleanup, unwatched
from runjournal.sandboxes import Local
from runjournal.stores import sql, store_from_url
from tests.support.hosting import events_of, first, sh
from tests.support.processes import Gate, eventually, journal_files, processes_of, until
from tests.support.puppets import puppet

pytestmark = pytest.mark.anyio


@pytest.fixture(params=["sqlite", "postgres"], autouse=True)
def store_url(request, home, monkeypatch):
    if request.param == "postgres":
        monkeypatch.setenv("RUNJOURNAL_STORE", request.getfixturevalue("postgres").new_database())


class Unclean(Local):
    failing = True

    async def release(self, place, run, *, destroy):
        if self.failing:
            raise SandboxUnreachable("the daemon is down")


# It dies as it translates the word, as it would of a line that took all its memory.
FRAGILE_HOST = """
import asyncio, os
from runjournal import Host
from runjournal.formats.text import TextTranslator
feed = TextTranslator.feed
TextTranslator.feed = lambda self, lines: os._exit(9) if b"poison" in lines else feed(self, lines)
async def main():
    async with Host() as host:
        await (await host.get("deadly")).ended()
asyncio.run(main())
"""


async def test_a_run_that_kills_each_host_is_failed_and_its_neighbours_are_not(cli, home):
    gate, poison = Gate(), Gate("poison")
    async with Host() as host:
        deadly = await host.start(
            agent=sh(f"echo fine; {poison.sh}; echo poison; sleep 600"), run_id="deadly"
        )
        await first(deadly, "TEXT_MESSAGE_CONTENT")
        for n in range(4):
            await (await host.start(agent=sh(f"{gate.sh}; echo {n}"), run_id=f"r{n}")).started()
    poison.open()
    until(lambda: any(b"poison" in path.read_bytes() for path in home.glob("journals/*/deadly.ndjson")))
    exits = [cli.spawn("-c", FRAGILE_HOST, program=[sys.executable]).wait() for _ in range(7)]
    assert exits == [9] * 6 + [0]
    gate.open()
    async with Host() as host:
        results = [await run.wait() for run in await host.runs()]
        await eventually(lambda: not journal_files(home))
    assert [(each.status, each.text) for each in results[:4]] == [
        ("completed", f"{n}\n") for n in (3, 2, 1, 0)
    ]
    assert (results[4].error.code, results[4].text, processes_of(home)) == ("limit-exceeded", "fine\n", [])
    assert "one host after another died" in results[4].error.message


async def test_an_adopted_queued_run_goes_before_the_newer_ones_of_its_host():
    gate = Gate()
    async with Host(max_running=1, agent=sh(f"cat >>order; echo >>order; {gate.sh}")) as full:
        await (await full.start("first")).started()
        async with Host(max_running=1, agent=full.settings["agent"]) as leaving:
            await (await leaving.start("second")).started()
            old = await leaving.start("old")
        new = [await full.start("new") for _ in range(3)]
        while (await (await full.get(old.id)).refresh()).epoch < 2:
            await asyncio.sleep(0.02)
        gate.open()
        await asyncio.gather(*(run.ended() for run in new))
    assert Path("order").read_text().split()[2:] == ["old", "new", "new", "new"]


async def test_a_viewer_on_any_host_holds_off_the_unwatched_timeout(monkeypatch, home):
    monkeypatch.setattr(unwatched, "RETURN_S", 0)
    async with Host(agent=sh("exec sleep 600"), unwatched_timeout=2) as host, Host(adopt=False) as other:
        asking = await host.start("ask build", agent=puppet())
        await asking.waiting()
        watched = await host.start()
        viewer = asyncio.create_task(events_of(await other.get(watched.id)))
        # Two in a row, so that the watched one has had twice its time.
        for _ in range(2):
            info = await (await host.start()).ended(as_viewer=False)
            assert (info.error.code, info.error.message) == (
                "timeout",
                "the run was stopped after 2 s with no viewer",
            )
        assert [(await run.refresh()).status for run in (watched, asking)] == ["running", "waiting"]
        viewer.cancel()
        assert (await watched.ended(as_viewer=False)).status == "failed"
        assert (await asking.cancel()).status == "cancelled"
        with pytest.raises(InvalidSetting, match="at least 1 second"):
            await host.start(unwatched_timeout=0.1)
    assert processes_of(home) == []


async def test_a_sweep_does_what_no_host_was_there_to_do(cli, home):
    gate = Gate()
    async with Host(agent=sh("exec sleep 600"), sandbox=Unclean(), on_trouble=lambda _: None) as host:
        unclean = await host.start(agent=sh("true"))
        while not (await unclean.refresh()).cleanup_error:
            await asyncio.sleep(0.01)
        await (await host.start(run_id="unwatched", unwatched_timeout=1)).started()
        await (await host.start(run_id="live")).started()
        await (await host.start(run_id="over", agent=sh(f"{gate.sh}; sleep 1.1"))).started()
    gate.open()
    until(lambda: list(home.glob("journals/*/over.exit")))
    swept = json.loads(cli("sweep", "--json", "--older-than", "0s").stdout)
    # A sweep may also come upon the clean-ups that it has just begun.
    assert {**swept, "cleaned": min(swept["cleaned"], 1)} == {
        "ended": 2,
        "live": 1,
        "cleaned": 1,
        "owed": 0,
        "pruned": 3,
    }
    assert [cli.show(name)["status"] for name in ("unwatched", "live", "over")] == [
        "failed",
        "running",
        "completed",
    ]
    assert (len(journal_files(home)), [p.name() for p in processes_of(home)].count("sleep")) == (1, 1)


async def test_a_failed_cleanup_shows_and_is_tried_again(cli, monkeypatch):
    sandbox = Unclean()
    async with Host(agent=sh("true"), sandbox=sandbox, on_trouble=lambda _: None) as host:
        monkeypatch.setattr(cleanup, "_CLEANUP_RETRY_S", 0.3)
        runs = [await host.start(run_id=f"r{n}") for n in range(40)]
        while (await host.stats()).cleanups_failed < 40:
            await asyncio.sleep(0.02)
        said = (await asyncio.to_thread(cli, "doctor")).stdout
        assert b"40 failed and will be tried again, as for run r0: the daemon is down" in said
        sandbox.failing = False
        while (await host.stats()).cleanups_owed:
            await asyncio.sleep(0.02)
        assert [(await run.refresh()).cleanup_error for run in runs] == [None] * 40


async def test_a_prune_goes_a_step_at_a_time_and_one_that_was_cut_off_is_finished(monkeypatch):
    monkeypatch.setattr(sql, "_DELETE_BYTES", 1)
    async with aclosing(store_from_url()) as store:
        await store.open()
        async with Host(store=store) as host:
            old = await host.start(agent=sh("seq 30000"))
            text, change, steps = (await old.wait()).text, store.change, []

            async def counting(statement, *args, **values):
                if statement.startswith("DELETE FROM batches"):
                    steps.append(statement)
                    if len(steps) == 2:
                        assert (await (await host.start(agent=sh("echo live"))).wait()).text == "live\n"
                        raise StoreUnavailable
                return await change(statement, *args, **values)

            store.change = counting
            with pytest.raises(StoreUnavailable):
                await host.prune(0)
            with pytest.raises(EventsPruned):
                await events_of(old)
            assert (await host.prune(3600), await old.text()) == (1, text)
            assert (len(steps) > 7, await store.read(old._record.key, 0)) == (True, [])
