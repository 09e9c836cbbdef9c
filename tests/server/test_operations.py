"""Fan-out, outages, logs, metrics and traces."""

import asyncio
import fcntl
import os
import socket
import sqlite3
import tracemalloc
from contextlib import AsyncExitStack, aclosing, closing
from pathlib import Path

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from prometheus_client.parser import text_string_to_metric_families
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.middleware.gzip import GZipMiddleware

from runjournal import Host
from runjournal.errors import StoreUnavailable
from runjournal.journal import wrapper
from runjournal.stores import SQLiteStore
from tests.support.hosting import first, sh
from tests.support.mounted import mounted
from tests.support.processes import Gate, until
from tests.support.server import TOKEN, read_sse, run_input


def metrics(server):
    families = text_string_to_metric_families(server.http.get("/metrics").text)
    return {" ".join([s.name, *s.labels.values()]): s.value for family in families for s in family.samples}


class CountingStore(SQLiteStore):
    reads = 0
    down = False

    async def read(self, key, seq):
        self.reads += 1
        return await super().read(key, seq)

    async def _records(self, *args, **values):
        if self.down:
            raise StoreUnavailable("cannot reach db.internal")
        return await super()._records(*args, **values)


@pytest.fixture
async def store():
    async with aclosing(CountingStore("runs.db")) as store:
        await store.open()
        yield store


async def test_one_read_serves_all_the_viewers_of_a_run_that_another_host_drives(store):
    gate = Gate()
    async with (
        Host(store="runs.db") as driver,
        Host(store=store) as host,
        mounted(host) as http,
        AsyncExitStack() as stack,
    ):
        await driver.start(run_id="r", owner="a", agent=sh(f"{gate.sh}; echo one"))
        viewers = [await stack.enter_async_context(http.stream("GET", "/runs/r/events")) for _ in range(30)]
        gate.open()
        bodies = {await viewer.aread() for viewer in viewers}
    assert len(bodies) == 1 and b"RUN_FINISHED" in bodies.pop()
    # One for each commit with events.
    assert store.reads <= 3


async def test_a_stalled_viewer_slows_nobody_and_holds_little():
    gate, lines = Gate(), 60_000
    async with (
        Host(agent=sh(f"{gate.sh}; yes $(printf %01000d 0) | head -n {lines}")) as host,
        mounted(host) as http,
    ):
        run = await host.start(run_id="r", owner="a")
        async with http.stream("GET", "/chat/ndjson?runId=r") as stalled:
            tracemalloc.start()
            gate.open()
            await run.ended()
            held = tracemalloc.get_traced_memory()[0]
            tracemalloc.stop()
            assert held < 10_000_000
            assert sum([chunk.count(b"\n") async for chunk in stalled.aiter_raw()]) == lines + 4


@pytest.mark.parametrize("path", ["/chat", "/chat/ndjson"])
async def test_compressing_middleware_holds_nothing_back(path):
    async with (
        Host(agent=sh(Gate().sh)) as host,
        mounted(host, [Middleware(GZipMiddleware, minimum_size=1)]) as http,
        http.stream("POST", path, json=run_input()) as response,
    ):
        assert b"RUN_STARTED" in await anext(response.aiter_bytes())


async def test_an_outage_or_a_closed_host_is_503_with_no_detail(store):
    host = Host(store=store, agent=sh("true"))
    async with mounted(host) as http:

        async def answers():
            requests = [
                "GET /healthz",
                "GET /runs",
                "GET /runs/r/events",
                "GET /chat?threadId=t",
                "POST /chat",
            ]
            got = [await http.request(*request.split(), json=run_input()) for request in requests]
            return {(a.status_code, a.headers.get("retry-after"), a.json()["error"]["message"]) for a in got}

        assert await answers() == {(503, "1", "the host is unavailable; try again")}
        async with host:
            store.down = True
            assert await answers() == {(503, "1", "the store is unavailable; try again")}
            store.down = False
            assert read_sse(await http.post("/chat", json=run_input()))[-1]["chunk"]["type"] == "RUN_FINISHED"


def test_a_locked_store_refuses_starts_shows_as_lag_and_loses_nothing(serve, home):
    gate = Gate()
    server = serve("--", "sh", "-c", f"{gate.sh}; echo one")
    server.http.post("/runs", json={"prompt": "", "id": "r"})
    until(lambda: metrics(server)["runjournal_runs running"])
    with closing(sqlite3.connect(home / "runs.db", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        gate.open()
        answer = server.http.post("/runs", json={"prompt": ""})
        assert (answer.status_code, answer.headers["retry-after"]) == (503, "1")
        assert metrics(server)["runjournal_lag_seconds"] > 1
    assert read_sse(server.http.get("/runs/r/events"))[2]["chunk"]["delta"] == "one\n"
    assert [run["id"] for run in server.http.get("/runs").json()["runs"]] == ["r"]
    assert any(line.get("run_id") == "r" and "locked" in line["message"] for line in server.logs())


async def test_a_stop_that_overtakes_its_own_start_still_stops_it():
    configuring, go_on = asyncio.Event(), asyncio.Event()

    async def configure(owner, request):
        configuring.set()
        await go_on.wait()

    def auth(request):
        if request.url.path.endswith("cancel"):
            asyncio.get_running_loop().call_later(0.05, go_on.set)
        return "a"

    async with Host(agent=sh("sleep 600")) as host, mounted(host, auth=auth, configure=configure) as http:
        start = asyncio.create_task(http.post("/chat", json=run_input()))
        await configuring.wait()
        assert (await http.post("/chat/cancel", json={"runId": "r"})).json()["status"] == "cancelled"
        assert read_sse(await start)[-1]["chunk"]["outcome"] == {"type": "cancelled"}


def test_logs_and_metrics_follow_a_run_across_a_takeover_and_hold_no_prompt_or_secret(serve, monkeypatch):
    monkeypatch.setenv("KEY", "hunter2")
    gate = Gate()
    server = serve("--secret", "KEY", "--", "sh", "-c", f'{gate.sh}; cat >&2; echo "$KEY" >&2; exit 3')
    server.http.post("/runs", json={"prompt": "confidential", "id": "r"})
    until(gate.reached)
    server.kill()
    server.start()
    gate.open()
    until(
        lambda: metrics(server)["runjournal_runs failed"] and not metrics(server)["runjournal_cleanups_owed"]
    )
    now = metrics(server)
    assert [
        now[f"runjournal_{name}"] for name in ("takeovers_total", "endings_total failed", "events_total")
    ] == [1, 1, 2]
    buckets = [count for name, count in now.items() if name.startswith("runjournal_commit_seconds_bucket")]
    assert (buckets, buckets[-1]) == (sorted(buckets), now["runjournal_commit_seconds_count"])
    assert buckets[-1] >= 1 and now["runjournal_commit_seconds_sum"] > 0
    about_run = [line for line in server.logs() if line.get("run_id") == "r"]
    assert sorted(line["message"] for line in about_run) == [
        "request",
        "run created",
        "run ended",
        "run taken over",
    ]
    assert (about_run[-1]["code"], about_run[-1]["exit_code"]) == ("agent-failed", 3)
    assert not [word for word in ("confidential", "hunter2") if word in server.log_path.read_text()]


async def test_a_span_for_each_host_that_drives_a_run(monkeypatch):
    spans, provider, gate = InMemorySpanExporter(), TracerProvider(), Gate()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    monkeypatch.setattr("opentelemetry.trace.get_tracer", provider.get_tracer)
    for hosted in range(2):
        host = Host(agent=sh(f"echo a; {gate.sh}; exit 1"))
        async with mounted(host, tracing=True), host:
            run = await host.start(run_id="r")
            await first(run, "TEXT_MESSAGE_CONTENT")
            if hosted:
                gate.open()
                await run.ended()
    names = [f"runjournal.{name}" for name in ("run_id", "takeover", "status")]
    assert [
        (*map(span.attributes.get, names), span.status.description) for span in spans.get_finished_spans()
    ] == [
        ("r", False, "running", None),
        ("r", True, "failed", "agent-failed"),
    ]


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["--token", ""], "a token is"),
        (["--origin", "*"], "an origin is"),
        (["--secret", "UNSET"], "UNSET is not set"),
        (["--workspace", "nowhere"], "not a folder"),
        (["--format", "claude"], "--format is for a command"),
        (["--port", "70000"], "cannot listen"),
    ],
)
def test_bad_options_are_refused_before_it_serves(cli, args, cause):
    done = cli("serve", *args, status=None)
    assert (done.returncode > 0, done.stdout, cause in done.stderr.decode()) == (True, b"", True)


def test_a_port_in_use(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert b"already in use" in cli("serve", "--port", taken.getsockname()[1], status=1).stderr


def test_an_agent_holds_no_descriptor_of_the_servers(serve):
    gate, (reader, writer) = Gate(), os.pipe()
    inherited = fcntl.fcntl(writer, fcntl.F_DUPFD, 50)
    server = serve("--", "sh", "-c", gate.sh, pass_fds=[inherited])
    for fd in (writer, inherited):
        os.close(fd)
    server.http.post("/runs", json={"prompt": ""})
    until(gate.reached)
    server.kill()
    with open(reader, "rb") as pipe:
        assert pipe.read() == b""


def test_a_body_that_is_half_sent_at_shutdown_gets_503(serve):
    server = serve("--", "cat")
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        head = ["POST /chat HTTP/1.1", "Host: x", f"Authorization: Bearer {TOKEN}", "Content-Length: 9"]
        connection.sendall("\r\n".join([*head, "Expect: 100-continue", "", ""]).encode())
        assert connection.recv(1000).startswith(b"HTTP/1.1 100")
        server.process.terminate()
        assert connection.recv(12) == b"HTTP/1.1 503"
    server.process.wait()
    assert {line["level"] for line in server.logs()} == {"info"}


def test_head_on_a_live_run_frees_its_connection(serve):
    server = serve("--", "sleep", 600)
    server.http.post("/runs", json={"prompt": "", "id": "r"})
    assert [server.http.head("/runs/r/events").status_code for _ in range(2)] == [200, 200]


@pytest.mark.parametrize(("path", "torn"), [("/chat", b"\n: interrupted"), ("/chat/ndjson", b"\n{")])
async def test_a_break_shows_even_through_middleware_that_ends_every_response(path, torn):
    middleware = [Middleware(BaseHTTPMiddleware, dispatch=lambda request, call_next: call_next(request))]
    host = Host(agent=sh(Gate().sh))
    async with mounted(host, middleware) as http, AsyncExitStack() as stack:
        async with host:
            pieces = (
                await stack.enter_async_context(http.stream("POST", path, json=run_input()))
            ).aiter_raw()
            body = await anext(pieces)
        assert (body + b"".join([piece async for piece in pieces])).endswith(torn)


async def test_the_operators_mistake_is_logged_and_not_shown(caplog):
    async with Host() as host, mounted(host, configure=lambda *_: {"workspace": "/srv/nowhere"}) as http:
        answer = await http.post("/chat", json=run_input())
    assert (answer.status_code, "nowhere" in answer.text, "nowhere" in caplog.text) == (503, False, True)


async def test_the_command_line_reaches_an_owners_run(cli):
    async with Host(agent=sh("sleep 600")) as host:
        await host.start(run_id="r", owner="a")
    assert (cli("ls", "--json").stdout, cli("ls", "--all-owners").stdout.split()[7:9]) == (b"", [b"a", b"r"])
    assert cli("cancel", "r", "--owner", "a").stdout == b"r: cancelled\n"


def test_a_program_in_the_current_folder_is_found_and_a_relative_argument_is_warned_of(serve):
    Path("agent").write_text("#!/bin/sh\necho hi")
    Path("agent").chmod(0o755)
    server = serve("--", "./agent", "agent")
    assert read_sse(server.http.post("/chat", json=run_input()))[2]["chunk"]["delta"] == "hi\n"
    assert "give its full path" in server.logs()[0]["message"]


async def test_a_prompt_waits_only_once_for_a_cancel_that_does_not_finish(monkeypatch):
    monkeypatch.setattr("runjournal.host.host._CANCEL_WAIT_S", 0.4)
    go_on, waits = asyncio.Event(), []

    async def stop(*args, original=wrapper.stop, **options):
        await go_on.wait()
        await original(*args, **options)

    async def make_way(*args, original=Host._make_way):
        waits.append(args[1].status)
        await original(*args)

    monkeypatch.setattr(wrapper, "stop", stop)
    monkeypatch.setattr(Host, "_make_way", make_way)
    async with Host(agent=sh("echo a; sleep 600")) as host, mounted(host) as http:
        run = await host.start(owner="a", thread_id="t")
        await first(run, "TEXT_MESSAGE_CONTENT")
        await run.refresh()
        await run.cancel(wait=False)
        answer = await http.post("/chat", json=run_input())
        go_on.set()
        await run.ended()
    assert (answer.status_code, waits) == (409, ["cancelling"])
