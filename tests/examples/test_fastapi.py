"""The FastAPI example as a real uvicorn process, with a scripted `claude`."""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from hashlib import sha256
from itertools import takewhile
from pathlib import Path

import httpx
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tests.support.agui import assert_valid, text_of
from tests.support.cli import chunks
from tests.support.processes import until
from tests.support.server import read_sse, run_input, sse_events
from tests.support.tools import need_program

EXAMPLE = Path(__file__).parents[2] / "examples" / "fastapi"
TENANTS = ("tenant-a", "tenant-b")

# Its prompt is a shell script, and each line that this prints is a piece of its answer.
CLAUDE = """
import json, subprocess, sys

def send(**message):
    print(json.dumps(message), flush=True)

for given in map(json.loads, sys.stdin):
    if given["type"] == "control_request":
        send(type="control_response", response={"subtype": "success", "request_id": given["request_id"]})
        continue
    script = ["sh", "-c", given["message"]["content"]]
    for line in subprocess.Popen(script, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True).stdout:
        delta = {"type": "text_delta", "text": line}
        send(type="stream_event", event={"type": "content_block_delta", "index": 0, "delta": delta})
    send(type="result", subtype="success", is_error=False)
"""


class Gate:
    """A point at which a script waits for the test. A jailed agent can write only to its own folders."""

    def __init__(self, name="gate"):
        self._name = name
        self.sh = f": >{name}.reached; until [ -e {name} ]; do sleep 0.02; done"

    def reached(self):
        return next(Path(os.environ["RUNJOURNAL_HOME"]).glob(f"workspaces/*/{self._name}.reached"), None)

    def open(self):
        until(self.reached).with_name(self._name).touch()


def key_of(tenant):
    return f"key-of-{tenant}-0123456789"


class App(ExitStack):
    """`start` again after a stop, and it has the same port."""

    def __init__(self, cli):
        super().__init__()
        self._cli, self.port, self.log = cli, 0, Path.home() / "uvicorn.log"
        self.start()
        self.a, self.b = (self.client(f"token-of-{tenant}") for tenant in TENANTS)

    def start(self):
        with self.log.open("w") as log:
            args = ("--app-dir", EXAMPLE, "--port", self.port, "app:app")
            program = [sys.executable, "-m", "uvicorn"]
            self.process = self._cli.spawn(*args, program=program, stdout=log, stderr=log)
        until(lambda: "running on" in self.log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()
        self.port = int(re.search(r"running on \S+:(\d+)", self.log.read_text())[1])

    def client(self, token):
        url, headers = f"http://127.0.0.1:{self.port}/agent", {"authorization": f"Bearer {token}".strip()}
        return self.enter_context(httpx.Client(base_url=url, headers=headers, timeout=60))

    def socket(self, tenant, query=""):
        url = f"ws://127.0.0.1:{self.port}/agent/chat/ws{query}"
        return connect(url, subprotocols=["runjournal", f"bearer.token-of-{tenant}"])


@pytest.fixture
def app(cli, tmp_path, monkeypatch):
    need_program("bwrap")
    claude = tmp_path / "bin" / "claude"
    claude.parent.mkdir()
    claude.write_text(f"#!{sys.executable}{CLAUDE}")
    claude.chmod(0o755)
    git = need_program("git")
    monkeypatch.setenv("PATH", f"{claude.parent}:{os.environ['PATH']}:{Path(git).parent}")
    monkeypatch.setenv("ANTHROPIC_API_KEY", key_of("the-host"))

    tenants = json.loads((EXAMPLE / "tenants.example.json").read_text())
    tenants["unfilled"] = dict(tenants["tenant-a"])
    tenants["keyless"] = {**tenants["tenant-a"], "token": "token-of-keyless", "api_key": ""}
    for name in TENANTS:
        repository = tmp_path / name
        repository.mkdir()
        (repository / "NAME").write_text(f"{name}\n")
        for command in ("init -q", "add .", "-c user.name=test -c user.email=test@invalid commit -qm first"):
            subprocess.run([git, *command.split()], cwd=repository, check=True)
        tenants[name] |= {"token": f"token-of-{name}", "repository": str(repository), "api_key": key_of(name)}
    Path("tenants.json").write_text(json.dumps(tenants))

    with App(cli) as app:
        yield app
    assert "Traceback" not in app.log.read_text()


def ask(client, script, run_id="r", thread_id="t"):
    events = chunks(read_sse(client.post("/chat", json=run_input(script, run_id, thread_id))))
    assert_valid(events)
    assert events[-1]["type"] == "RUN_FINISHED", events[-1]
    return text_of(events)


def test_each_tenant_has_its_own_repository_and_key(app, home):
    script = 'cat NAME; echo "$ANTHROPIC_API_KEY"; printf %s "$ANTHROPIC_API_KEY" | sha256sum | cut -c-64'
    # The ids are the same, and the runs are not.
    for tenant, client in zip(TENANTS, (app.a, app.b), strict=True):
        assert ask(client, script) == f"{tenant}\n***\n{sha256(key_of(tenant).encode()).hexdigest()}\n"
    assert app.client("token-of-keyless").post("/chat", json=run_input(script)).status_code == 403

    app.process.terminate()
    app.process.wait()
    written = b"".join(path.read_bytes() for path in [app.log, *home.rglob("*")] if path.is_file())
    assert b"cat NAME" in written
    assert b"key-of-" not in written


def test_an_agent_sees_no_file_of_the_app_or_of_another_tenant(app, home, tmp_path):
    ask(app.b, "true")
    (clone,) = home.glob("workspaces/*/NAME")
    private = [clone, tmp_path / "tenant-b", home / "runs.db", Path("tenants.json").absolute()]
    assert ask(app.a, f"ls -d NAME {' '.join(map(str, private))} 2>/dev/null") == "NAME\n"


def test_each_thread_keeps_a_clone_of_its_own(app, tmp_path):
    ask(app.a, "echo edited >NAME", "first")
    assert b"-tenant-a\n+edited\n" in app.a.get("/runs/first/diff").content
    assert ask(app.a, "cat NAME", "second") == "edited\n"
    assert ask(app.a, "cat NAME", "third", "another thread") == "tenant-a\n"
    assert (tmp_path / "tenant-a" / "NAME").read_text() == "tenant-a\n"


def test_a_clone_that_fails_ends_the_run_and_is_tried_again(app, tmp_path):
    (tmp_path / "tenant-a").rename(tmp_path / "away")
    ending = chunks(read_sse(app.a.post("/chat", json=run_input("cat NAME"))))[-1]
    assert (ending["type"], ending["code"]) == ("RUN_ERROR", "start-failed")
    assert "cannot fetch" in ending["message"]
    (tmp_path / "away").rename(tmp_path / "tenant-a")
    assert ask(app.a, "cat NAME", "again") == "tenant-a\n"


def test_a_tenant_reaches_nothing_of_another(app):
    gate = Gate()
    app.a.post("/runs", json={"prompt": f"{gate.sh}; cat NAME", "id": "r", "thread_id": "t"})
    until(gate.reached)

    reads = ["/runs/r", "/runs/r/events", "/runs/r/transcript", "/runs/r/diff"]
    answers = [app.b.get(path) for path in [*reads, "/chat?runId=r", "/chat/ndjson?runId=r"]]
    answers += [app.b.post(path) for path in ("/runs/r/ticket", "/runs/r/cancel")]
    answers += [app.b.post("/chat/cancel", json=body) for body in ({"runId": "r"}, {"threadId": "t"})]
    assert {answer.status_code for answer in answers} == {404}
    assert app.b.get("/runs").json()["runs"] == []
    thread = app.b.get("/chat?threadId=t").json()
    assert (thread["messages"], thread["activeRun"]) == ([], None)
    assert app.b.get("/metrics").status_code == 403
    with pytest.raises(InvalidStatus, match="404"), app.socket("tenant-b", "?runId=r&offset=-1"):
        pass
    assert [app.client(token).get("/runs").status_code for token in ("", "wrong")] == [401, 401]

    gate.open()
    assert text_of(chunks(read_sse(app.a.get("/runs/r/events")))) == "tenant-a\n"


def test_a_websocket_under_the_mount(app):
    with app.socket("tenant-b") as socket:
        socket.send(json.dumps(run_input("cat NAME")))
        events = (json.loads(frame)["chunk"] for frame in socket)
        assert text_of(takewhile(lambda event: event["type"] != "RUN_FINISHED", events)) == "tenant-b\n"
    with pytest.raises(InvalidStatus, match="401"), app.socket("nobody"):
        pass


def test_sigterm_leaves_the_agent_working_and_a_restart_resumes_the_stream(app):
    down, back = Gate("down"), Gate("back")
    request = run_input(f'echo one; {down.sh}; echo "two $ANTHROPIC_API_KEY"; {back.sh}; cat NAME')
    seen = []
    with app.a.stream("POST", "/chat", json=request) as response, pytest.raises(httpx.RemoteProtocolError):
        for event in sse_events(response.iter_lines()):
            seen.append(event)
            if "delta" in event["chunk"]:
                app.process.terminate()
                # The gate is shut, so an app that waited for the stream would never end.
                app.process.wait(10)
    assert "Application shutdown complete" in app.log.read_text()
    assert "Traceback" not in app.log.read_text()

    down.open()
    until(back.reached)
    app.start()
    with app.a.stream("POST", "/chat", json=request, headers={"last-event-id": seen[-1]["id"]}) as response:
        back.open()
        seen += read_sse(response)
    assert text_of(chunks(seen)) == "one\ntwo ***\ntenant-a\n"
    assert seen == read_sse(app.a.get("/runs/r/events"))
    assert app.a.get("/runs/r").json()["status"] == "completed"
