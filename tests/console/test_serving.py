"""How the console is reached: its link, its files, its token, and a mount with cookies."""

import asyncio
import os
import pty
import re

import httpx
import pytest

from runjournal import Host
from runjournal.server import create_app
from tests.support.hosting import sh
from tests.support.mounted import mounted
from tests.support.server import TOKEN


@pytest.mark.parametrize(("terminal", "given"), [(True, False), (True, True), (False, False)])
def test_the_link_has_only_a_token_of_its_own_and_only_on_a_terminal(cli, home, terminal, given):
    ours, theirs = pty.openpty() if terminal else os.pipe()
    cli.spawn("serve", "--port", 0, *["--token", TOKEN] * given, "--", "cat", stdout=theirs)
    os.close(theirs)
    with open(ours) as said:
        url, link = (re.search(r"http://\S+", said.readline())[0] for _ in range(2))
    fragment = f"#token={(home / 'token').read_text().strip()}" if terminal and not given else ""
    assert link == f"{url}/{fragment}"


def test_a_refused_token_is_asked_for_again_and_an_unknown_run_is_explained(serve, page):
    server = serve("--", "cat")
    page.do("goto", f"{server.url}/#token=wrong&run=nothing")
    page.shows("[role=alert]", "The server refused that token.")
    page.fill("Token", TOKEN)
    page.click("Sign in")
    page.shows("main h2", "This run cannot be shown")
    page.shows(".connection", "Live")
    assert [url for url in page("requests") if TOKEN in url] == []


async def test_its_files_need_no_token_and_carry_a_strict_policy():
    async with Host() as host, mounted(host) as client, mounted(host, console=False) as without:
        index = await client.get("/", headers={"authorization": ""})
        policy = index.headers["content-security-policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy
        assert (await client.get("/", headers={"if-none-match": index.headers["etag"]})).status_code == 304
        for path in ("/console/", "/console/index.html", "/console/..%2Fassets.py"):
            assert (await client.get(path)).status_code == 404
        assert (await without.get("/")).status_code == 404


async def test_behind_a_proxys_prefix_it_adds_the_trailing_slash():
    transport = httpx.ASGITransport(create_app(Host(), auth=lambda _: None), root_path="/a/agent")
    async with httpx.AsyncClient(transport=transport, base_url="http://app.invalid") as client:
        assert (await client.get("/a/agent", follow_redirects=True)).url.path == "/a/agent/"


async def test_mounted_with_cookies_it_needs_no_token_and_names_hosts_only_to_operators(page):
    def browse(url):
        page.do("goto", url)
        page.has(".sign-in")
        page.js("document.cookie = 'user=b'")
        page.click("try again")
        page.fill("Prompt", "Hello")
        page.click("Start")
        page.shows(".text", "Hello")
        page.tab("Hosts")
        page.shows(".timeline :is(b, code)", "Host 1")
        assert [each for each in page("requests") if not each.startswith(url)] == []

    options = {"auth": lambda request: request.cookies.get("user"), "operators": ["a"]}
    async with Host(agent=sh("cat")) as host, mounted(host, **options) as client:
        await asyncio.to_thread(browse, str(client.base_url).removesuffix("/"))
        await (await host.start("", run_id="r", owner="a")).ended()
        (claim,) = (await client.get("/runs/r/claims", headers={"cookie": "user=a"})).json()["claims"]
        assert claim["label"].endswith(f", pid {os.getpid()}")
        assert (await client.get("/runs/r/claims", headers={"cookie": "user=b"})).status_code == 404
