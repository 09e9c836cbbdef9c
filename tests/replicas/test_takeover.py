"""Real hosts on one PostgreSQL, directly and through PgBouncer."""

import asyncio
import signal
import sys
from collections import Counter
from pathlib import Path

import pytest

from runjournal import Host
from runjournal.sandboxes import Local
from runjournal.stores import store_from_url
from tests.support.cli import chunks, parse_lines, read_until
from tests.support.hosting import events_of, first, sh
from tests.support.processes import Gate, eventually, journal_files, processes_of
from tests.support.puppets import puppet, tools_run

pytestmark = pytest.mark.anyio

# It drives these runs with a short lease, and prints a line once all have started.
HOST = """
import asyncio, sys
from runjournal import Host
from runjournal.agents import Command
async def main():
    async with Host(store=sys.argv[1], lease=1, agent=Command(["sh", "-c", sys.argv[2]])) as host:
        for n in range(int(sys.argv[3])):
            await (await host.start(run_id=f"r{n}")).started()
        print(flush=True)
        await asyncio.Future()
asyncio.run(main())
"""


def real_host(cli, url, script, runs=1):
    process = cli.spawn("-c", HOST, url, script, runs, program=[sys.executable])
    assert process.stdout.readline() == b"\n", process.stderr.read()
    return process


def text_of(events):
    return "".join(event.get("delta", "") for event in events)


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
async def test_a_host_that_is_killed_or_frozen_in_full_flow_holds_nobody_up(cli, url, home, fate):
    script = 'echo >>launches; n=0; until [ -e done ]; do echo $((n += 1)); sleep 0.002; done; echo "last $n"'
    process = real_host(cli, url, script, runs=5)
    async with Host(store=url) as host:
        runs = [await host.get(f"r{n}") for n in range(5)]
        viewers = [asyncio.create_task(events_of(run)) for run in runs]
        for run in runs:
            await first(run, "TEXT_MESSAGE_CONTENT")
        process.send_signal(fate)
        for run in runs:
            while (await run.refresh()).epoch < 2:
                await asyncio.sleep(0.02)
        process.send_signal(signal.SIGCONT)
        Path("done").touch()
        for run, events in zip(runs, await asyncio.gather(*viewers), strict=True):
            *numbers, last = text_of(events).splitlines()
            assert numbers == [str(n) for n in range(1, int(last.split()[1]) + 1)]
            assert (run.status, await events_of(run)) == ("completed", events)
        await eventually(lambda: not journal_files(home))
    assert Path("launches").read_text() == "\n" * 5


async def test_the_runs_of_a_dead_host_spread_over_the_living(cli, postgres):
    url = postgres.new_database()
    process = real_host(cli, url, "exec sleep 600", runs=36)
    async with Host(store=url) as a, Host(store=url) as b, Host(store=url) as c:
        process.kill()
        while len(
            hosts := Counter(run._record.host for run in await a.runs() if run.info.epoch > 1)
        ) == 0 or (hosts.total() < 36):
            await asyncio.sleep(0.05)
        assert [4 <= (await host.stats()).driving <= 20 for host in (a, b, c)] == [True] * 3, hosts


async def test_a_host_serves_answers_and_cancels_runs_that_it_cannot_drive(url, monkeypatch):
    troubles = []
    async with Host(store=url, agent=puppet()) as near, Host(store=url, on_trouble=troubles.append) as far:
        monkeypatch.setattr(far._scheduler.reach, "find", lambda record: None)
        await near.start("ask build\ngate gate", run_id="r")
        run = await far.get("r")
        await run.waiting()
        await run.approve()
        await run.send("never taken")
        await eventually(Gate().reached)
        assert (await run.cancel()).status == "cancelled"
        assert await events_of(run) == await events_of(await near.get("r"))
    assert (tools_run(), run.info.epoch, troubles) == (["build"], 1, [])


@pytest.mark.parametrize("pooled", [False, True], ids=["direct", "pgbouncer"])
async def test_an_outage_pauses_runs_and_their_viewers_and_moves_none(cli, own_postgres, home, pooled):
    url, gate, troubles = own_postgres.new_database(pooled=pooled), Gate(), []
    agent = sh(f"echo before; {gate.sh}; echo during; until [ -e done ]; do sleep 0.02; done; echo after")
    settings = {"store": url, "agent": agent, "lease": 3, "on_trouble": troubles.append}
    async with Host(**settings) as a, Host(**settings) as b:
        runs = [await a.start(run_id="a"), await b.start(run_id="b")]
        viewers = [asyncio.create_task(events_of(await host.get(name))) for host in (a, b) for name in "ab"]
        waiter = asyncio.create_task(runs[0].wait())
        command = cli.spawn("attach", "a", "--json", "--store", url)
        seen = await asyncio.to_thread(read_until, command, lambda event: "delta" in event)

        await asyncio.to_thread(own_postgres.stop, crash=True)
        gate.open()
        # Until every lease has lapsed.
        began = asyncio.get_running_loop().time()
        while not troubles or asyncio.get_running_loop().time() < began + 3.5:
            await asyncio.sleep(0.1)
        await asyncio.to_thread(own_postgres.start)
        for run in runs:
            await first(run, "TEXT_MESSAGE_CONTENT")
        Path("done").touch()

        seen += parse_lines((await asyncio.to_thread(command.communicate))[0])
        for events in (*await asyncio.gather(*viewers), chunks(seen)):
            assert (text_of(events), events[-1]["type"]) == ("before\nduring\nafter\n", "RUN_FINISHED")
        assert ((await waiter).status, [(await run.refresh()).epoch for run in runs]) == ("completed", [1, 1])
        await eventually(lambda: not journal_files(home))
    assert (command.returncode, processes_of(home)) == (0, [])


async def test_an_idle_host_asks_the_same_questions_for_many_runs_as_for_one(postgres):
    store, asked = store_from_url(postgres.new_database()), Counter()
    await store.open()
    fetch = store._db.fetch

    async def counting(sql, arguments):
        asked[sql] += 1
        return await fetch(sql, arguments)

    async def statements():
        """Those of the next six polls."""
        asked.clear()
        while not any("events, inbox FROM" in sql and count >= 6 for sql, count in asked.items()):
            await asyncio.sleep(0.01)
        return dict(asked)

    store._db.fetch = counting
    async with Host(store=store, agent=sh("exec sleep 600"), sandbox=Local(), diff=False) as host:
        await (await host.start()).started()
        one = await statements()
        await asyncio.gather(*[(await host.start()).started() for _ in range(60)])
        many = await statements()
    await store.aclose()
    assert (many.keys(), sum(many.values()) < 60) == (one.keys(), True)


async def test_a_start_whose_caller_gives_up_leaves_no_run_without_a_driver(postgres):
    async with Host(store=postgres.new_database(), agent=sh('echo "$KEY"')) as host:
        create, begun = host._store.create, asyncio.Event()

        async def watched(*args):
            begun.set()
            return await create(*args)

        host._store.create = watched
        start = asyncio.create_task(host.start(run_id="r", secrets={"KEY": "hunter2"}))
        await begun.wait()
        start.cancel()
        while not (runs := await host.runs()):
            await asyncio.sleep(0.01)
        assert (await runs[0].wait()).text == "***\n"
