"""The network between one host and the store or the sandbox, with all that can go wrong on it."""

import asyncio
import inspect

_LATE_S = 2.5


class Link:
    """`tempt` is told of each write, so that its host can be struck at just that moment."""

    def __init__(self, world, loop, service, error, tempt):
        self.down_until = 0.0
        self._world = world
        self._loop = loop
        self._service = service
        self._error = error
        self._tempt = tempt
        self._latency_s = world.dice.choice((0.002, 0.02, 0.05))

    @property
    def down(self):
        return self._world.stormy and self._world.clock.now < self.down_until

    async def travel(self):
        await asyncio.sleep(self._world.dice.random() * self._latency_s)

    async def read(self, look):
        """The answer is as old as its journey, or as the pause of its host."""
        failed = self.down or self.strikes("read failed")
        found = None if failed else look()
        await self.travel()
        if failed:
            raise self._trouble()
        return found

    async def write(self, kind, effect):
        """Once it is sent it takes effect, whatever becomes of the caller."""
        world = self._world
        await self._tempt(kind)
        if self.down or self.strikes("write refused", kind):
            await self.travel()
            raise self._trouble()
        late = self.strikes("write late", kind)
        delay_s = world.delay(_LATE_S if late or self.strikes("write slow", kind) else self._latency_s)
        reply = self._loop.create_future()
        world.outside.create_task(self._land(delay_s, effect, reply))
        if late:
            await self.travel()
            raise self._trouble()
        result = await reply
        await self.travel()
        if self.down or self.strikes("reply lost", kind):
            raise self._trouble()
        if isinstance(result, Exception):
            raise result
        return result

    def strikes(self, what, kind=None):
        name = f"{self._service} {what}"
        if struck := self._world.strikes(name):
            self._world.fault(self._loop.name, f"{name}: {kind}" if kind else name)
        return struck

    async def _land(self, delay_s, effect, reply):
        await asyncio.sleep(delay_s)
        try:
            result = effect()
            result = await result if inspect.isawaitable(result) else result
        except Exception as error:
            self._world.unexpected(f"a write to the {self._service} raised", error)
            result = error
        if not reply.done():
            reply.set_result(result)

    def _trouble(self):
        return self._error(f"the simulated {self._service} does not answer")
