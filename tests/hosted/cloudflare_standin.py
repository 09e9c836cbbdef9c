"""deploy/cloudflare's Worker in real workerd, with real Durable Objects, storage and alarms.

Only the edge and the containers are stood in for: workerd's own Docker engine needs a sidecar image from a
registry. Paths in comments are pages of Cloudflare's docs. cloudflare_platform.js is the other half.
"""

import asyncio
import json
import shutil
import socket
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import httpx
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response, StreamingResponse

from tests.hosted.machine import PATH, Machine
from tests.hosted.standin import Box, StandIn
from tests.support.tools import missing

WORKER = Path(__file__).parents[2] / "deploy" / "cloudflare"

_CONFIG = """
using Workerd = import "/workerd/workerd.capnp";
const config :Workerd.Config = (
  sockets = [(name = "edge", service = "main"),
             (name = "ring", service = (name = "main", entrypoint = "ring"))],
  services = [
    (name = "internet", network = (allow = [])),
    (name = "platform", external = (address = "%(platform)s", http = ())),
    (name = "disk", disk = (path = "storage", writable = true)),
    (name = "main", worker = (
      compatibilityDate = "%(date)s",
      modules = [(name = "platform.js", esModule = embed "platform.js"),
                 (name = "worker.js", esModule = embed "worker.js")],
      durableObjectNamespaces = [(className = "Sandbox", uniqueKey = "sandbox", enableSql = true)],
      durableObjectStorage = (localDisk = "disk"),
      bindings = [(name = "PLATFORM", service = "platform"), %(bindings)s]))]);
"""


def need_worker_package(name):
    """A file of the packages that `make tools` installs for the Worker. `name` may be a glob."""
    return next((WORKER / "node_modules").glob(name), None) or missing(f"npm's {name} (run `make tools`)")


class _Failure(Exception):
    """What the Container API throws."""


@dataclass
class _Object:
    """What the platform knows of one Durable Object and its container."""

    name: str
    life: str | None = None
    epoch: int = 0
    events: set = field(default_factory=set)
    active_at: float = 0
    timeout: float | None = None
    alarm: float | None = None
    stored: dict = field(default_factory=dict)
    machine: Machine | None = None
    labels: dict = field(default_factory=dict)
    # Its result is why the container stopped.
    stopped: asyncio.Future | None = None
    # Whether the object has yet to hear that its monitor ended.
    ended: bool = False
    processes: dict = field(default_factory=dict)


class CloudflareStandIn(StandIn):
    # Or "missing", "exits" or "no shell".
    image = "good"
    # workerd.capnp, preventEviction. A pending monitor() may put it off, which nothing should count on.
    evicts_after = 10

    def __init__(self):
        super().__init__()
        self.secret, self._objects, self._started = self.key, {}, 0
        self._workerd = need_worker_package("@cloudflare/workerd-*/bin/workerd")
        self._esbuild = need_worker_package("@esbuild/*/bin/esbuild")

    @property
    def env(self):
        return {"RUNJOURNAL_CLOUDFLARE_URL": self.url, "RUNJOURNAL_CLOUDFLARE_TOKEN": self.key}

    def boxes(self):
        return [
            Box(each.name, "running", each.labels, each.stored.get("deadline", 0) / 1000 or None, machine)
            for each in list(self._objects.values())
            if (machine := each.machine) and machine.running
        ]

    def stored(self):
        """The names of the Durable Objects that hold data or an alarm."""
        return [each.name for each in list(self._objects.values()) if each.stored or each.alarm]

    def refusal(self, scope, status):
        # The edge's own errors are not the Worker's JSON: 1015 is a rate limit, 1101 a Worker that threw.
        return PlainTextResponse(f"error code: {1015 if status == 429 else 1101}", status)

    async def lose(self, box):
        # sandbox/concepts/lifetime: a server's restart may stop an instance at any time.
        await self._stop(self._objects[box.id], "Network connection lost.")

    def unlink(self, box):
        """The container lives on, but `running` turns false (container.c++, Monitor::observe)."""
        self._objects[box.id].ended = True

    async def redeploy(self):
        """sandbox/concepts/lifetime: every Durable Object restarts, and its container runs on."""
        await self._end_workerd()
        await self._start_workerd()

    def advance(self, seconds):
        """From alarm to alarm, so that each rings at its time."""
        target = self._skew + seconds
        while self._skew < target:
            alarms = [each.alarm - time.time() for each in list(self._objects.values()) if each.alarm]
            super().advance(max(0.001, min([target, *alarms]) - self._skew))

    async def tick(self):
        async with self._ticks:
            for each in list(self._objects.values()):
                # sandbox/concepts/lifetime: the timeout runs from the eviction, whatever the container does.
                if not each.events and (idle := self.now() - each.active_at - self.evicts_after) > 0:
                    each.life = None
                    if idle > (each.timeout or 0):
                        await self._stop(each, "Runtime signalled the container to exit: 0")
                if self._skew and each.alarm and each.alarm <= self.now():
                    each.alarm = None
                    with suppress(httpx.TransportError):
                        await self._client.post(self._address("ring"), headers={"name": each.name})

    async def open(self):
        self._ticks = asyncio.Lock()
        self._sockets = {
            name: socket.create_server(("127.0.0.1", 0), backlog=1024) for name in ("edge", "ring")
        }
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        self._client = httpx.AsyncClient(timeout=None, limits=limits, trust_env=False, verify=False)
        (self.folder / "storage").mkdir()
        shutil.copy(Path(__file__).with_name("cloudflare_platform.js"), self.folder / "platform.js")
        await self._start_workerd()

    async def close(self):
        await self._end_workerd()
        for each in self._objects.values():
            each.alarm = None
            await self._stop(each, "Network connection lost.")
        await self._client.aclose()
        for listener in self._sockets.values():
            listener.close()

    async def _start_workerd(self):
        wrangler = json.loads((WORKER / "wrangler.json").read_text())
        build = [self._esbuild, WORKER / wrangler["main"], "--format=esm", "--log-level=error"]
        subprocess.run([*build, f"--outfile={self.folder}/worker.js"], check=True)
        values = {**wrangler["vars"], "IMAGES": {name: name for name in wrangler["containers"][0]["images"]}}
        values |= {} if self.secret is None else {"RUNJOURNAL_TOKEN": self.secret}
        bindings = [f'(name = "{name}", json = {json.dumps(json.dumps(v))})' for name, v in values.items()]
        for each in wrangler["durable_objects"]["bindings"]:
            bindings.append(f'(name = "{each["name"]}", durableObjectNamespace = "{each["class_name"]}")')
        settings = {"platform": self.url.removeprefix("http://"), "date": wrangler["compatibility_date"]}
        (self.folder / "config.capnp").write_text(_CONFIG % {**settings, "bindings": ", ".join(bindings)})
        fds = {name: listener.fileno() for name, listener in self._sockets.items()}
        self._process = await asyncio.create_subprocess_exec(
            *(self._workerd, "serve", "config.capnp", *(f"--socket-fd={n}={fd}" for n, fd in fds.items())),
            cwd=self.folder,
            env={},
            pass_fds=fds.values(),
        )

    async def _end_workerd(self):
        with suppress(ProcessLookupError):
            self._process.kill()
        await self._process.wait()
        for each in self._objects.values():
            each.events.clear()

    def _address(self, name):
        return f"http://127.0.0.1:{self._sockets[name].getsockname()[1]}"

    async def app(self, scope, receive, send):
        request = Request(scope, receive)
        body = await request.body()
        # workers/platform/limits: a request's body on the Free and Pro plans.
        if len(body) > 100_000_000:
            return await PlainTextResponse("413 Payload Too Large", 413)(scope, receive, send)
        url = f"{self._address('edge')}{scope['raw_path'].decode()}?{request.url.query}"
        headers = [pair for pair in scope["headers"] if pair[0] != b"transfer-encoding"]
        try:
            sent = httpx.Request(request.method, url, headers=headers, content=body)
            answer = await self._client.send(sent, stream=True)
        except httpx.TransportError:
            return await self.refusal(scope, 500)(scope, receive, send)
        try:
            kept = {name: value for name, value in answer.headers.items() if name.startswith("content-")}
            # An answer that breaks off in the Worker breaks off for the client.
            with suppress(httpx.TransportError):
                await StreamingResponse(answer.aiter_raw(), answer.status_code, kept)(scope, receive, send)
        finally:
            await answer.aclose()

    async def _serve(self, scope, receive, send):
        if not scope["path"].startswith("/_platform/"):
            return await super()._serve(scope, receive, send)
        verb, name = scope["path"].split("/")[2:]
        options, _, data = (await Request(scope, receive).body()).partition(b"\n")
        options = json.loads(options) | ({"data": data} if data else {})
        try:
            answer = await getattr(self, f"_on_{verb}")(
                self._objects.setdefault(name, _Object(name)), **options
            )
        except _Failure as failure:
            answer = PlainTextResponse(str(failure), 500)
        answer = answer if isinstance(answer, Response) else JSONResponse(answer)
        # Both ends drop an idle connection after 5 s, which would be a race.
        answer.headers["connection"] = "close"
        await answer(scope, receive, send)

    async def _stop(self, it, reason):
        # sandbox/concepts/lifetime: the disk ends with the instance.
        if machine := it.machine:
            it.machine, it.ended = None, True
            it.stopped.set_result(reason)
            await machine.destroy()

    async def _on_enter(self, it, life, event):
        # sandbox/concepts/lifetime: a restarted object has no inactivity timeout.
        if life != it.life:
            it.life, it.epoch, it.timeout, it.ended, it.events = life, it.epoch + 1, None, False, set()
        it.events.add(event)
        ended, it.ended = it.ended, False
        return {"epoch": it.epoch, "running": bool(it.machine), "ended": ended, "skew": self._skew * 1000}

    async def _on_leave(self, it, event, alarm, stored):
        it.events.discard(event)
        it.active_at, it.alarm, it.stored = self.now(), alarm and alarm / 1000, dict(stored)

    async def _on_start(self, it, image, labels=None, **_):
        it.stopped, it.labels, it.ended = asyncio.Future(), labels or {}, False
        if sum(bool(each.machine) for each in self._objects.values()) >= self.quota:
            # @cloudflare/containers, NO_CONTAINER_INSTANCE_ERROR.
            it.stopped.set_result(
                "There is no container instance that can be provided to this Durable Object"
            )
        elif self.image == "missing":
            # workerd's words. The live service's are not documented.
            it.stopped.set_result(f"No such image available named {image}")
        elif self.image == "exits":
            # container.c++, monitor().
            it.stopped.set_result("Container exited with unexpected exit code: 1")
        else:
            self._started += 1
            it.machine = Machine(
                self.folder / f"disk-{self._started}", "/root", ["/workspace", "/runjournal"]
            )
            await it.machine.start()

    async def _on_monitor(self, it):
        raise _Failure(await asyncio.shield(it.stopped))

    async def _on_inspect(self, it):
        return it.machine and {"labels": it.labels, "image": "sandbox"}

    async def _on_destroy(self, it):
        await self._stop(it, "Container exited with unexpected exit code: 137")
        it.ended = False

    async def _on_timeout(self, it, ms):
        # container.c++ has the lower bound, and sandbox/concepts/lifetime the upper.
        if not 0 < ms <= 6 * 3600_000:
            raise _Failure("The inactivity timeout is out of range.")
        it.timeout = ms / 1000

    async def _on_exec(self, it, cmd, stdout, stdin=None, cwd="/", env=None):
        if not (it.machine and it.machine.running):
            raise _Failure("exec() cannot be called on a container that is not running.")
        # sandbox/sdk/migrate/commands: these words, and that a command starts in / with only PATH.
        if self.image == "no shell":
            raise _Failure(f"Command `{cmd[0]}` was not found in the container")
        variables = [f"{name}={value}" for name, value in {"PATH": PATH, **(env or {})}.items()]
        pipes = {"stdin": stdin, "stdout": stdout, "stderr": None}
        pipes = {
            name: subprocess.PIPE if how == "pipe" else subprocess.DEVNULL for name, how in pipes.items()
        }
        process = await it.machine.spawn(["env", "-i", *variables, *cmd], cwd=cwd, **pipes)
        it.processes[process.pid] = process

        async def output():
            # sandbox/concepts/lifetime: an object that streams a response is active.
            it.events.add(process)
            try:
                while process.stdout and (chunk := await process.stdout.read(1 << 18)):
                    yield chunk
            finally:
                it.events.discard(process)
                it.active_at = self.now()
                # sandbox/commands/run-background-processes: a pipe does not outlive its request.
                if process.stdout:
                    process._transport.get_pipe_transport(1).close()

        return StreamingResponse(output(), headers={"pid": str(process.pid)})

    async def _on_write(self, it, pid, data):
        try:
            it.processes[pid].stdin.write(data)
            await it.processes[pid].stdin.drain()
        except ConnectionError as error:
            raise _Failure("Network connection lost.") from error

    async def _on_close(self, it, pid):
        it.processes[pid].stdin.close()

    async def _on_wait(self, it, pid):
        return await it.processes[pid].wait()
