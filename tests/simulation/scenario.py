"""One seed's history: hosts and users under faults, then calm, then the checks."""

import asyncio
import hashlib
from collections import Counter
from contextlib import closing
from dataclasses import dataclass

from tests.simulation.checks import STRAY_CLAIM, RunCheck
from tests.simulation.fleet import Fleet
from tests.simulation.loop import at_once
from tests.simulation.machine import Machine
from tests.simulation.store import Server
from tests.simulation.users import Users
from tests.simulation.world import World

# How long each stage of the recovery may take.
_PATIENCE_S = 40


@dataclass
class Result:
    seed: int
    only: str | None
    # The promise that was broken, and how.
    problems: list[tuple[str, str]]
    faults: Counter
    statuses: Counter
    history: list[str]

    @property
    def digest(self):
        return hashlib.sha256("\n".join(self.history).encode()).hexdigest()

    def __str__(self):
        lines = [f"  {promise}: {detail:.2000}" for promise, detail in self.problems[:5]]
        command = f"make simulate SEED={self.seed}" + (f" ONLY='{self.only}'" if self.only else "")
        return "\n".join([f"seed {self.seed} failed; replay it with: {command}", *lines])


def simulate(seed, only=None):
    world = World(seed, only)
    with closing(Server(world)) as server, world.installed():
        try:
            story = world.outside.create_task(Scenario(world, server).play())
            world.clock.run_until(story.done)
            story.result()
        except Exception as error:
            world.unexpected("the simulation stopped", error)
        world.log("world", f"{world.clock.turns} turns, and the dice at {world.dice.random()}")
        statuses = Counter(at_once(server.counts()).by_status)
    return Result(seed, only, world.problems, world.faults, statuses, world.history)


class Scenario:
    def __init__(self, world, server):
        self._world, self._server, self._machine = world, server, Machine(world)
        self._fleet = Fleet(world, server, self._machine)
        self._users = [Users(world, self._fleet, f"run{n}") for n in range(world.dice.randint(1, 3))]
        server.on_ending, self._machine.on_removal = self._ending, self._removing

    async def play(self):
        world, fleet = self._world, self._fleet
        acting = asyncio.gather(*(users.act() for users in self._users))
        await fleet.storm(world.dice.uniform(1.5, 5))
        if await self._until(acting.done):
            acting.result()
            await self._settle()
            for users in self._users:
                RunCheck(world, fleet, users).check()
        else:
            self._report_stuck()
        twice = [item for item, count in fleet.charges.items() if count > 1]
        world.expect_equal(twice, [], "tool calls", "those made twice")

    async def _settle(self):
        world, fleet, machine = self._world, self._fleet, self._machine
        await self._until(lambda: not self._busy())
        if at_once(self._server.counts()).cleanups_failed:
            # Nothing else is going on, so the wait for its next try is skipped.
            world.wall_s += 3600
        await self._until(lambda: not (self._owed() or self._busy()))
        world.expect_equal(self._busy(), [], "no task left", "what is still at work")
        world.expect_equal(self._owed(), [], "no clean-up owed", "the clean-ups")
        # A folder that is made after the clean-up stays, but nothing may be in it.
        left = [path for path in machine.paths() if path not in machine.restaged]
        world.expect_equal(left, [], "no file left", "the sandbox's files")
        for node in fleet.nodes:
            context = node.host._scheduler.context
            held = [*context.feeds, *context.behind_since, *context.slots._taken, *context.slots._waiting]
            world.expect_equal(held, [], "nothing held", f"the feeds and slots of {node.name}")
        fleet.close()
        world.expect(await self._until(lambda: not fleet.nodes), "no task left", "a host does not shut down")

    async def _until(self, done):
        deadline = self._world.clock.now + _PATIENCE_S
        while not done() and self._world.clock.now < deadline:
            await asyncio.sleep(0.1)
        return done()

    def _busy(self):
        busy = ["a late request"] * (self._world.clock.now <= self._world.delayed_until)
        busy += ["a wrapper" for wrapper in self._machine.wrappers if wrapper.alive]
        for node in self._fleet.nodes:
            host = node.host
            if (
                node.leaving
                or node.requests
                or not host.is_open
                or host._scheduler.drivers
                or host._scheduler.creating
            ):
                busy.append(node.name)
        return busy

    def _owed(self):
        return at_once(self._server.cleanups(due=False))

    def _report_stuck(self):
        names = {node.store.host_id: node.name for node in self._fleet.nodes}
        unended = [run for run in at_once(self._server.runs(None)) if not run.ended]
        self._world.expect(unended, "every request is answered", "all runs have ended, but a user waits")
        for run in unended:
            stray = run.host in names and (run.key, run.epoch) not in self._fleet.claims.known
            state = f"{run.status} at epoch {run.epoch}, held by {names.get(run.host)}"
            detail = f"after {_PATIENCE_S} s of calm {run.id} ({run.key[:8]}) is {state}"
            self._world.expect(False, STRAY_CLAIM if stray else "every run ends", detail)

    def _ending(self, key):
        program = self._machine.programs[at_once(self._server.load(key)).id]
        stopped = program.task is None or program.task.done()
        self._world.expect(stopped, "no process left", f"{program.name} ended while its agent worked")

    def _removing(self, folder):
        record = at_once(self._server.load(folder.rpartition("/")[2]))
        self._world.expect(record is None or record.ended, "deleted when safe", f"{folder} of a live run")
