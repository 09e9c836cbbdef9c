"""npm's Durable Streams server, and a proxy before it that loses, holds or answers requests on cue."""

import http.client
import subprocess
import threading
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

from tests.support.tools import TOOLS, need_package, need_program


class Streams:
    """File-backed, so `start` after `kill` has the same streams, on the same port."""

    def __init__(self, folder):
        need_package("@durable-streams/server")
        self.folder, self.port = folder, 0
        self.start()

    def start(self):
        argv = [need_program("node"), TOOLS / "durable-streams.js", str(self.port), self.folder]
        # With the test's environment it would count as a process that a run has left.
        self._process = subprocess.Popen(
            argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env={}
        )
        self.url = self._process.stdout.readline().strip()
        self.port = int(self.url.rpartition(":")[2])

    def kill(self):
        with self._process:
            self._process.kill()

    def request(self, method, name="runs%2Fr", **options):
        return httpx.request(method, f"{self.url}/streams/{name}", timeout=60, verify=False, **options)

    def read(self, name="runs%2Fr"):
        """Its `{"id", "chunk"}` objects, as `--json` prints them, and whether it is closed."""
        reply = self.request("GET", name)
        messages = [] if reply.status_code == 404 else reply.raise_for_status().json()
        assert [(m["v"], m["seq"]) for m in messages] == [(1, n + 1) for n in range(len(messages))]
        return [{"id": m["id"], "chunk": m["chunk"]} for m in messages], "stream-closed" in reply.headers

    def text(self, name="runs%2Fr"):
        return "".join(line["chunk"].get("delta", "") for line in self.read(name)[0])


@dataclass
class Exchange:
    method: str
    path: str
    headers: dict
    body: bytes
    # The server's, once it has been asked.
    status: int | None = None
    reply_bytes: int = 0


class Hold:
    """A rule that keeps back the first request that is `wanted`, or with `every` all, until `release`."""

    def __init__(self, wanted=lambda _: True, *, every=False):
        self.held, self._wanted, self._every, self._released = [], wanted, every, threading.Event()
        self.release = self._released.set

    def __call__(self, exchange):
        if (self._every or not self.held) and self._wanted(exchange):
            self.held.append(exchange)
            self._released.wait()


class Proxy(ExitStack):
    """`rule(exchange)` gives None to pass it on, "drop", "lose reply", or a status and headers to answer."""

    def __init__(self, streams):
        super().__init__()
        self.rule, self.exchanges = None, []
        server = self.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), _Handler))
        server.socket.listen(128)
        server.proxy, server.streams = self, streams
        self.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        self.callback(server.shutdown)

    def go_down(self):
        self.rule = lambda _: (503, {})

    def come_back(self):
        self.rule = None

    def hold(self, *args, **options):
        self.rule = Hold(*args, **options)
        return self.rule

    def answered(self):
        """The server shows an append before it has finished it, and may undo a delete or close until then."""
        return all(exchange.status for exchange in self.exchanges)

    def sent(self, method):
        return [exchange for exchange in self.exchanges if exchange.method == method]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        proxy, body = self.server.proxy, self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        proxy.exchanges.append(exchange := Exchange(self.command, self.path, headers, body))
        verdict = rule(exchange) if (rule := proxy.rule) else None
        with suppress(OSError):
            if isinstance(verdict, tuple):
                self._answer(*verdict, b"")
            elif verdict != "drop":
                reply = self._forward(exchange)
                if verdict != "lose reply":
                    self._answer(*reply)

    do_PUT = do_POST = do_GET

    def _forward(self, exchange):
        connection = http.client.HTTPConnection("127.0.0.1", self.server.streams.port)
        try:
            connection.request(exchange.method, exchange.path, exchange.body, exchange.headers)
            reply = connection.getresponse()
            body = reply.read()
        finally:
            connection.close()
        exchange.status, exchange.reply_bytes = reply.status, len(body)
        return reply.status, {k: v for k, v in reply.getheaders() if k.lower().startswith("stream-")}, body

    def _answer(self, status, headers, body):
        self.send_response_only(status)
        for name, value in {**headers, "content-length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


async def log_of(run):
    return [{"id": event.id, "chunk": event.to_dict()} async for event in run.events()]
