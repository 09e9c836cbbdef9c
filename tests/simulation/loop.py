"""Event loops on one virtual clock. Each stands for a process, which can be frozen or killed."""

import asyncio
import contextvars
import heapq
import itertools
import sys
from collections import deque
from contextlib import contextmanager


class Handle:
    __slots__ = ("args", "callback", "context")

    def __init__(self, callback, args, context):
        self.callback, self.args = callback, args
        self.context = contextvars.copy_context() if context is None else context

    def cancel(self):
        self.callback = self.args = None


class Loop(asyncio.AbstractEventLoop):
    """While it is `frozen`, what falls due waits. Once it is `dead` nothing runs, not even a `finally`."""

    def __init__(self, clock, name, on_error):
        self.name = name
        self.frozen = self.dead = False
        self.ready = deque()
        # Held in order, so that the collector never unwinds those of a dead process.
        self.tasks = {}
        self._clock = clock
        self._on_error = on_error
        clock.loops.append(self)

    def time(self):
        return self._clock.now

    def call_soon(self, callback, *args, context=None):
        self.ready.append(handle := Handle(callback, args, context))
        return handle

    def call_at(self, when, callback, *args, context=None):
        handle = Handle(callback, args, context)
        heapq.heappush(self._clock.timers, (when, next(self._clock.order), self, handle))
        return handle

    def call_later(self, delay, callback, *args, context=None):
        return self.call_at(self._clock.now + delay, callback, *args, context=context)

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coro, **options):
        task = asyncio.Task(coro, loop=self, **options)
        self.tasks[task] = None
        task.add_done_callback(self.tasks.pop)
        return task

    def get_debug(self):
        return False

    def is_running(self):
        return True

    def is_closed(self):
        return False

    def call_exception_handler(self, context):
        self._on_error(f"{self.name}: {context['message']}", context.get("exception"))

    def turn(self):
        """Run what is ready now, as one iteration of asyncio's own loop does."""
        asyncio._set_running_loop(self)
        for _ in range(len(self.ready)):
            if self.frozen or self.dead:
                return
            if (handle := self.ready.popleft()).callback:
                try:
                    handle.context.run(handle.callback, *handle.args)
                except Exception as error:
                    self._on_error(f"{self.name}: a callback raised", error)


class Clock:
    # Far more than any history takes, so it only stops a loop that spins.
    MAX_TURNS = 2_000_000

    def __init__(self):
        self.now = 0.0
        self.turns = 0
        self.loops = []
        self.timers = []
        self.order = itertools.count()

    def run_until(self, done):
        timers = self.timers
        while not done():
            busy = False
            for loop in self.loops:
                if loop.ready and not (loop.frozen or loop.dead):
                    busy = True
                    loop.turn()
            if not busy:
                self.now = max(self.now, timers[0][0])
            while timers and timers[0][0] <= self.now:
                _, _, loop, handle = heapq.heappop(timers)
                loop.ready.append(handle)
            self.turns += 1
            if self.turns > self.MAX_TURNS:
                raise RuntimeError(f"the loops spin at {self.now:.3f} s")

    @contextmanager
    def running(self):
        """On the way out it unwinds every task, so that none is left to run in a later simulation."""
        hooks = sys.get_asyncgen_hooks()
        sys.set_asyncgen_hooks(None, lambda abandoned: asyncio.ensure_future(abandoned.aclose()))
        try:
            yield
        finally:
            try:
                self._unwind()
            finally:
                sys.set_asyncgen_hooks(*hooks)
                asyncio._set_running_loop(None)

    def _unwind(self):
        for _ in range(1000):
            if not any(loop.tasks for loop in self.loops):
                return
            for loop in self.loops:
                loop.frozen = loop.dead = False
                for task in list(loop.tasks):
                    task.cancel()
                loop.turn()


def at_once(coroutine):
    """The result of a coroutine that never waits."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value
    raise AssertionError(f"{coroutine} waited")
