"""A real server, and a client of it that costs little, since both share the machine."""

import asyncio
import json
import re
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

import httptools
from websockets.asyncio.client import connect

from benchmarks.measuring import peak_mb

TOKEN = "bench"
TURN = {"messages": [{"role": "user", "content": "go"}]}


class _Exchange(asyncio.Protocol):
    def __init__(self, on_body: Callable[[bytes], object]) -> None:
        self.on_body = on_body
        self.done = asyncio.get_running_loop().create_future()
        self.parser = httptools.HttpResponseParser(self)

    def data_received(self, data: bytes) -> None:
        self.parser.feed_data(data)

    def on_message_complete(self) -> None:
        self.done.set_result(self.parser.get_status_code())

    def connection_lost(self, error: Exception | None) -> None:
        if not self.done.done():
            self.done.set_exception(ConnectionError("the response was cut off"))


class Server:
    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        assert process.stdout
        self._pid = process.pid
        ports = re.findall(rb":(\d+)", process.stdout.readline())
        assert ports, f"{process.args} did not start"
        self.port = int(ports[-1])

    async def call(self, path: str, body: object = None, on_body: Callable[[bytes], object] = len) -> None:
        """A POST if there is a body. `on_body` gets the response as it comes."""
        loop = asyncio.get_running_loop()
        transport, exchange = await loop.create_connection(lambda: _Exchange(on_body), "127.0.0.1", self.port)
        data = b"" if body is None else json.dumps(body).encode()
        head = (
            f"{'POST' if data else 'GET'} {path} HTTP/1.1\r\nHost: bench\r\nContent-Length: {len(data)}\r\n"
        )
        transport.write(f"{head}Authorization: Bearer {TOKEN}\r\n\r\n".encode() + data)
        try:
            status = await exchange.done
            assert status in (200, 202), (path, status)
        finally:
            transport.close()

    async def turn(self, path: str, **fields: str) -> list[bytes]:
        """The whole answer to a prompt, in the pieces that it came in."""
        pieces: list[bytes] = []
        if path.endswith("/ws"):
            url = f"ws://127.0.0.1:{self.port}{path}"
            async with connect(url, subprotocols=[f"bearer.{TOKEN}"], max_size=None, proxy=None) as socket:
                await socket.send(json.dumps(TURN | fields))
                while not pieces or b"RUN_FINISHED" not in pieces[-1]:
                    pieces.append(await socket.recv(decode=False))
        else:
            await self.call(path, TURN | fields, pieces.append)
        return pieces

    def peak_mb(self) -> float:
        return peak_mb(self._pid)


@contextmanager
def listening(*argv: object) -> Iterator[Server]:
    """A program whose first line names its port."""
    with subprocess.Popen(list(map(str, argv)), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            yield Server(process)
        finally:
            process.terminate()


def serving(*command: object, options: Sequence[str] = ()) -> AbstractContextManager[Server]:
    serve = [sys.executable, "-m", "runjournal", "serve", "--port=0", f"--token={TOKEN}", "--format=claude"]
    return listening(*serve, *options, "--", *command)
