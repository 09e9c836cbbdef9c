"""The runs API, and bad requests."""

import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

from runjournal import limits
from tests.support.server import TOKEN, read_sse, run_input


def test_a_run_is_what_show_prints_whatever_its_id(serve, cli):
    server = serve("--", "cat")
    for run_id in ("r", "a/events", "50% 한?#", "%2F"):
        request, path = {"prompt": run_id, "id": run_id}, f"/runs/{quote(run_id, safe='')}"
        assert server.http.post("/runs", json=request).json()["id"] == run_id
        assert read_sse(server.http.get(f"{path}/events"))[0]["chunk"]["runId"] == run_id
        shown = server.http.get(path).json()
        assert shown["text"] == run_id
        assert {**shown, "cleanup_owed": None} == {**cli.show(run_id), "cleanup_owed": None}
        assert server.http.post("/runs", json=request).json()["status"] == "completed"
        assert server.http.post(f"{path}/cancel").json()["status"] == "completed"


def test_listing_filters_and_pages(serve):
    server = serve("--", "sh")
    for n in range(5):
        server.http.post("/chat", json=run_input(f"exit {n % 2}", f"r{n}", f"t{n // 3}"))

    def page(query):
        answer = server.http.get(f"/runs?{query}").json()
        return "".join(run["id"][1] for run in answer["runs"]), answer["next"]

    assert [page("limit=2"), page("limit=2&before=r3"), page("limit=1&before=r1")] == [
        ("43", "r3"),
        ("21", "r1"),
        ("0", None),
    ]
    assert [
        page(query)[0]
        for query in ("status=failed", "status=failed,completed", "thread_id=t1", "agent=claude")
    ] == ["31", "43210", "43", ""]


def test_a_bad_request_gets_a_json_error_that_names_the_cause(serve):
    server = serve("--", "cat")
    ours, foreign = (
        read_sse(server.http.post("/chat", json=run_input("p", name, name)))[0]["id"] for name in "rs"
    )
    image = {"messages": [{"role": "user", "content": [{"type": "image"}]}]}
    cases = [
        ("POST /chat", {"content": b"{"}, 400, "truncated"),
        ("POST /chat", {"content": b'{"messages":[{"role":"user","content":"\xff"}]}'}, 400, "not valid"),
        ("POST /chat", {"content": b'{"state":' + b"[" * 100_000}, 400, "not valid"),
        ("POST /chat", {"json": {"messages": 5}}, 400, "$.messages"),
        ("POST /chat", {"json": {"messages": []}}, 400, "no message with the role 'user'"),
        ("POST /chat", {"json": {"messages": [{"role": "user", "text": "hi"}]}}, 400, "no content"),
        (
            "POST /chat",
            {"json": {"messages": [*run_input()["messages"], {"role": "tool"}]}},
            400,
            "role 'tool'",
        ),
        ("GET /runs?threadId=t", {}, 400, "thread_id"),
        ("POST /chat", {"json": image}, 400, "'image'"),
        ("POST /chat", {"json": run_input(run_id="a\nb")}, 400, "control character"),
        ("POST /chat", {"json": run_input("other", "r", "r")}, 409, "already exists"),
        ("POST /chat", {"json": run_input("x" * (limits.PROMPT_BYTES + 1), "big")}, 413, "8 MiB"),
        (
            "POST /chat",
            {"json": run_input(), "headers": {"last-event-id": foreign}},
            400,
            "not the id of an event",
        ),
        ("POST /runs", {"content": iter([b" " * limits.MIB] * 33)}, 413, "32 MiB"),
        ("POST /runs", {"json": {"prompt": "p", "command": ["id"]}}, 400, "unknown field `command`"),
        ("POST /chat/cancel", {"json": {}}, 400, "runId or threadId"),
        ("POST /chat/cancel", {"json": {"threadId": "nope"}}, 404, "no thread 'nope'"),
        ("GET /chat", {}, 400, "runId"),
        ("GET /chat?runId=nope&offset=-1", {}, 404, "no run 'nope'"),
        (f"GET /chat?runId=r&offset={ours}99", {}, 400, "past the end"),
        ("GET /chat?threadId=s&before=1:r", {}, 400, "cursor"),
        ("GET /runs/nope/events", {}, 404, "no run 'nope'"),
        ("GET /runs/r/diff", {}, 404, "has no patch"),
        ("GET /runs?limit=0", {}, 400, "limit"),
        ("GET /runs?status=done", {}, 400, "completed"),
        ("GET /nowhere", {}, 404, "Not Found"),
        ("DELETE /runs", {}, 405, "Not Allowed"),
    ]
    for request, options, status, cause in cases:
        answer = server.http.request(*request.split(), **options)
        assert (answer.status_code, cause in answer.json()["error"]["message"]) == (status, True), (
            request,
            answer.text,
        )
    assert len(server.http.get("/runs").json()["runs"]) == 2


def test_a_body_declared_too_large_is_refused_before_it_is_sent(serve):
    with socket.create_connection(("127.0.0.1", serve("--", "cat").port)) as connection:
        head = [
            "POST /chat HTTP/1.1",
            "Host: x",
            f"Authorization: Bearer {TOKEN}",
            f"Content-Length: {10**12}",
        ]
        connection.sendall("\r\n".join([*head, "", ""]).encode())
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_schemathesis_finds_no_server_error_and_no_answer_outside_the_document(serve):
    server = serve("--", "cat")
    checks = "not_a_server_error,status_code_conformance,response_schema_conformance,content_type_conformance"
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
    command += ["--header", f"Authorization: Bearer {TOKEN}", "--checks", checks]
    command += ["--seed", "1", "--max-examples", "25", "--phases", "coverage,fuzzing", "--no-color"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert len(server.http.get("/runs").json()["runs"]) > 10
