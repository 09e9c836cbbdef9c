"""Real server processes on loopback."""

import json
import re
from contextlib import ExitStack
from pathlib import Path

import httpx

TOKEN = "test-token"
AUTH = {"authorization": f"Bearer {TOKEN}"}


def run_input(prompt="hi", run_id="r", thread_id="t"):
    return {
        "threadId": thread_id,
        "runId": run_id,
        "messages": [{"id": "u", "role": "user", "content": prompt}],
    }


def sse_events(lines):
    """`{"id", "chunk"}` for each event, as `--json` prints them."""
    event_id = None
    for line in lines:
        if line.startswith("id: "):
            event_id = line[4:]
        elif line.startswith("data: "):
            yield {"id": event_id, "chunk": json.loads(line[6:])}
            event_id = None


def read_sse(response):
    assert (response.status_code, response.headers["content-type"]) == (
        200,
        "text/event-stream; charset=utf-8",
    )
    return list(sse_events(response.iter_lines()))


class Server(ExitStack):
    """`runjournal serve ARGS`. `start` again after a kill or stop, and it has the same port."""

    def __init__(self, cli, *args, **options):
        super().__init__()
        self._cli, self._args, self._options = cli, args, options
        self.log_path = Path.home() / f"server-{id(self)}.log"
        self.port = 0
        self.start()
        self.url, self.ws_url = f"http://127.0.0.1:{self.port}", f"ws://127.0.0.1:{self.port}/chat/ws"
        self.http = self.enter_context(httpx.Client(base_url=self.url, headers=AUTH, timeout=60))

    def start(self):
        with self.log_path.open("ab") as log:
            args = ("serve", "--port", self.port, "--token", TOKEN, *self._args)
            self.process = self._cli.spawn(*args, stderr=log, **self._options)
        said = self.process.stdout.readline().decode()
        assert "serving on" in said, self.log_path.read_text()
        self.port = int(re.search(r":(\d+)$", said)[1])

    def kill(self):
        self.process.kill()
        self.process.wait()

    def logs(self):
        return [json.loads(line) for line in self.log_path.read_text().splitlines()]
