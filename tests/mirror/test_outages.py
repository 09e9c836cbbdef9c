"""An outage holds up nothing but the mirror, which stays owed until some host has finished it."""

import asyncio
import json
import tracemalloc
from contextlib import contextmanager

from runjournal import Host
from runjournal.errors import SandboxUnreachable
from runjournal.host.mirror import client
from runjournal.host.scheduler import AT_ONCE
from runjournal.stores import SQLiteStore
from tests.mirror.servers import log_of
from tests.support.cli import parse_lines
from tests.support.hosting import Faulty, first, sh
from tests.support.processes import Gate, eventually, journal_files, until

FORTY_MB = "yes $(printf %02000d 0) | head -n 20000"


async def refuse_removal(script):
    if "rm -rf" in script:
        raise SandboxUnreachable("502")


def owed_run(cli, proxy):
    proxy.go_down()
    done = cli("exec", "--id", "r", "--json", "--mirror", proxy.url, "--", "echo", "one")
    proxy.come_back()
    assert b"the server answered 503" in done.stderr
    return parse_lines(done.stdout)


async def owed_count_is(host, count):
    while (await host.stats()).cleanups_owed != count:
        await asyncio.sleep(0.01)


async def test_a_live_run_goes_on_and_its_stream_catches_up(streams):
    streams.kill()
    gate, troubles = Gate(), []
    async with Host(mirror=streams.url, on_trouble=troubles.append) as host:
        run = await host.start(run_id="r", agent=sh(f"echo one; {gate.sh}"))
        await first(run, "TEXT_MESSAGE_CONTENT")
        await eventually(lambda: troubles)
        streams.start()
        await eventually(lambda: streams.text() == "one\n")
        gate.open()
        log = await log_of(run)
    assert (streams.read(), ["cannot connect" in str(error) for error in troubles]) == ((log, True), [True])


def test_it_stays_owed_with_its_reason_until_a_sweep_with_that_mirror(cli, home, streams, proxy):
    log = owed_run(cli, proxy)
    reason = f"not yet mirrored to {proxy.url}/streams/runs%2Fr: the server answered 503"
    assert journal_files(home) == []
    assert reason in cli("doctor").stdout.decode()
    cli("ls")
    for other in ([], ["--mirror", streams.url]):
        assert json.loads(cli("sweep", "--json", *other).stdout)["owed"] == 1
    assert cli("prune", "--older-than", "0").stdout == b"pruned 0 runs\n"
    assert b"not yet mirrored" in cli("rm", "r", status=2).stderr
    assert (cli.show("r")["cleanup_error"], streams.read()) == (reason, ([], False))

    swept = json.loads(cli("sweep", "--json", "--mirror", proxy.url, "--older-than", "0").stdout)
    assert (swept["cleaned"], swept["owed"], swept["pruned"], streams.read()) == (1, 0, 1, (log, True))


def test_force_drops_what_is_owed(cli, proxy):
    owed_run(cli, proxy)
    cli("rm", "r", "--force")
    assert cli("ls", "--json").stdout == b""


def test_a_server_shows_it_and_finishes_it_with_no_reach_to_the_sandbox(cli, serve, home, streams, proxy):
    log = owed_run(cli, proxy)
    (home / "id").unlink()
    proxy.go_down()
    server = serve("--mirror", proxy.url, "--", "cat")
    assert "runjournal_cleanups_failed 1.0" in server.http.get("/metrics").text
    proxy.come_back()
    until(lambda: "runjournal_cleanups_owed 0.0" in server.http.get("/metrics").text)
    assert streams.read() == (log, True)


async def test_a_host_without_the_mirror_ends_the_run_and_then_leaves_it_alone(home, streams):
    class Counting(SQLiteStore):
        rounds = writes = 0

        async def cleanups(self, *args, **options):
            self.rounds += 1
            return await super().cleanups(*args, **options)

        async def change(self, *args, **values):
            self.writes += 1
            return await super().change(*args, **values)

    gate = Gate()
    async with Host(mirror=streams.url) as host:
        await first(await host.start(run_id="r", agent=sh(f"echo one; {gate.sh}")), "TEXT_MESSAGE_CONTENT")
    gate.open()
    await (store := Counting(home / "runs.db")).open()
    async with Host(store=store) as host:
        log = await log_of(run := await host.get("r"))
        while not (await run.refresh()).cleanup_error:
            await asyncio.sleep(0.01)
        store.rounds = store.writes = 0
        await eventually(lambda: store.rounds > 3)
        assert (store.writes, journal_files(home), await run.mirrored()) == (0, [], False)
        async with Host(mirror=streams.url):
            await owed_count_is(host, 0)
    await store.aclose()
    assert streams.read() == (log, True)


async def test_files_that_cannot_be_removed_stay_owed_and_do_not_hold_up_the_stream(home, streams):
    async with Host(sandbox=Faulty(refuse_removal), mirror=streams.url, adopt=False) as host:
        log = await log_of(await host.start(run_id="r", agent=sh("echo one")))
    assert streams.read() == (log, True)
    async with Host(mirror=streams.url, adopt=False) as host:
        assert (await host.get("r")).info.cleanup_error == "502"
        assert ((await host.sweep()).cleaned, journal_files(home)) == (1, [])


async def test_a_server_that_hangs_holds_up_no_run_clean_up_or_shutdown(home, streams, proxy, monkeypatch):
    monkeypatch.setattr(client, "_TIMEOUT_S", 1000)
    monkeypatch.setattr("runjournal.host.cleanup._CLEANUP_RETRY_S", 0.5)
    hold, count = proxy.hold(every=True), 2 * AT_ONCE + 1
    async with Host(agent=sh("echo one"), mirror=proxy.url) as host:
        logs = [await log_of(await host.start(run_id=f"r{n}")) for n in range(count)]
        await eventually(lambda: not journal_files(home))
    assert len(hold.held) == client.AT_ONCE

    # It leaves a run with no mirror that is owed a clean-up, behind all the others.
    async with Host(sandbox=Faulty(refuse_removal), adopt=False) as host:
        await (await host.start(agent=sh("true"))).ended()
    async with Host(mirror=proxy.url) as host:
        await owed_count_is(host, count)
        assert ((await host.stats()).cleanups_failed, (await host.sweep()).owed) == (count, count)
        hold.release()
        await owed_count_is(host, 0)
    assert [streams.read(f"runs%2Fr{n}") for n in range(count)] == [(log, True) for log in logs]


async def test_a_timeout_fails_those_that_queue_behind_it(proxy, monkeypatch):
    monkeypatch.setattr(client, "_TIMEOUT_S", 0.5)
    monkeypatch.setattr(client, "AT_ONCE", 1)
    hold = proxy.hold(every=True)
    async with Host(agent=sh("true"), mirror=proxy.url, adopt=False) as host:
        runs = await asyncio.gather(*(host.start() for _ in range(20)))
        while (await host.stats()).cleanups_failed < len(runs):
            await asyncio.sleep(0.01)
    assert len(hold.held) < len(runs)


@contextmanager
def in_little_memory():
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < 20_000_000
    finally:
        tracemalloc.stop()


async def test_memory_does_not_grow_in_an_outage_or_in_catching_up(streams):
    streams.kill()
    async with Host(mirror=streams.url, adopt=False) as host:
        await (await host.start(agent=sh("true"))).ended()
        with in_little_memory():
            await (run := await host.start(agent=sh(FORTY_MB))).ended()
            streams.start()
            while not await run.mirrored():
                pass


async def test_memory_does_not_grow_with_a_stream_that_must_be_read_whole(streams):
    async with Host(mirror=streams.url, adopt=False) as host:
        await (run := await host.start(run_id="r", agent=sh(FORTY_MB))).ended()
        while not await run.mirrored():
            pass
        await run.remove()
        with in_little_memory():
            await (run := await host.start(run_id="r", agent=sh("true"))).ended()
            while "another run" not in ((await run.refresh()).cleanup_error or ""):
                await asyncio.sleep(0.01)
