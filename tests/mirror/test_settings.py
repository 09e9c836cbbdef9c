"""The URL, and where its credentials do and do not go."""

import logging
import subprocess
import sys
from base64 import b64encode

import pytest

from runjournal import Host
from runjournal.errors import InvalidSetting
from runjournal.host.mirror.address import Address
from tests.support.hosting import sh
from tests.support.processes import Gate, processes_of, until

SECRET = "s3cr3t-4f9a"


@pytest.mark.parametrize(
    "url",
    [
        *(" ", "127.0.0.1:4437", "http://", "ftp://127.0.0.1", "http://[::1", "http://a..b", "http://a b", 5),
        *(f"http://127.0.0.1{end}" for end in (":0", ":99999", ":x", "/\nx", "/é", "#x", f"?token={SECRET}")),
        *(f"http://u:{start}{SECRET}@127.0.0.1" for start in ("1/", "x/", "1?", "1#", "[")),
        f"u:{SECRET}@127.0.0.1",
    ],
)
def test_a_malformed_url_is_refused_and_not_shown(url):
    with pytest.raises(InvalidSetting, match="a mirror is a URL") as refusal:
        Host(mirror=url)
    assert SECRET not in str(refusal.value)


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        ("HTTP://u:p@LocalHost:80/\n", "http://localhost"),
        ("https://[::1]:8443/v1/", "https://[::1]:8443/v1"),
    ],
)
def test_a_server_is_the_same_however_it_is_spelt(given, stored):
    assert Address(given).url == stored


@pytest.mark.parametrize("command", [["run", "hi"], ["exec", "true"], ["serve", "--port", "0"], ["sweep"]])
def test_a_command_refuses_a_malformed_url_before_it_stores_anything(cli, home, command):
    assert b"a mirror is a URL" in cli(command[0], "--mirror", "nowhere", *command[1:], status=2).stderr
    assert not home.exists()


def test_a_token_that_cannot_be_a_header_is_refused(monkeypatch):
    monkeypatch.setenv("RUNJOURNAL_MIRROR_TOKEN", f"{SECRET}\nx")
    with pytest.raises(InvalidSetting, match="printable ASCII"):
        Host(mirror="http://127.0.0.1")


def test_without_httpx_it_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "httpx", None)
    with pytest.raises(InvalidSetting, match="extra `mirror`"):
        Host(mirror="http://127.0.0.1")


def test_a_command_with_no_mirror_loads_none_of_it():
    argv = [sys.executable, "-X", "importtime", "-m", "runjournal", "exec", "true"]
    imports = subprocess.run(argv, capture_output=True, check=True).stderr
    assert b"httpx" not in imports and b"host.mirror." not in imports


async def test_an_empty_url_turns_the_variable_off(proxy, monkeypatch):
    monkeypatch.setenv("RUNJOURNAL_MIRROR", proxy.url)
    async with Host(mirror="") as host:
        info = await (await host.start(agent=sh("true"))).ended()
    assert (info.mirror_url, proxy.exchanges) == (None, [])


@pytest.mark.parametrize("kind", ["option", "variable", "token"])
def test_credentials_go_only_to_the_server(cli, home, streams, proxy, monkeypatch, kind):
    url, basic = proxy.url.replace("//", f"//me:{SECRET}%2F@"), b64encode(f"me:{SECRET}/".encode()).decode()
    options = ["--mirror", url] if kind == "option" else []
    monkeypatch.setenv("RUNJOURNAL_MIRROR", {"option": "", "variable": url, "token": proxy.url}[kind])
    monkeypatch.setenv("RUNJOURNAL_MIRROR_TOKEN", SECRET)
    gate = Gate()
    command = ["--", "sh", "-c", f"env; {gate.sh}"]
    said = [cli("exec", "--id", "r", "--detach", "--keep-journal", *options, *command)]
    until(lambda: "RUNJOURNAL_HOME" in streams.text() and cli.show("r")["epoch"] > 1)
    seen = subprocess.run(
        ["ps", "-ww", "-o", "args", *(str(p.pid) for p in processes_of(home))], capture_output=True
    ).stdout
    proxy.rule = lambda _: (401, {})
    gate.open()
    until(lambda: not processes_of(home))
    said += [cli("sweep", *options), cli("show", "r"), cli("doctor"), cli("attach", "r")]
    assert b"the server answered 401" in said[2].stdout and b"standby" in seen
    seen += b"".join(done.stdout + done.stderr for done in said)
    seen += b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file())
    assert SECRET.encode() not in seen and basic.encode() not in seen
    assert {exchange.headers["authorization"] for exchange in proxy.exchanges} == {
        f"Bearer {SECRET}" if kind == "token" else f"Basic {basic}"
    }


async def test_no_redirect_is_followed_and_no_password_logged(streams, proxy, caplog):
    caplog.set_level(logging.DEBUG)
    proxy.rule = lambda exchange: (307, {"location": streams.url + exchange.path})
    async with Host(mirror=proxy.url.replace("//", f"//me:{SECRET}@")) as host:
        await (run := await host.start(run_id="r", agent=sh("true"))).ended()
        assert not await run.mirrored()
    assert streams.request("HEAD").status_code == 404
    assert "redirects are not followed" in caplog.text and SECRET not in caplog.text
