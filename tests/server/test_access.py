"""Tokens, origins, tickets and owners."""

import json
import re
import stat
from pathlib import Path

import httpx
import psutil
import pytest
from starlette.exceptions import HTTPException
from websockets.asyncio.client import connect as connect_async
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from runjournal import Host
from runjournal.agents import Command
from tests.support.hosting import sh
from tests.support.mounted import as_user, mounted
from tests.support.processes import Gate
from tests.support.server import AUTH, TOKEN, read_sse, run_input


def routes(document):
    return [(method.upper(), path) for path, methods in document["paths"].items() for method in methods]


def handshake(url, **options):
    try:
        with connect(url, **options) as socket:
            return socket.subprotocol or 101
    except InvalidStatus as refusal:
        return refusal.response.status_code


def test_by_default_it_is_on_loopback_with_a_private_token_that_lasts(cli, home):
    tokens = set()
    for _ in range(2):
        server = cli.spawn("serve", "--port", 0, "--", "sh", "-c", "env")
        url = re.search(r"http://\S+", server.stdout.readline().decode())[0]
        tokens.add(token := (home / "token").read_text().strip())
        assert {c.laddr.ip for c in psutil.Process(server.pid).net_connections()} == {"127.0.0.1"}
        answer = httpx.post(f"{url}/chat", json=run_input(), headers=as_user(token))
        server.terminate()
        assert read_sse(answer) and token.encode() not in b"".join([answer.content, *server.communicate()])
    assert (len(tokens), stat.S_IMODE((home / "token").stat().st_mode)) == (1, 0o600)


def test_every_route_but_healthz_needs_the_token(serve):
    server = serve("--", "cat")
    for method, path in routes(server.http.get("/openapi.json").json()):
        for header in ("", "Bearer wrong", f"Basic {TOKEN}", "Bearer é".encode()):
            answer = server.http.request(method, f"{path}?token={TOKEN}", headers={"authorization": header})
            assert answer.status_code == (200 if path == "/healthz" else 401), (method, path)
    assert handshake(server.ws_url) == handshake(server.ws_url, subprotocols=["bearer.wrong"]) == 401
    assert handshake(server.ws_url, subprotocols=["runjournal", f"bearer.{TOKEN}"]) == "runjournal"
    assert TOKEN not in server.log_path.read_text()


def test_no_other_site_may_call_until_it_is_named(serve):
    site, other = "https://app.example", "https://other.example"
    closed, named = serve("--", "cat"), serve("--origin", f"{site}/", "--", "cat")
    for server, origin, allowed in ((closed, site, False), (named, other, False), (named, site, True)):
        asking = {"origin": origin, "access-control-request-method": "POST"}
        asking["access-control-request-headers"] = "authorization,x-run-id,last-event-id"
        for answer in (
            httpx.options(f"{server.url}/chat", headers=asking),
            server.http.get("/runs", headers=asking),
        ):
            assert answer.headers.get("access-control-allow-origin") == (site if allowed else None)
        assert handshake(server.ws_url, origin=origin, additional_headers=AUTH) == (101 if allowed else 403)
    assert handshake(closed.ws_url, origin=closed.url, additional_headers=AUTH) == 101


async def test_another_sites_form_cannot_use_a_cookie():
    async with (
        Host(agent=sh("true")) as host,
        mounted(host, auth=lambda request: request.cookies.get("user")) as http,
    ):
        for origin, status in (
            ("https://other.example", 403),
            (f"http://{http.base_url.netloc.decode()}", 200),
        ):
            headers = {"cookie": "user=a", "origin": origin, "authorization": ""}
            assert (await http.post("/runs", json={"prompt": "p"}, headers=headers)).status_code == status


async def test_a_ticket_opens_one_runs_events_for_a_short_time(monkeypatch):
    async with Host(agent=Command(["cat"])) as host, mounted(host) as http:
        events = read_sse(await http.post("/chat", json=run_input()))
        await http.post("/chat", json=run_input(run_id="other"))
        await http.post("/chat", json=run_input(), headers=as_user("b"))
        ticket = (await http.post("/runs/r/ticket")).json()["ticket"]
        monkeypatch.setattr("runjournal.server.access.TICKET_S", -1)
        expired = (await http.post("/runs/r/ticket")).json()["ticket"]
        del http.headers["authorization"]
        assert read_sse(await http.get("/runs/r/events", params={"ticket": ticket})) == events
        for path, given in [
            ("/runs/other/events", ticket),
            ("/runs/nope/events", ticket),
            ("/runs/r", ticket),
            ("/runs/r/events", expired),
            ("/runs/r/events", ticket.replace("YQ.", "Yg.")),
            ("/runs/r/events", ticket.replace(".1", ".2", 1)),
            ("/runs/r/events", ""),
        ]:
            assert (await http.get(path, params={"ticket": given})).status_code == 401
        at_end = {"accept": "text/event-stream", "last-event-id": events[-1]["id"]}
        assert (
            await http.get("/runs/r/events", params={"ticket": ticket}, headers=at_end)
        ).status_code == 204


async def test_one_owner_reaches_nothing_of_anothers():
    gate = Gate()
    async with Host(agent=sh(f"cat; {gate.sh}")) as host, mounted(host, operators=["ops"]) as http:
        run = await host.start("private", run_id="r", thread_id="t", owner="a")
        await host.start("private", run_id="r", thread_id="t")
        http.headers.update(as_user("b"))
        named = [
            (method, path)
            for method, path in routes((await http.get("/openapi.json")).json())
            if "{id}" in path
        ]
        resume = {"last-event-id": f"{run.event_id_prefix}0"}
        bodies = {"messages": {"text": "hi"}, "{approval}": {"approved": True}}
        refused = [
            await http.request(
                method, path.format(id="r", approval="1"), json=bodies.get(path.split("/")[-1])
            )
            for method, path in named
        ]
        for path in ("/chat", "/chat/ndjson"):
            refused += [
                await http.get(f"{path}?runId=r&offset=-1"),
                await http.post(path, json=run_input(), headers=resume),
            ]
            assert (await http.get(f"{path}?threadId=t")).json()["messages"] == []
        refused += [
            await http.post("/chat/cancel", json=body) for body in ({"runId": "r"}, {"threadId": "t"})
        ]
        assert [answer.status_code for answer in refused] == [404] * 16
        assert (await http.get("/runs")).json()["runs"] == []
        assert [(await http.get("/metrics", headers=as_user(name))).status_code for name in ("b", "ops")] == [
            403,
            200,
        ]

        ws_url = f"ws://{http.base_url.netloc.decode()}/agent/chat/ws"
        with pytest.raises(InvalidStatus, match="404"):
            await connect_async(f"{ws_url}?runId=r&offset=-1", additional_headers=as_user("b"))
        async with connect_async(ws_url, additional_headers=as_user("b")) as socket:
            await socket.send(json.dumps({"type": "abort", "runId": "r"}))
            await socket.send("{")
            assert json.loads(await socket.recv())["code"] == "invalid-request"

        gate.open()
        await http.post("/chat", json=run_input("mine"))
        mine = (await http.get("/runs/r")).json()
        assert (mine["text"], (await run.wait()).text) == ("mine", "private")


@pytest.mark.parametrize("answer", [None, "", False])
async def test_an_auth_that_names_no_owner_refuses(answer):
    async with Host() as host, mounted(host, auth=lambda request: answer) as http:
        assert (await http.get("/runs")).status_code == 401


async def test_configure_gives_each_owner_its_workspace_and_key_and_may_refuse():
    async def configure(owner, request):
        if owner == "c":
            raise HTTPException(402, "out of credit")
        Path(owner).mkdir()
        return {"workspace": owner, "secrets": {"KEY": f"key-of-{owner}"}}

    async with Host(agent=sh('echo "$KEY" | tee key')) as host, mounted(host, configure=configure) as http:
        answers = [await http.post("/chat", json=run_input(), headers=as_user(owner)) for owner in "abc"]
    assert [Path(owner, "key").read_text() for owner in "ab"] == ["key-of-a\n", "key-of-b\n"]
    assert [read_sse(answer)[2]["chunk"]["delta"] for answer in answers[:2]] == ["***\n"] * 2
    assert (answers[2].status_code, answers[2].json()["error"]["message"]) == (402, "out of credit")


async def test_configure_can_read_the_request_and_an_owner_sees_no_command():
    async def configure(owner, request):
        return {"env": {"A": request.state.forwarded_props["a"], "B": (await request.json())["runId"]}}

    async with Host(agent=sh('echo "$A $B"')) as host, mounted(host, configure=configure) as http:
        await http.post("/chat", json={**run_input("my prompt"), "forwardedProps": {"a": "1"}})
        run = (await http.get("/runs/r")).json()
    assert (run["text"], run["title"]) == ("1 r\n", "my prompt")
