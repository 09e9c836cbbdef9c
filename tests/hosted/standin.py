"""What the providers' stand-ins share: a loopback server, a clock, a record of calls, and faults to order."""

import asyncio
import random
import re
import socket
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import uvicorn


@dataclass
class Call:
    at: float
    # As "POST /sandboxes?limit=1".
    line: str
    answered_bytes: int = 0


@dataclass
class Box:
    """A sandbox that exists. `state` is running, paused or stopped. `ends_at` is by the stand-in's clock."""

    id: str
    state: str
    labels: dict
    ends_at: float | None
    machine: object


class StandIn:
    """A subclass gives `app`, `env`, `boxes`, `refusal`, `tick`, `lose` and `close`."""

    key = "the-providers-key-0123456789"
    # How many sandboxes may run at once.
    quota = 1000

    def __init__(self):
        self.calls, self._faults, self._skew = [], [], 0.0
        self.failed, self._draw = 0, lambda: None

    async def app(self, scope, receive, send):
        """The provider's protocol, as ASGI."""
        raise NotImplementedError

    @property
    def env(self):
        """The variables that give a client the address and the key."""
        raise NotImplementedError

    def boxes(self):
        raise NotImplementedError

    def refusal(self, scope, status):
        """An ASGI app that answers 429 or a 5xx as the provider would on this route."""
        raise NotImplementedError

    async def tick(self):
        """Does what is due by `now()`."""
        raise NotImplementedError

    async def lose(self, box):
        """The provider loses a sandbox, files and all."""
        raise NotImplementedError

    async def open(self): ...

    async def close(self):
        raise NotImplementedError

    def now(self):
        return time.time() + self._skew

    def advance(self, seconds):
        self._skew += seconds
        self.do(self.tick())

    def do(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def fail(self, pattern, *statuses, done=False):
        """The next calls whose line matches get these answers. With `done` they take effect all the same."""
        self._faults += [(pattern, status, done) for status in statuses]

    def fail_some(self, status, *, done, seed):
        """From now on, about one call in five."""
        dice = random.Random(seed)
        self._draw = lambda: ("", status, done) if dice.random() < 0.2 else None

    @property
    def faults_left(self):
        return len(self._faults)

    def __enter__(self):
        self._temporary = tempfile.TemporaryDirectory(prefix="standin-")
        self.folder = Path(self._temporary.name)
        listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        settings = {"lifespan": "off", "log_config": None, "access_log": False, "interface": "asgi3"}
        self._server = uvicorn.Server(uvicorn.Config(self._serve, timeout_graceful_shutdown=1, **settings))
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.do(self.open())
        self._serving = asyncio.run_coroutine_threadsafe(self._server.serve([listener]), self._loop)
        self._ticking = asyncio.run_coroutine_threadsafe(self._keep_time(), self._loop)
        return self

    def __exit__(self, *_):
        self._ticking.cancel()
        self.do(self.close())
        self._server.should_exit = True
        self._serving.result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self._temporary.cleanup()

    async def _keep_time(self):
        while True:
            await self.tick()
            await asyncio.sleep(0.05)

    async def _serve(self, scope, receive, send):
        query = f"?{scope['query_string'].decode()}" if scope["query_string"] else ""
        self.calls.append(
            call := Call(time.monotonic(), f"{scope.get('method', 'WS')} {scope['path']}{query}")
        )

        async def counted(message):
            call.answered_bytes += len(
                message.get("body") or message.get("bytes") or message.get("text") or ""
            )
            await send(message)

        async def dropped(message): ...

        if fault := next((each for each in self._faults if re.search(each[0], call.line)), None):
            self._faults.remove(fault)
        elif not (fault := self._draw()):
            return await self.app(scope, receive, counted)
        self.failed += 1
        if fault[2]:
            await self.app({**scope, "unheard": True}, receive, dropped)
        await self.refusal(scope, fault[1])(scope, receive, counted)
