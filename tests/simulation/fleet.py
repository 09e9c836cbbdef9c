"""Real hosts, each on a loop of its own, and the crashes, pauses, shutdowns and outages that befall them."""

import asyncio
from collections import Counter

from runjournal import Host, Tool
from runjournal.errors import SandboxUnreachable, StoreUnreachable
from runjournal.host.adoption import DEATHS
from runjournal.host.observer import Observer
from tests.simulation.link import Link
from tests.simulation.loop import Loop
from tests.simulation.programs import SECRET
from tests.simulation.sandbox import Sandbox
from tests.simulation.store import Client

# These come once in a run, and the narrowest windows are around them.
_RARE = ("create", "claim", "write", "launch", "revoke", "stop", "remove")


class Claims(Observer):
    """The claims that some driver knew that it had."""

    def __init__(self):
        self.known = set()

    def claimed(self, record, *, takeover):
        self.known.add((record.key, record.epoch))


class Node:
    """One host's process."""

    def __init__(self, fleet, name, *, adopt):
        world = self._world = fleet.world
        self.name = name
        self.loop = Loop(world.clock, name, world.unexpected)
        self.requests = {}
        self.leaving = False
        self.links = {
            service: Link(world, self.loop, service, error, self._tempt)
            for service, error in (("store", StoreUnreachable), ("sandbox", SandboxUnreachable))
        }
        self.store = Client(world, fleet.server, self.links["store"], name)
        self.sandbox = Sandbox(world, fleet.machine, self.links["sandbox"], name)
        self.host = Host(
            store=self.store, sandbox=self.sandbox, adopt=adopt, on_trouble=self._troubled, **fleet.settings
        )
        self.host.observers.append(fleet.claims)
        self._fleet = fleet
        self._closing = self.loop.create_future()
        self.loop.create_task(self._live())

    def serve(self, request):
        """Run a user's request on this host. The future is for the outside to wait on."""
        task, answered = self.loop.create_task(request(self.host)), self._world.outside.create_future()
        self.requests[task] = answered
        task.add_done_callback(self._answered)
        return task, answered

    def crash(self):
        # Where a lock or a connection tells, the others notice at once.
        if self._world.chance(0.5):
            self._fleet.server.leases.pop(self.store.host_id, None)
        self._end()

    def pause(self):
        self.loop.frozen = True
        self._world.outside.call_later(self._world.delay(self._fleet.lease_s + 2), self._wake)

    def shut_down(self):
        if not self.leaving:
            self.leaving = True
            self._closing.set_result(None)

    async def _live(self):
        while not self.leaving:
            try:
                async with self.host:
                    await self._closing
            except StoreUnreachable:
                await asyncio.sleep(0.2)
        await asyncio.sleep(0)
        left = [task for task in self.loop.tasks if not task.done() and task is not asyncio.current_task()]
        # A request may have tasks of its own.
        if not self.requests:
            self._world.expect(not left, "no task left", f"{self.name}: {[t.get_coro() for t in left]}")
        self._world.expect_equal(self.sandbox.followers, 0, "no process left", f"followers of {self.name}")
        self._world.log(self.name, "exits")
        self._end()

    def _end(self):
        self.loop.dead = True
        for task in list(self.requests):
            self._answered(task)
        self._fleet.replace(self)

    def _wake(self):
        self._world.log(self.name, "wakes")
        self.loop.frozen = False

    def _answered(self, task):
        if answered := self.requests.pop(task, None):
            answered.set_result(None)

    async def _tempt(self, kind):
        world = self._world
        if any(world.strikes("host struck") for _ in range(4 if kind in _RARE else 1)):
            # Before the request leaves, or while it or its reply is on the way.
            world.outside.call_later(world.dice.choice((0, 0.001, 0.02)), self._fleet.strike, self)
            await asyncio.sleep(1e-6)

    def _troubled(self, error):
        if not isinstance(error, StoreUnreachable | SandboxUnreachable):
            self._world.unexpected(f"{self.name} reported", error)


class Fleet:
    def __init__(self, world, server, machine):
        dice = world.dice
        self.world, self.server, self.machine = world, server, machine
        self.nodes = []
        self.claims = Claims()
        self.charges = Counter()
        # By tool call: the approvals that the rule has answered.
        self.ruled = set()
        self.lease_s = dice.choice((0.5, 1.0))
        self.settings = {
            "lease": self.lease_s,
            "max_running": dice.choice((None, None, 1)),
            "secrets": dice.choice((None, {"KEY": SECRET})),
            "on_approval": dice.choice((None, self._rule)),
            "tools": [Tool(self._charge, name="charge")],
        }
        # One more, and a host may rightly fail a run as deadly.
        self._blows = DEATHS
        self._started = 0
        self._closed = False
        for adopt in (True, *(world.chance(0.8) for _ in range(dice.randint(1, 2)))):
            self._start(adopt)

    async def pick(self):
        while not (serving := [node for node in self.nodes if node.host.is_open]):
            await asyncio.sleep(0.1)
        return self.world.dice.choice(serving)

    async def storm(self, duration_s):
        world, dice = self.world, self.world.dice
        gap_s, ends = 0.7 if world.only else dice.choice((0.7, 2, 6)), world.clock.now + duration_s
        while (
            world.only in (None, "store outage")
            and (next_s := dice.expovariate(1 / gap_s)) < ends - world.clock.now
        ):
            await asyncio.sleep(next_s)
            node = await self.pick()
            if not world.only and world.chance(0.6):
                self.strike(node)
                continue
            service, whom = dice.choice(("store", "sandbox")), dice.choice(([node], self.nodes))
            if world.only:
                service, whom = "store", self.nodes
            until = world.clock.now + dice.uniform(0.1, 2)
            world.fault(" ".join(each.name for each in whom), f"{service} outage", f"until {until:.4f}")
            for each in whom:
                each.links[service].down_until = until
        await asyncio.sleep(ends - world.clock.now)
        world.stormy = False
        world.log("world", "the faults stop")

    def strike(self, node):
        if self.world.stormy and self._blows and not (node.loop.dead or node.loop.frozen):
            self._blows -= 1
            blows = {"crash": node.crash, "pause": node.pause, "shutdown": node.shut_down}
            name = self.world.dice.choice(("crash", "crash", "pause", "pause", "shutdown"))
            self.world.fault(node.name, f"host {name}")
            blows[name]()

    def replace(self, node):
        self.nodes.remove(node)
        self.server.clients.remove(node.store)
        self.world.outside.call_later(self.world.delay(1), self._start, True)

    def close(self):
        self._closed = True
        for node in self.nodes:
            node.shut_down()

    def _start(self, adopt):
        if not self._closed:
            self._started += 1
            self.nodes.append(Node(self, f"host{self._started}", adopt=adopt))
            self.world.log(self.nodes[-1].name, f"starts, adopt={adopt}")

    # Both are coroutines, since a plain function would get a real thread.
    async def _charge(self, item: str) -> str:
        self.world.log(asyncio.get_running_loop().name, f"charges {item}")
        self.charges[item] += 1
        await self.world.pause(0.4)
        return f"charged {item}"

    async def _rule(self, approval, caller):
        await self.world.pause(0.1)
        if self.world.chance(0.5):
            self.ruled.add(approval.tool_call_id)
            return True
        return None
