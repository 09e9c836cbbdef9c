"""The users of one run. They race each other through random hosts, and note what each was told."""

import asyncio
from collections import defaultdict
from contextlib import aclosing
from dataclasses import dataclass

from runjournal.errors import ApprovalSettled, HostClosed, NotListening, StoreUnreachable
from runjournal.events import Custom
from tests.simulation.loop import at_once
from tests.simulation.programs import OneWay, TwoWay

# The request may or may not have taken effect.
UNSURE = "unsure"


@dataclass
class Answer:
    approved: bool
    reason: str
    # "accepted", "refused" or UNSURE.
    fate: str = UNSURE


class Users:
    def __init__(self, world, fleet, run_id):
        self.run_id = run_id
        self.cancels = world.chance(0.3)
        endless = self.cancels and world.chance(0.5)
        if world.chance(0.5):
            self.program = TwoWay(world, run_id, endless=endless)
        else:
            self.program = OneWay(world, run_id, endless=endless, leaks=bool(fleet.settings["secrets"]))
        fleet.machine.programs[run_id] = self.program
        self.creators = 0
        self.views = []
        # By approval id.
        self.answers = defaultdict(list)
        # By text: "accepted", "refused" or UNSURE.
        self.messages = {}
        self._world = world
        self._fleet = fleet
        self._exists = asyncio.Event()

    async def act(self):
        world, dice, talks = self._world, self._world.dice, isinstance(self.program, TwoWay)
        await world.pause(1.5)
        async with asyncio.TaskGroup() as self._tasks:
            self._race("starts", [self._start() for _ in range(dice.randint(1, 3))])
            await self._exists.wait()
            self._race("cancels", [self._cancel() for _ in range(self.cancels * dice.randint(1, 2))])
            self._race("messages", [self._send(f"message {n}") for n in range(talks * dice.randrange(4))])
            # A command may have no viewer at all until it has ended.
            for number in range(dice.randint(talks, 2)):
                self._tasks.create_task(self._view(answers=talks and not number))
        while not at_once(self._fleet.server.get("", self.run_id)).ended:
            await asyncio.sleep(0.25)
        await self._view(answers=False)

    def _race(self, what, racers):
        if len(racers) > 1:
            self._world.fault("users", f"racing {what}", self.run_id)
        for racer in racers:
            self._tasks.create_task(racer)

    async def _request(self, what, request, patience_s=1.5, *, hang_up=False):
        """What a random host answers, or UNSURE. Unless it hangs up, an abandoned request goes on."""
        node = await self._fleet.pick()
        task, answered = node.serve(request)
        await asyncio.wait([answered], timeout=patience_s)
        result = UNSURE
        if not task.done():
            if hang_up:
                task.cancel()
            task.add_done_callback(lambda _: task.cancelled() or self._result(task))
        else:
            result = self._result(task)
        self._world.log("users", f"{self.run_id} {what} on {node.name} -> {result}")
        if result == UNSURE:
            await self._world.pause(0.2)
        return result

    def _result(self, task):
        try:
            return task.result()
        except (StoreUnreachable, HostClosed):
            pass
        except Exception as error:
            self._world.unexpected(f"a request for {self.run_id} raised", error)
        return UNSURE

    async def _insist(self, what, request):
        while await self._request(what, request, hang_up=self._world.chance(0.5)) == UNSURE:
            pass

    async def _start(self):
        async def start(host):
            run = await host.start(self.program.prompt, run_id=self.run_id, **self.program.settings)
            self.creators += not run.joined
            return "joined" if run.joined else "created"

        await self._world.pause(0.03)
        await self._insist("start", start)
        self._exists.set()

    async def _cancel(self):
        async def cancel(host):
            return (await (await host.get(self.run_id)).cancel(wait=waits)).status

        waits = self._world.chance(0.5)
        await self._world.pause(self._world.dice.choice((0.05, 0.5, 3)))
        self._world.fault("users", "cancel", self.run_id)
        await self._insist("cancel", cancel)

    async def _send(self, text):
        async def send(host):
            try:
                await (await host.get(self.run_id)).send(text, message_id=text if repeatable else None)
            except NotListening:
                # During a cancel a repeat is refused, although its first try may have been taken.
                if not self.cancels:
                    self._settle(text, "refused")
                return "refused"
            self._settle(text, "accepted")
            return "accepted"

        repeatable, self.messages[text] = self._world.chance(0.7), UNSURE
        await self._world.pause(2)
        await (self._insist if repeatable else self._request)(text, send)

    def _settle(self, text, fate):
        known = self.messages[text]
        self._world.expect(known in (UNSURE, fate), "messages", f"{text!r} was {known}, and then {fate}")
        self.messages[text] = fate

    async def _answer(self, approval_id, approved, reason):
        async def answer(host):
            run = await host.get(self.run_id)
            self.answers[approval_id].append(given := Answer(approved, reason))
            try:
                await (run.approve(approval_id) if approved else run.deny(approval_id, reason=reason))
                given.fate = "accepted"
            except ApprovalSettled:
                given.fate = "refused"
            return given.fate

        await self._world.pause(0.1)
        await self._insist(f"answer {approval_id} {approved}", answer)

    def _respond(self, approval_id):
        world, racers = self._world, []
        for number in range(world.dice.randint(1, 3)):
            approved = world.chance(0.5)
            reason = f"reason {approval_id}.{number}" if not approved and world.chance(0.3) else ""
            racers.append(self._answer(approval_id, approved, reason))
        self._race("answers", racers)

    async def _view(self, *, answers):
        world, seen = self._world, []
        self.views.append(seen)

        def viewing(connection, after):
            async def view(host):
                async with aclosing((await host.get(self.run_id)).events(after)) as events:
                    async for event in events:
                        # A frozen host wakes with events for a connection that is long closed.
                        # Any connection may also break within a batch.
                        if connection is not current or world.chance(0.05):
                            return UNSURE
                        receive(event)
                return "ended"

            return view

        def receive(event):
            stored = at_once(self._fleet.server.get("", self.run_id)).events
            world.expect(len(seen) < stored, "viewers", f"{event} is not committed")
            seen.append(event)
            if answers and isinstance(event, Custom) and event.name == "approval.requested":
                world.outside.call_soon(self._respond, event.value["approvalId"])

        while True:
            current, after = object(), seen[-1].id if seen else None
            patience_s = world.dice.uniform(0.1, 2.5)
            if await self._request("view", viewing(current, after), patience_s, hang_up=True) != UNSURE:
                return
            world.fault("users", "viewer reconnect", self.run_id)
