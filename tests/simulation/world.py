"""What the parts of one simulation share: its clock, its dice, its history and what went wrong."""

import asyncio
import gc
import random
import traceback
from collections import Counter
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from tests.simulation.loop import Clock, Loop

# The chance of each fault at each opportunity. A seed turns some off and others up, since a fault that
# comes all the time hides the bugs that need a quiet stretch.
RATES = {
    "store read failed": 0.01,
    "store write refused": 0.02,
    "store write slow": 0.02,
    "store reply lost": 0.04,
    "store write late": 0.03,
    "sandbox read failed": 0.02,
    "sandbox write refused": 0.03,
    "sandbox write slow": 0.03,
    "sandbox reply lost": 0.04,
    "sandbox write late": 0.03,
    "sandbox reply garbled": 0.03,
    "sandbox input cut": 0.03,
    "sandbox stream dropped": 0.08,
    "sandbox process stalled": 0.02,
    "host struck": 0.02,
}


class World:
    """With `only`, the one fault of that name comes often, and nothing else goes wrong."""

    def __init__(self, seed, only=None):
        self.only = only
        self.dice = random.Random(seed)
        self.clock = Clock()
        # All that is not a host runs here: the sandbox, the network and the users.
        self.outside = Loop(self.clock, "outside", self.unexpected)
        self.history = []
        self.problems = []
        self.faults = Counter()
        self.stormy = True
        self.over = False
        self.wall_s = 1_800_000_000.0
        # When the last request or process that was held up goes on.
        self.delayed_until = 0.0
        self._rates = {name: rate * self.dice.choice((0, 0, 1, 3)) for name, rate in RATES.items()}
        if only:
            self._rates = dict.fromkeys(RATES, 0) | {only: 0.3}

    def time(self):
        return self.wall_s + self.clock.now

    def log(self, who, what):
        if not self.over:
            self.history.append(f"{self.clock.now:9.4f} {who:8} {what}")

    def fault(self, who, name, detail=""):
        self.faults[name] += 1
        self.log(who, f"FAULT {name} {detail}")

    def strikes(self, name):
        return self.stormy and self.dice.random() < self._rates[name]

    def chance(self, share):
        return self.dice.random() < share

    def delay(self, most_s):
        delay_s = self.dice.uniform(0, most_s)
        self.delayed_until = max(self.delayed_until, self.clock.now + delay_s)
        return delay_s

    async def pause(self, most_s):
        await asyncio.sleep(self.dice.uniform(0, most_s))

    def expect(self, holds, promise, detail):
        if not holds and not self.over:
            self.problems.append((promise, detail))
            self.log("CHECK", f"{promise}: {detail}")

    def expect_equal(self, found, wanted, promise, what):
        if found != wanted:
            self.expect(False, promise, f"{what}: found {found!r}, wanted {wanted!r}")

    def unexpected(self, where, error):
        trace = "".join(traceback.format_exception(error, limit=-4)) if error else ""
        self.expect(False, "no unexpected error", f"{where}\n{trace}")

    @contextmanager
    def installed(self):
        """Stand in for each source of time and chance. The collector is one too, so it waits."""

        async def to_thread(function, /, *args, **kwargs):
            await self.pause(0.05)
            return function(*args, **kwargs)

        stand_ins = {
            "time.time": self.time,
            "time.monotonic": self.outside.time,
            "time.perf_counter": self.outside.time,
            "os.urandom": self.dice.randbytes,
            "asyncio.to_thread": to_thread,
        }
        with ExitStack() as stack:
            gc.disable()
            stack.callback(gc.enable)
            for name, stand_in in stand_ins.items():
                stack.enter_context(patch(name, stand_in))
            stack.enter_context(self.clock.running())
            try:
                yield
                # A task whose error nobody read says so only when it is collected.
                gc.collect(0)
            finally:
                self.over = True
