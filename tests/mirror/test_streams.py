"""A stream is its run's log, whatever becomes of requests, replies and the server."""

import shutil
from urllib.parse import unquote

import pytest

from runjournal import Host
from runjournal.host.mirror import MirrorOwed
from tests.mirror.servers import log_of
from tests.support.hosting import first, sh
from tests.support.processes import Gate, eventually


async def halfway(host, streams, **options):
    """A run whose stream has its first line, and the gate before its second."""
    gate = Gate()
    run = await host.start(run_id="r", agent=sh(f"echo one; {gate.sh}; echo two"), **options)
    await eventually(lambda: streams.text() == "one\n")
    return run, gate


async def assert_mirrored(run, streams):
    log = await log_of(run)
    assert await run.mirrored()
    assert streams.read(run.info.mirror_url.rpartition("/")[2]) == (log, True)


@pytest.mark.parametrize("store", ["sqlite", "memory:", "postgres"])
async def test_events_arrive_while_the_run_goes_on_and_the_end_closes_the_stream(streams, store, request):
    url = request.getfixturevalue(store).new_database() if store == "postgres" else None
    troubles = []
    async with Host(
        store=store if ":" in store else url, mirror=streams.url, on_trouble=troubles.append
    ) as host:
        run, gate = await halfway(host, streams)
        assert run.info.mirror_url == f"{streams.url}/streams/runs%2Fr"
        assert (streams.read()[1], await run.mirrored()) == (False, False)
        gate.open()
        log = await log_of(run)
    assert (streams.read(), troubles) == ((log, True), [])


@pytest.mark.parametrize("fault", ["drop", "lose reply", (503, {})])
@pytest.mark.parametrize("period", [2, 3, 4])
async def test_lost_requests_and_replies(streams, proxy, fault, period):
    def rule(exchange):
        return fault if exchange.method != "GET" and len(proxy.sent(exchange.method)) % period == 1 else None

    proxy.rule = rule
    async with Host(mirror=proxy.url) as host:
        log = await log_of(await host.start(run_id="r", agent=sh("seq 20000")))
        await eventually(lambda: streams.read()[1])
    assert streams.read() == (log, True)


async def test_a_lost_reply_to_the_close_leaves_nothing_owed(streams, proxy):
    proxy.rule = lambda exchange: "lose reply" if "stream-closed" in exchange.headers else None
    async with Host(mirror=proxy.url, adopt=False) as host:
        await assert_mirrored(await host.start(agent=sh("echo one")), streams)
    async with Host(adopt=False) as host:
        assert (await host.stats()).cleanups_owed == 0


async def test_a_server_that_does_not_close_with_an_append_is_asked_again(streams, proxy):
    proxy.rule = lambda exchange: exchange.body and exchange.headers.pop("stream-closed", None) and None
    async with Host(mirror=proxy.url) as host:
        await assert_mirrored(await host.start(agent=sh("echo one")), streams)


async def test_a_backlog_goes_in_few_bounded_requests(streams, proxy):
    hold, gate = proxy.hold(), Gate()
    async with Host(mirror=proxy.url) as host:
        run = await host.start(agent=sh(f"seq 50000; head -c 900000 /dev/zero | tr '\\0' x; echo; {gate.sh}"))
        await eventually(gate.reached)
        gate.open()
        await run.ended()
        hold.release()
        await assert_mirrored(run, streams)
    *others, large = sorted(len(exchange.body) for exchange in proxy.sent("POST"))
    assert large < 901_000 and others[-1] < 530_000 and len(others) < 40


@pytest.mark.parametrize("fate", ["restarted", "wiped", "rolled back", "deleted"])
async def test_a_stream_that_the_server_loses_is_made_whole(streams, proxy, tmp_path, fate):
    zero, gate = Gate("zero"), Gate()
    async with Host(mirror=proxy.url) as host:
        run = await host.start(run_id="r", agent=sh(f"echo 0; {zero.sh}; echo 1; {gate.sh}; echo 2"))
        await eventually(lambda: streams.text() == "0\n" and proxy.answered())
        streams.kill()
        shutil.copytree(streams.folder, tmp_path / "backup")
        streams.start()
        zero.open()
        await eventually(lambda: streams.text() == "0\n1\n" and proxy.answered())
        if fate == "deleted":
            streams.request("DELETE").raise_for_status()
        else:
            streams.kill()
            streams.folder = {"wiped": tmp_path / "new", "rolled back": tmp_path / "backup"}.get(
                fate, streams.folder
            )
            streams.start()
        gate.open()
        await assert_mirrored(run, streams)


async def test_a_server_that_has_forgotten_the_producer(streams, proxy):
    async with Host(mirror=proxy.url) as host:
        run, gate = await halfway(host, streams)

        def forget(exchange):
            if exchange.method == "POST":
                exchange.headers["producer-id"] += "-later"

        proxy.rule = forget
        gate.open()
        await assert_mirrored(run, streams)


async def test_a_stream_that_was_closed_early_does_not_count(streams, proxy):
    async with Host(mirror=proxy.url, on_trouble=(troubles := []).append) as host:
        run, gate = await halfway(host, streams)
        await eventually(proxy.answered)
        streams.request("POST", headers={"stream-closed": "true"}).raise_for_status()
        gate.open()
        await run.ended()
        assert not await run.mirrored()
    assert "closed before the run's end" in str(troubles[0])


async def test_every_id_and_owner_has_a_stream_of_its_own(streams):
    ids = ["r", "R", "a/b", "a%2Fb", "~YS9i", "..", "../../owners/o/runs/r", "é ?#&+\\", "/" * 256, "é" * 128]
    pairs = [("", run_id) for run_id in ids] + [(owner, "r") for owner in ("o", "..", "o/runs")]
    async with Host(agent=sh("echo one"), mirror=streams.url) as host:
        runs = [await host.start(owner=o, run_id=i) for o, i in [*pairs, ("/" * 256, "é" * 128)]]
        for run in runs:
            await assert_mirrored(run, streams)
    names = [unquote(run.info.mirror_url.rpartition("/")[2]).split("/") for run in runs]
    assert all(len(name) in (2, 4) and ".." not in name for name in names)
    assert names[len(ids)] == ["owners", "o", "runs", "r"]


@pytest.mark.parametrize("earlier", ["removed", "live in another store", "another program's"])
async def test_a_stream_of_another_run_is_left_alone_and_does_not_count(streams, tmp_path, earlier):
    if earlier == "another program's":
        streams.request("PUT", json=[{"v": 1, "seq": 1, "id": "x", "chunk": {}}]).raise_for_status()
    elif earlier == "removed":
        async with Host(mirror=streams.url) as host:
            await (run := await host.start(run_id="r", agent=sh("echo one"))).ended()
            await run.remove()
    else:
        async with Host(store=tmp_path / "other.db", mirror=streams.url) as host:
            await halfway(host, streams)
    before = streams.read()
    async with Host(mirror=streams.url, on_trouble=(troubles := []).append) as host:
        await (run := await host.start(run_id="r", agent=sh("echo one"))).ended()
        with pytest.raises(MirrorOwed):
            await run.remove()
        assert (streams.read(), "belongs to another run" in str(troubles[0])) == (before, True)
        streams.request("DELETE").raise_for_status()
        await assert_mirrored(run, streams)


async def test_a_late_append_does_not_reach_the_stream_that_has_taken_its_place(streams, proxy, tmp_path):
    async with Host(mirror=streams.url) as host, Host(store=tmp_path / "other.db", mirror=proxy.url) as other:
        late, gate = await halfway(other, streams)
        hold = proxy.hold(lambda exchange: exchange.method == "POST")
        gate.open()
        await eventually(lambda: hold.held)
        streams.request("DELETE").raise_for_status()
        second = Gate("second")
        run = await host.start(run_id="r", agent=sh(f"{second.sh}; echo mine"))
        await first(run, "RUN_STARTED")
        await eventually(lambda: streams.read()[0])
        hold.release()
        await late.ended()
        assert (await late.mirrored(), hold.held[0].status) == (False, 409)
        second.open()
        await assert_mirrored(run, streams)
