"""A real server, and a client of it that costs little, since both share the machine."""

import asyncio
import json
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import httptools

TOKEN = "bench"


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
        self.pid = process.pid
        self.port = int(re.findall(rb":(\d+)", process.stdout.readline())[-1])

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
            assert await exchange.done == 200
        finally:
            transport.close()

    def peak(self) -> str:
        status = Path(f"/proc/{self.pid}/status")
        found = re.findall(r"VmHWM:\s*(\d+)", status.read_text()) if status.exists() else []
        return "".join(f", {int(kilobytes) / 1000:.0f} MB" for kilobytes in found)


@contextmanager
def serving(*command: object) -> Iterator[Server]:
    argv = [
        sys.executable,
        "-m",
        "runjournal",
        "serve",
        "--port",
        "0",
        "--token",
        TOKEN,
        "--format",
        "claude",
    ]
    argv += ["--", *map(str, command)]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            yield Server(process)
        finally:
            process.terminate()
