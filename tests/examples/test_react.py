"""The React example in a real browser, against a real server on another origin."""

import json
import os
import shutil
import subprocess
import threading
from contextlib import suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from subprocess import PIPE

import pytest

from tests.support.hosting import printing
from tests.support.processes import Gate, until
from tests.support.puppets import install_puppet, tools_run
from tests.support.server import TOKEN, read_sse, run_input
from tests.support.tools import TOOLS, missing, need_package, need_program
from tests.support.translating import SUCCESS, text_delta, tool_result, tool_use, whole

EXAMPLE = Path(__file__).parents[2] / "examples" / "react"
ANSWER = ".assistant .text"
# One build serves every test, and each has a server on another port.
PLACEHOLDER = "http://127.0.0.1:PORT"


class Page:
    """Its methods are the actions of react-page.js."""

    def __init__(self, process):
        self._process = process

    def __getattr__(self, action):
        return partial(self._do, action)

    def _do(self, *call):
        print(json.dumps(call), file=self._process.stdin, flush=True)
        answer = json.loads(self._process.stdout.readline())
        assert "error" not in answer, answer["error"]
        return answer["value"]

    def shows(self, selector, *texts):
        """Waits until the elements that match have exactly these texts."""
        with suppress(AssertionError):
            until(lambda: self.texts(selector) == list(texts))
        assert self.texts(selector) == list(texts)

    def send(self, prompt):
        self.fill("Prompt", prompt)
        self.click("Send")

    def wait_until_idle(self):
        until(lambda: self.enabled("Send"))
        assert self.texts("[role=alert]") == []


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    need_package("playwright-core")
    argv = [need_program("node"), TOOLS / "react-page.js", need_program("chromium")]
    env = {"PATH": os.defpath, "HOME": tmp_path_factory.mktemp("browser")}
    with subprocess.Popen(argv, stdin=PIPE, stdout=PIPE, env=env, encoding="utf-8") as process:
        yield Page(process)


@pytest.fixture
def page(browser):
    browser.open()
    yield browser
    assert browser.close() == [], "the page has uncaught errors"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    vite = EXAMPLE / "node_modules" / "vite" / "bin" / "vite.js"
    if not vite.exists():
        missing("npm's vite (run `make tools`)")
    folder = tmp_path_factory.mktemp("built")
    build = [need_program("node"), vite, "build", EXAMPLE, "--outDir", folder]
    subprocess.run(build, env={"VITE_RUNJOURNAL_URL": PLACEHOLDER}, check=True)
    return folder


@pytest.fixture
def origin(tmp_path):
    """Serves the folder `site`."""
    (tmp_path / "site").mkdir()
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as files:
        threading.Thread(target=files.serve_forever, args=[0.02]).start()
        yield f"http://127.0.0.1:{files.server_port}"
        files.shutdown()


@pytest.fixture
def example(built, serve, page, origin, tmp_path):
    """Starts a server for a script or else the puppet, and opens a copy of the example that calls it."""

    def start(script=None, format="text", fragment=f"#token={TOKEN}"):
        install_puppet()
        agent = ("--format", format, "--", "sh", "-c", script) if script else ("--agent", "grok")
        server = serve("--origin", origin, *agent)
        (bundle,) = shutil.copytree(built, tmp_path / "site", dirs_exist_ok=True).rglob("*.js")
        assert PLACEHOLDER in bundle.read_text()
        bundle.write_text(bundle.read_text().replace(PLACEHOLDER, server.url))
        page.goto(f"{origin}/{fragment}")
        return server

    return start


def statuses(server):
    return [run["status"] for run in server.http.get("/runs").json()["runs"]]


def test_a_reload_in_mid_run_and_after_it_shows_everything_once(example, page):
    gate = Gate()
    before = printing(
        whole({"type": "thinking", "thinking": "The test names the cause."}),
        whole({"type": "text", "text": "I will run it."}, tool_use("c", command="make test")),
        tool_result("c", "1 failed"),
        text_delta("One test fails: "),
    )
    server = example(f"{before}; {gate.sh}; {printing(text_delta('naïve <b> ✓'), SUCCESS)}", "claude")
    parts = "article :is(p, summary, pre)"
    so_far = ["Why?", "The test names the cause.", "I will run it."]
    so_far += ["Bash", '{"command": "make test"}', "1 failed"]

    page.send("Why?")
    page.shows(parts, *so_far, "One test fails: ")
    assert TOKEN not in page.url()
    page.reload()
    page.shows(parts, *so_far, "One test fails: ")
    assert not page.enabled("Send")

    gate.open()
    page.wait_until_idle()
    assert page.texts(parts) == [*so_far, "One test fails: naïve <b> ✓"]
    page.reload()
    page.shows(parts, *so_far, "One test fails: naïve <b> ✓")
    assert page.texts(".reasoning") == ["The test names the cause."]
    assert statuses(server) == ["completed"]


@pytest.mark.parametrize("rejoined", [False, True], ids=["started here", "rejoined"])
def test_the_answer_goes_on_after_the_server_is_killed(example, page, rejoined):
    down, back = Gate("down"), Gate("back")
    server = example(f"echo one; {down.sh}; echo two; {back.sh}; echo three")
    page.send("Count")
    page.shows(ANSWER, "one\n")
    if rejoined:
        page.reload()
        page.shows(ANSWER, "one\n")

    server.kill()
    down.open()
    until(back.reached)
    server.start()
    page.shows(ANSWER, "one\ntwo\n")
    back.open()
    page.wait_until_idle()
    assert page.texts(ANSWER) == ["one\ntwo\nthree\n"]
    assert statuses(server) == ["completed"]


@pytest.mark.parametrize("rejoined", [False, True], ids=["started here", "rejoined"])
def test_stop_cancels_the_run_and_frees_the_thread(example, page, rejoined):
    server = example(f'prompt=$(cat); echo "got $prompt"; [ "$prompt" = second ] || {{ {Gate().sh}; }}')
    page.send("first")
    page.shows(ANSWER, "got first\n")
    if rejoined:
        page.reload()
        page.shows(ANSWER, "got first\n")

    page.click("Stop")
    page.shows("[role=status]", "Stopped.")
    assert statuses(server) == ["cancelled"]

    page.send("second")
    page.shows("article", "first", "got first\n", "second", "got second\n")
    page.wait_until_idle()
    page.reload()
    page.shows("article, .ending", "first", "got first\n", "Stopped.", "second", "got second\n")
    assert statuses(server) == ["completed", "cancelled"]


def test_approve_deny_and_answer_across_a_reload_and_a_restart(example, page):
    server, asking = example(), ".interrupt p"
    body = {"prompt": "ask build\nask wipe\nquestion Which colour?", "thread_id": page.url().split("=")[1]}
    server.http.post("/runs", json=body).raise_for_status()
    page.reload()
    page.shows(asking, "Allow build?")
    assert not page.enabled("Send")
    page.click("Approve")
    page.shows(asking, "Allow wipe?")
    server.kill()
    server.start()
    page.reload()
    page.click("Deny")
    page.shows(asking, "Which colour?", "Red · Blue")
    page.fill("Which colour?", "Green")
    page.click("Answer")
    page.shows(ANSWER, "Green")
    page.wait_until_idle()
    assert page.texts(".tool pre + pre") == ["ran", "refused"]
    assert (tools_run(), statuses(server)) == (["build"], ["completed"])


def test_stop_cancels_a_run_that_waits_for_an_approval(example, page):
    server = example()
    page.send("ask build")
    page.shows(".interrupt p", "Allow build?")
    page.click("Stop")
    page.shows("[role=status]", "Stopped.")
    page.wait_until_idle()
    assert (page.texts(".interrupt"), tools_run(), statuses(server)) == ([], [], ["cancelled"])


def test_a_stop_that_reaches_no_server_says_so(example, page):
    server = example(f"echo one; {Gate().sh}")
    page.send("Count")
    page.shows(ANSWER, "one\n")
    server.kill()
    page.click("Stop")
    page.wait_until_idle()
    assert "did not confirm" in page.texts("[role=status]")[0]


def test_a_typed_token_and_a_failed_run(example, page):
    example("echo no such file >&2; exit 3", fragment="")
    page.fill("Token", "wrong")
    page.click("Connect")
    assert "401" in until(lambda: page.texts("[role=alert]"))[0]

    page.click("Change token")
    page.fill("Token", TOKEN)
    page.click("Connect")
    page.send("Go")
    (reason,) = until(lambda: page.texts("[role=alert]"))
    assert "no such file" in reason
    page.reload()
    page.shows(".ending", reason)


SOCKET_TURN = """(url, token, input) => new Promise((resolve) => {
  const socket = new WebSocket(url, ["runjournal", `bearer.${token}`]);
  const frames = [];
  socket.onopen = () => socket.send(JSON.stringify(input));
  socket.onmessage = ({ data }) => {
    frames.push(JSON.parse(data));
    if (frames.at(-1).chunk?.type === "RUN_FINISHED") socket.close();
  };
  socket.onclose = () => resolve({ protocol: socket.protocol, frames });
})"""


def test_a_websocket_gives_its_token_as_a_subprotocol(serve, page, origin):
    server = serve("--origin", origin, "--", "echo", "one")
    page.goto(origin)
    assert page.call(SOCKET_TURN, server.ws_url, "wrong", run_input()) == {"protocol": "", "frames": []}
    assert statuses(server) == []

    turn = page.call(SOCKET_TURN, server.ws_url, TOKEN, run_input())
    assert turn == {"protocol": "runjournal", "frames": read_sse(server.http.get("/runs/r/events"))}
    assert server.http.get("/runs/r").json()["text"] == "one\n"


WATCH = """async (run, token) => {
  const headers = { Authorization: `Bearer ${token}` };
  const answer = await fetch(`${run}/ticket`, { method: "POST", headers });
  window.seen = [];
  window.source = new EventSource(`${run}/events?ticket=${(await answer.json()).ticket}`);
  source.onmessage = (event) => seen.push({ id: event.lastEventId, chunk: JSON.parse(event.data) });
}"""


def test_an_event_source_with_a_ticket_gets_every_event_and_then_stops(serve, page, origin):
    gate = Gate()
    server = serve("--origin", origin, "--", "sh", "-c", f"echo one; {gate.sh}; echo two")
    server.http.post("/runs", json={"prompt": "", "id": "r"}).raise_for_status()
    page.goto(origin)
    page.call(WATCH, f"{server.url}/runs/r", TOKEN)
    until(lambda: page.call("() => seen.some(({ chunk }) => chunk.delta)"))
    gate.open()

    until(lambda: page.call("() => source.readyState === EventSource.CLOSED"))
    # A refusal would close it too.
    asked = [line["status"] for line in server.logs() if line.get("route") == "/runs/{id}/events"]
    assert asked == [200, 204]
    assert page.call("() => seen") == read_sse(server.http.get("/runs/r/events"))
    assert server.http.get("/runs/r").json()["text"] == "one\ntwo\n"
