"""The real hosts keep their promises under seeded faults, and the simulation notices when they do not."""

import asyncio
import os
import subprocess
import sys

import pytest

from runjournal.journal.scripts import script
from runjournal.stores import sqlite
from tests.simulation.loop import Loop
from tests.simulation.sandbox import UnknownScript, recognise
from tests.simulation.scenario import simulate
from tests.simulation.sweep import Sweep, without_history
from tests.simulation.world import RATES, World


def broken(result):
    return {promise for promise, _ in result.problems}


@pytest.mark.timeout(300)
def test_the_promises_hold_under_every_kind_of_fault():
    sweep = Sweep()
    for seed in range(300):
        sweep.add(without_history(seed))
    print(sweep)
    failed = [str(result) for result in sweep.failed]
    assert not failed, "\n".join(failed)
    wanted = {*RATES, "store outage", "sandbox outage", "cancel", "viewer reconnect"} - {"host struck"}
    wanted |= {f"host {blow}" for blow in ("crash", "pause", "shutdown")}
    wanted |= {f"racing {what}" for what in ("starts", "answers", "messages", "cancels")}
    wanted |= {
        f"store {fault}: {kind}"
        for fault in ("reply lost", "write late")
        for kind in ("create", "claim", "append", "commit")
    }
    assert not wanted - {*sweep.faults, *(name.partition(":")[0] for name in sweep.faults)}
    assert all(sweep.statuses[status] for status in ("completed", "failed", "cancelled"))


@pytest.mark.parametrize(
    ("check", "only", "harm"),
    [
        (" AND epoch = :epoch AND version = :version", None, "one writer"),
        (" AND epoch = :epoch AND version = :version", "store write late", "transcript"),
        (" AND epoch = :epoch", None, "one writer"),
        (" AND version = :version", "store write late", "transcript"),
    ],
)
def test_it_catches_a_commit_without_its_fence(check, only, harm, monkeypatch):
    dialect = sqlite._dialect

    def unfenced(sql):
        if "checkpoint = :checkpoint" in sql:
            assert check in sql
            sql = sql.replace(check, "")
        return dialect(sql)

    with monkeypatch.context() as patched:
        patched.setattr(sqlite, "_dialect", unfenced)
        results = (simulate(seed, only) for seed in range(300))
        caught = next((result for result in results if harm in broken(result)), None)
    assert caught, "no seed noticed"
    assert f"make simulate SEED={caught.seed}" in str(caught)
    assert not broken(simulate(caught.seed, only))


def test_a_seed_gives_the_same_history_in_any_process():
    seeds = range(15)
    digests = [simulate(seed).digest for seed in seeds]
    assert len(set(digests)) == len(seeds)
    # Backwards, so that what one seed leaves behind would show too.
    code = f"from {simulate.__module__} import simulate\nfor n in {seeds}[::-1]: print(simulate(n).digest)"
    for hash_seed in ("1", "2"):
        printed = subprocess.check_output(
            [sys.executable, "-c", code],
            env={**os.environ, "PYTHONHASHSEED": hash_seed, "PYTHONPATH": os.pathsep.join(sys.path)},
            text=True,
        )
        assert printed.split()[::-1] == digests


def test_a_frozen_process_goes_on_later_and_a_dead_one_does_nothing_more():
    world, done = World(0), []
    frozen, dead = (Loop(world.clock, name, world.unexpected) for name in ("frozen", "dead"))

    async def work(name):
        try:
            await asyncio.sleep(2)
        finally:
            done.append((name, world.clock.now))

    async def story():
        await asyncio.sleep(1)
        frozen.frozen = dead.dead = True
        await asyncio.sleep(4)
        frozen.frozen = False
        await asyncio.sleep(4)

    with world.installed():
        for loop in (frozen, dead):
            loop.create_task(work(loop.name))
        world.clock.run_until(world.outside.create_task(story()).done)
        assert done == [("frozen", 5)]


def test_a_script_that_the_model_lacks_is_refused():
    with pytest.raises(UnknownScript):
        recognise(script(body='touch "$_rj_base.new"', base="/journals/key/run"))


@pytest.mark.parametrize("seed", [2814, 2818, 3594])
def test_late_calls_leave_no_file_and_no_task(seed):
    assert simulate(seed).problems == []
