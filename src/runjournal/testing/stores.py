"""What every store must do."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from typing import Any

import pytest
from msgspec.structs import replace

from runjournal.errors import StaleCommit
from runjournal.records import (
    Batch,
    Commit,
    Counts,
    Entry,
    Head,
    Orphan,
    Outcome,
    Owed,
    Place,
    RunRecord,
    Spec,
)
from runjournal.stores import Store

SPEC = Spec(
    agent="agent",
    title="",
    argv=[],
    format="text",
    place=Place("test", "/work", "/j"),
    nonce="",
    fingerprint="",
)
FIRST = Batch(0, 1, b"{}\n", by_host=True)
NEXT = Batch(1, 2, b'{"n":1}\n{"n":"\\u0000\xf0\x9f\x98\x80"}\n')
STEP = Commit(key="k", epoch=1, version=0, status="running", checkpoint=b"c\x00", batch=NEXT, session="s")
END = replace(STEP, status="completed", outcome=Outcome(status="completed", exit_code=0), patch=b"\xff")


def run(key: str, **fields: Any) -> RunRecord:
    """By default it has an id and a thread of its own, and the host `a`."""
    given: dict[str, Any] = {"owner": "", "id": key, "thread_id": key, "turn": 1, "spec": SPEC, "host": "a"}
    return RunRecord(**{**given, "key": key, "status": "running", **fields})


async def loaded(store: Store, key: str = "k") -> RunRecord:
    record = await store.load(key)
    assert record
    return record


def case(check: Callable[[Store], Awaitable[None]]) -> Callable[["StoreContract", Store], None]:
    """It needs no plugin for asyncio. The store has the live hosts `a` and `b`, and `a` holds the run `k`."""

    def test(self: "StoreContract", store: Store) -> None:
        async def main() -> None:
            async with aclosing(store):
                await store.open()
                for host in "ab":
                    await store.renew(host, 60)
                assert await store.create(run("k"), b"prompt\x00", FIRST)
                await check(store)

        asyncio.run(main())

    return test


class StoreContract:
    """Give the subclass a pytest fixture `store`, which returns a new, empty store that is not yet open."""

    @case
    @staticmethod
    async def test_a_commit_stores_events_and_checkpoint_together(store: Store) -> None:
        assert await store.commit(STEP) == "running"
        record = await loaded(store)
        assert (record.version, record.events, record.checkpoint, record.session) == (1, 3, b"c\x00", "s")
        assert (record.spec, await store.get("", "k")) == (SPEC, record)
        assert [await store.read("k", seq) for seq in range(4)] == [[FIRST, NEXT], [NEXT], [NEXT], []]
        assert await store.heads(["k", "unknown"]) == [Head("k", "running", 1, 3, 1)]
        assert await store.inbox("k", 0) == Entry(b"prompt\x00", None)

    @case
    @staticmethod
    async def test_of_racing_commits_one_is_stored_and_the_rest_leave_nothing(store: Store) -> None:
        results = await asyncio.gather(*(store.commit(END) for _ in range(5)), return_exceptions=True)
        assert sorted(type(result).__name__ for result in results) == ["StaleCommit"] * 4 + ["str"]
        assert await store.read("k", 0) == [FIRST, NEXT]

    @case
    @staticmethod
    async def test_many_runs_commit_at_once_and_each_is_judged_alone(store: Store) -> None:
        keys = [f"r{n}" for n in range(300)]
        assert all(await asyncio.gather(*(store.create(run(key), b"", FIRST) for key in keys)))
        await store.request_cancel("r1")
        steps = [
            replace(
                STEP,
                key=key,
                version=int(n % 7 == 0),
                checkpoint=key.encode(),
                session=key if n % 2 else None,
                batch=Batch(1, 1, b'"%d"\n' % n * (1 if n % 11 else 2000)) if n % 17 else None,
            )
            for n, key in enumerate(keys)
        ]
        results = await asyncio.gather(*map(store.commit, [*steps, steps[2]]), return_exceptions=True)
        # The two that are the same may be judged in either order.
        assert {type(results.pop()), type(results[2])} == {str, StaleCommit}
        results[2] = "running"
        for step, result in zip(steps, results, strict=True):
            record, log = await loaded(store, step.key), await store.read(step.key, 0)
            if step.version:
                assert (type(result), record.version, log) == (StaleCommit, 0, [FIRST])
            else:
                assert result == ("cancelling" if step.key == "r1" else "running")
                assert (record.checkpoint, record.session) == (step.checkpoint, step.session)
                assert log == ([FIRST, step.batch] if step.batch else [FIRST])

    @case
    @staticmethod
    async def test_a_repeat_after_a_lost_reply_is_refused_although_it_has_no_events(store: Store) -> None:
        await store.commit(replace(STEP, batch=None))
        with pytest.raises(StaleCommit):
            await store.commit(replace(STEP, batch=None, checkpoint=b"other"))

    @case
    @staticmethod
    async def test_a_long_log_is_read_whole_in_bounded_pages(store: Store) -> None:
        batches = [Batch(n, 1, b"%d" % n * 400_000 + b"\n") for n in range(1, 31)]
        for version, batch in enumerate(batches):
            await store.commit(replace(STEP, version=version, batch=batch))
        read: list[Batch] = []
        while page := await store.read("k", read[-1].end if read else 1):
            assert sum(len(batch.data) for batch in page) < 5_000_000
            read += page
        assert read == batches

    @case
    @staticmethod
    async def test_an_id_and_a_turn_are_each_taken_once_for_an_owner(store: Store) -> None:
        assert not await store.create(run("k2", id="k"), b"", FIRST)
        assert not await store.create(run("k2", thread_id="k"), b"", FIRST)
        racing = [store.create(run(f"o{n}", id="k", owner="other"), b"", FIRST) for n in range(5)]
        assert sorted(await asyncio.gather(*racing)) == [False] * 4 + [True]
        assert [record.owner for record in await store.runs(None)] == ["other", ""]
        assert (len(await store.runs("other")), await store.get("nobody", "k")) == (1, None)

    @case
    @staticmethod
    async def test_each_claim_is_remembered_and_a_refused_one_is_not(store: Store) -> None:
        await store.commit(STEP)
        assert not await store.claim("k", "b")
        await store.release("k", 1)
        assert await store.claim("k", "b")
        first, second = await store.claims("k")
        assert [(each.epoch, each.host, each.seq) for each in (first, second)] == [(1, "a", 1), (2, "b", 3)]
        assert 0 < first.at <= second.at
        assert (await store.claims("k", 1), await store.claims("unknown")) == ([second], [])

    @case
    @staticmethod
    async def test_an_alias_finds_its_run_for_its_owner_and_goes_with_it(store: Store) -> None:
        await store.create(run("k2"), b"", FIRST)
        for key, alias, note in [("k", "x", b"1"), ("k", "x", b"2"), ("k2", "x", b"3"), ("k", "k2", b"4")]:
            await store.add_alias(key, alias, note)
        notes = [await store.alias_note(*named) for named in [("k", "x"), ("k2", "x"), ("k", "k2")]]
        assert (notes, await store.get("someone", "x")) == ([b"1", None, None], None)
        assert [await store.get("", name) for name in ("x", "k2")] == [
            await loaded(store, k) for k in ("k", "k2")
        ]
        await store.commit(END)
        await store.delete("k")
        assert await store.get("", "x") is None

    @case
    @staticmethod
    async def test_a_claim_waits_for_the_holder_and_then_fences_it(store: Store) -> None:
        endings: dict[str, Callable[[], Awaitable[None]]] = {
            "released": lambda: store.release("released", 1),
            "left": lambda: store.leave("left"),
            "lapsed": lambda: store.renew("lapsed", -1),
        }
        for key, let_go in endings.items():
            await store.renew(key, 60)
            await store.create(run(key, host=key), b"", FIRST)
            assert (await store.orphans(), await store.orphans(key), await store.claim(key, "b")) == (
                [],
                [],
                None,
            )
            await let_go()
            assert await store.orphans() == await store.orphans(key) == [Orphan(key, "running", 0)]
            claimed = await store.claim(key, "b")
            assert claimed and (claimed.epoch, claimed.host, await store.orphans()) == (2, "b", [])
            assert claimed.deaths == (key == "lapsed")
            with pytest.raises(StaleCommit):
                await store.commit(replace(STEP, key=key))
            await store.release(key, 1)
            await store.vouch(key, 1)
            assert await store.load(key) == claimed
            assert await store.commit(replace(STEP, key=key, epoch=2)) == "running"
            await store.vouch(key, 2)
            assert (await loaded(store, key)).deaths == 0

    @case
    @staticmethod
    async def test_of_racing_claims_one_wins(store: Store) -> None:
        hosts = [f"h{n}" for n in range(5)]
        for host in hosts:
            await store.renew(host, 60)
        assert (await store.held("a"), await store.held("b")) == ([("k", 1)], [])
        await store.release("k", 1)
        with pytest.raises(StaleCommit):
            await store.commit(STEP)
        claims = await asyncio.gather(*(store.claim("k", host) for host in hosts))
        assert [claim for claim in claims if claim] == [await loaded(store)]

    @case
    @staticmethod
    async def test_a_host_whose_lease_has_lapsed_commits_until_another_claims(store: Store) -> None:
        await store.renew("a", -1)
        assert await store.commit(STEP) == "running"
        again = await store.claim("k", "a")
        assert again and (again.epoch, again.deaths) == (2, 0)

    @case
    @staticmethod
    async def test_a_cancel_request_holds_until_the_outcome(store: Store) -> None:
        await store.request_cancel("k")
        assert await store.commit(STEP) == "cancelling"
        assert await store.commit(replace(END, version=1, batch=None)) == "completed"
        await store.request_cancel("k")
        assert (await loaded(store)).status == "completed"

    @case
    @staticmethod
    async def test_an_inbox_takes_each_name_once_and_closes_only_when_all_of_it_is_read(store: Store) -> None:
        given = [(b"a", "answer 1"), (b"b", None), (b"c", "answer 1"), (b"d", None), (b"e", "answer 1")]
        outcomes = await asyncio.gather(*(store.append("k", *entry) for entry in given))
        assert sorted(outcomes) == ["repeated"] * 2 + ["stored"] * 3
        assert ((await loaded(store)).inbox, await store.inbox("k", 4)) == (4, None)
        with pytest.raises(StaleCommit):
            await store.commit(replace(STEP, closes_inbox_at=3))
        await store.commit(replace(STEP, takes=(3, 77), closes_inbox_at=4))
        entries = [await store.inbox("k", number) for number in range(4)]
        assert [entry.offset for entry in entries if entry] == [None, None, None, 77]
        assert [await store.append("k", b"f", name) for name in (None, "answer 1")] == ["closed", "repeated"]

    @case
    @staticmethod
    async def test_an_ended_run_takes_nothing_more_and_owes_its_cleanup(store: Store) -> None:
        await store.commit(END)
        owed = Owed((await loaded(store)).n, "k", "k", None)
        assert (await store.cleanups(), await store.cleanups(due=False)) == ([], [owed])
        await store.renew("a", -1)
        assert (await store.claim("k", "b"), await store.claim("unknown", "b")) == (None, None)
        assert [await store.append(key, b"a", None) for key in ("k", "unknown")] == ["closed", "closed"]
        with pytest.raises(StaleCommit):
            await store.commit(replace(STEP, version=1))
        assert (await store.orphans(), await store.orphans("k")) == ([], [Orphan("k", "completed", 0)])
        assert (await store.cleanups(), await store.cleanups(owed.n)) == ([owed], [])

        await store.defer_cleanup("k", "unreachable", 60)
        assert await store.cleanups(due=False) == [replace(owed, error="unreachable")]
        record = await loaded(store)
        assert (record.cleanup_owed, record.cleanup_error, await store.cleanups()) == (
            True,
            "unreachable",
            [],
        )
        assert await store.counts() == Counts({"completed": 1}, 1, 1)
        await store.cleaned("k")
        await store.defer_cleanup("k", "too late", 0)
        assert ((await loaded(store)).cleanup_owed, await store.cleanups(due=False)) == (False, [])
        assert await store.counts() == Counts({"completed": 1}, 0, 0)

    @case
    @staticmethod
    async def test_only_a_run_past_its_unwatched_timeout_is_cancelled_for_it(store: Store) -> None:
        for key, timeout_s in (("past", -1), ("waiting", -1), ("recent", 60)):
            await store.create(run(key, spec=replace(SPEC, unwatched_timeout_s=timeout_s)), b"", FIRST)
        await store.commit(replace(STEP, key="waiting", status="waiting"))
        await store.watch(["recent", "unknown"])
        [(key, watched_at)] = (await store.unwatched()).items()
        await store.cancel_unwatched(key, watched_at - 1)
        assert await store.unwatched() == {"past": watched_at}
        await store.cancel_unwatched(key, watched_at)
        assert await store.unwatched() == {}
        assert [(r.key, r.status) for r in await store.runs("") if r.unwatched] == [("past", "cancelling")]

    @case
    @staticmethod
    async def test_only_an_ended_run_is_pruned_or_deleted(store: Store) -> None:
        await store.prune("k", b"[]")
        await store.delete("k")
        assert (await store.read("k", 0), await store.prunable(0)) == ([FIRST], [])
        await store.append("k", b"message", None)
        await store.commit(END)
        assert (await store.prunable(60), await store.prunable(0)) == ([], [await loaded(store)])
        await store.prune("k", b"[1]")
        await store.prune("k", b"[2]")
        assert (await store.read("k", 0), await store.prunable(0), await store.inbox("k", 1)) == (
            [],
            [],
            None,
        )
        assert (await store.attachment("k", "transcript"), await store.attachment("k", "patch")) == (
            b"[1]",
            b"\xff",
        )
        assert (await loaded(store)).pruned and await store.inbox("k", 0)
        await store.delete("k")
        assert [await store.load("k"), await store.inbox("k", 0), await store.attachment("k", "patch")] == [
            None
        ] * 3
        assert await store.create(run("again", id="k", thread_id="k"), b"", FIRST)

    @case
    @staticmethod
    async def test_listing_filters_and_pages(store: Store) -> None:
        for n in range(2, 6):
            await store.create(run(f"k{n}", thread_id="k", turn=n, status="queued"), b"", FIRST)

        async def keys(**filters: Any) -> list[str]:
            return [record.key for record in await store.runs("", **filters)]

        assert await keys(limit=2) == ["k5", "k4"]
        assert await keys(before=(await loaded(store, "k4")).n, thread_id="k") == ["k3", "k2", "k"]
        assert await keys(statuses=["running"], workdir="/work", agent="agent") == ["k"]
        assert await keys(workdir="/elsewhere") == await keys(agent="'\x00") == await keys(statuses=[]) == []

    @case
    @staticmethod
    async def test_retiring_a_thread_and_adding_a_turn_to_it_exclude_each_other(store: Store) -> None:
        assert not await store.retire("k")
        for n in range(20):
            await store.create(run(key := f"first{n}"), b"", FIRST)
            await store.commit(replace(END, key=key))
            turn = run(f"second{n}", thread_id=key, turn=2)
            racing = [store.retire(key), store.create(turn, b"", FIRST, await loaded(store, key))]
            assert sorted(await asyncio.gather(*(racing if n % 2 else racing[::-1]))) == [False, True]
            if (first := await loaded(store, key)).retired:
                assert await store.create(turn, b"", FIRST, first)
            assert not await store.retire(key)
