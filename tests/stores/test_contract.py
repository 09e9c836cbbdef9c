"""What every store must do."""

import asyncio
from contextlib import aclosing

import pytest
from msgspec.structs import replace

from runjournal.errors import StaleCommit
from runjournal.records import Batch, Commit, Entry, Head, Outcome
from runjournal.stores import store_from_url
from tests.support.translating import record_of

FIRST = Batch(0, 1, b"{}\n", by_host=True)
NEXT = Batch(1, 2, b'{"n":1}\n{"n":"\\u0000"}\n')
STEP = Commit(key="k", epoch=1, version=0, status="running", checkpoint=b"c", batches=[NEXT], session="s")
END = replace(STEP, status="completed", outcome=Outcome(status="completed", exit_code=0), patch=b"\xff")


@pytest.fixture(params=["memory:", "sqlite:runs.db"])
async def store(request):
    async with aclosing(store_from_url(request.param)) as store:
        await store.open()
        await store.renew("a", 60)
        await store.renew("b", 60)
        assert await store.create(record_of(key="k", host="a"), b"prompt\x00", FIRST)
        yield store


async def test_a_commit_stores_events_and_checkpoint_together(store):
    assert await store.commit(STEP) == "running"
    record = await store.get("", "r")
    assert (record.version, record.events, record.checkpoint, record.session) == (1, 3, b"c", "s")
    assert [await store.read("k", seq) for seq in range(4)] == [[FIRST, NEXT], [NEXT], [NEXT], []]
    assert await store.heads(["k", "unknown"]) == [Head("k", "running", 1, 3, 1)]
    assert await store.inbox("k", 0) == Entry(b"prompt\x00", None)


async def test_an_inbox_takes_each_name_once_and_closes_only_when_all_of_it_is_read(store):
    given = [(b"a", "answer 1"), (b"b", None), (b"c", "answer 1"), (b"d", None)]
    outcomes = await asyncio.gather(*(store.append("k", *entry) for entry in given))
    assert sorted(outcomes) == ["repeated", "stored", "stored", "stored"]
    assert ((await store.load("k")).inbox, await store.inbox("k", 4)) == (4, None)
    with pytest.raises(StaleCommit):
        await store.commit(replace(STEP, closes_inbox_at=3))
    await store.commit(replace(STEP, takes=(3, 77), closes_inbox_at=4))
    assert [(await store.inbox("k", number)).offset for number in range(4)] == [None, None, None, 77]
    assert [await store.append("k", b"e", name) for name in (None, "answer 1")] == ["closed", "repeated"]


async def test_an_alias_finds_its_run_for_its_owner_and_goes_with_it(store):
    assert await store.create(record_of(key="k2", id="r2", thread_id="other"), b"", FIRST)
    for key, alias, note in [("k", "x", b"1"), ("k", "x", b"2"), ("k2", "x", b"3"), ("k", "r2", b"4")]:
        await store.add_alias(key, alias, note)
    notes = [await store.alias_note(*named) for named in [("k", "x"), ("k2", "x"), ("k", "r2")]]
    assert notes == [b"1", None, None]
    assert [(await store.get("", name)).key for name in ("r", "x", "r2")] == ["k", "k", "k2"]
    assert await store.get("someone", "x") is None
    await store.commit(END)
    await store.delete("k")
    assert await store.get("", "x") is None


async def test_the_inbox_of_an_ended_run_is_closed(store):
    await store.commit(END)
    assert [await store.append(key, b"a", None) for key in ("k", "unknown")] == ["closed", "closed"]


async def test_an_id_and_a_turn_are_each_taken_once_for_an_owner(store):
    assert not await store.create(record_of(key="k2", thread_id="other"), b"", FIRST)
    assert not await store.create(record_of(key="k2", id="other"), b"", FIRST)
    assert await store.create(record_of(key="k2", owner="someone"), b"", FIRST)
    assert [record.key for record in await store.runs("someone")] == ["k2"]
    assert [record.key for record in await store.runs(None)] == ["k2", "k"]
    assert await store.get("nobody", "r") is None


async def test_of_racing_commits_one_is_stored(store):
    results = await asyncio.gather(*(store.commit(STEP) for _ in range(5)), return_exceptions=True)
    assert sorted(type(result).__name__ for result in results) == ["StaleCommit"] * 4 + ["str"]
    assert await store.read("k", 0) == [FIRST, NEXT]


@pytest.mark.parametrize("how", ["leave", "lapse", "release"])
async def test_a_claim_waits_for_the_holder_and_then_fences_it(store, how):
    assert (await store.orphans(), await store.claim("k", "b")) == ([], None)
    await {
        "leave": lambda: store.leave("a"),
        "lapse": lambda: store.renew("a", -1),
        "release": lambda: store.release("k", 1),
    }[how]()
    assert await store.orphans() == ["k"]
    claimed = await store.claim("k", "b")
    assert (claimed.epoch, claimed.host, await store.orphans()) == (2, "b", [])
    with pytest.raises(StaleCommit):
        await store.commit(STEP)
    await store.release("k", 1)
    assert await store.load("k") == claimed
    assert await store.commit(replace(STEP, epoch=2)) == "running"


async def test_a_cancel_request_holds_until_the_outcome(store):
    await store.request_cancel("k")
    assert await store.commit(STEP) == "cancelling"
    assert await store.commit(replace(END, version=1, batches=[])) == "completed"
    await store.request_cancel("k")
    assert (await store.load("k")).status == "completed"


async def test_an_ended_run_takes_no_claim_or_commit_and_owes_its_cleanup(store):
    await store.commit(END)
    await store.leave("a")
    assert (await store.claim("k", "b"), await store.claim("unknown", "b")) == (None, None)
    with pytest.raises(StaleCommit):
        await store.commit(replace(STEP, version=1))
    assert await store.orphans() == ["k"]
    await store.defer_cleanup("k", "unreachable", 60)
    record = await store.load("k")
    assert (record.cleanup_owed, record.cleanup_error, await store.orphans()) == (True, "unreachable", [])
    await store.cleaned("k")
    await store.defer_cleanup("k", "too late", 0)
    assert ((await store.load("k")).cleanup_owed, await store.orphans()) == (False, [])


async def test_only_an_ended_run_is_pruned_or_deleted(store):
    await store.prune("k", b"[]")
    await store.delete("k")
    assert (await store.read("k", 0), await store.prunable(0)) == ([FIRST], [])
    await store.commit(END)
    assert (await store.prunable(60), len(await store.prunable(0))) == ([], 1)
    await store.prune("k", b"[1]")
    await store.prune("k", b"[2]")
    assert (await store.read("k", 0), await store.prunable(0)) == ([], [])
    assert [await store.attachment("k", name) for name in ("transcript", "patch")] == [b"[1]", b"\xff"]
    await store.delete("k")
    assert (await store.load("k"), await store.inbox("k", 0), await store.attachment("k", "patch")) == (
        None,
    ) * 3


async def test_listing_filters_and_pages(store):
    for n in range(2, 6):
        await store.create(record_of(key=f"k{n}", id=f"r{n}", turn=n, status="queued"), b"", FIRST)

    async def keys(**filters):
        return [record.key for record in await store.runs("", **filters)]

    assert await keys(limit=2) == ["k5", "k4"]
    assert await keys(before=(await store.load("k4")).n, thread_id="t") == ["k3", "k2", "k"]
    assert await keys(statuses=["running"], workdir="/work", agent="agent") == ["k"]
    assert await keys(workdir="/elsewhere") == []


async def test_retiring_a_thread_and_adding_a_turn_to_it_exclude_each_other(store):
    assert not await store.retire("k")
    await store.commit(END)
    as_read, turn = await store.load("k"), record_of(key="k2", id="r2", turn=2)
    assert await store.retire("k")
    assert not await store.create(turn, b"", FIRST, as_read)
    assert await store.create(turn, b"", FIRST, await store.load("k"))
    assert not await store.retire("k")
