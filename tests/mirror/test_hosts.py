"""Real host processes, killed, frozen and left. The stream is the store's log each time."""

import os
import signal
import sys

import pytest

from tests.support.cli import parse_lines
from tests.support.processes import Gate, journal_files, processes_of, until
from tests.support.puppets import install_puppet

HOST = """
import asyncio, sys
from runjournal import Host
from runjournal.agents import Command

async def main():
    async with Host(mirror=sys.argv[1], lease=0.5) as host:
        await (await host.start(run_id="r", agent=Command(["sh", "-c", sys.argv[2]]))).ended()

asyncio.run(main())
"""
MOMENTS = {
    "first append": lambda exchange: exchange.method == "POST",
    "later append": lambda exchange: b"two" in exchange.body,
}


def spawn_host(cli, proxy, script):
    return cli.spawn(proxy.url, script, program=[sys.executable, "-c", HOST])


@pytest.mark.parametrize("moment", MOMENTS)
@pytest.mark.parametrize("lands", ["before the takeover", "during the run", "after the end"])
@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_a_host_is_lost_with_a_request_on_its_way(cli, streams, proxy, monkeypatch, fate, lands, moment):
    one, two, three = Gate("one"), Gate("two"), Gate("three")
    hold = proxy.hold(MOMENTS[moment])
    host = spawn_host(cli, proxy, f"echo one; {one.sh}; echo two; {two.sh}; echo three; {three.sh}")
    if moment == "later append":
        until(lambda: streams.text() == "one\n")
    one.open()
    # With all of it committed, the host is not frozen inside the store's lock.
    until(lambda: hold.held and cli.show("r")["text"] == "one\ntwo\n")
    host.send_signal(fate)

    def land(when):
        if when == lands:
            hold.release()
            until(lambda: hold.held[0].status)
            host.send_signal(signal.SIGCONT if when != "before the takeover" else 0)

    land("before the takeover")
    two.open()
    other = cli.spawn("attach", "r", "--json", env={**os.environ, "RUNJOURNAL_MIRROR": proxy.url})
    until(lambda: streams.text() == "one\ntwo\nthree\n")
    land("during the run")
    three.open()
    log = parse_lines(other.communicate()[0])
    land("after the end")
    host.send_signal(signal.SIGCONT)
    assert host.communicate()[1] == b""
    assert (streams.read(), cli.show("r")["cleanup_owed"]) == ((log, True), False)


def test_a_host_that_is_killed_as_it_closes_the_stream(cli, home, streams, proxy):
    hold = proxy.hold(lambda exchange: "stream-closed" in exchange.headers)
    gate = Gate()
    host = spawn_host(cli, proxy, f"echo one; {gate.sh}")
    until(lambda: streams.text() == "one\n")
    gate.open()
    until(lambda: hold.held)
    host.kill()
    host.wait()
    cli("sweep", "--mirror", proxy.url)
    hold.release()
    until(lambda: hold.held[0].status)
    assert (streams.read(), journal_files(home)) == ((cli.attach("r"), True), [])


def test_a_takeover_reads_only_the_end_of_the_stream(cli, streams, proxy):
    gates = [Gate(name) for name in "abc"]
    host = spawn_host(cli, proxy, "seq 20000; " + "".join(f"echo {n}; {g.sh}; " for n, g in enumerate(gates)))
    for number, gate in enumerate(gates):
        until(lambda number=number: streams.text().endswith(f"\n{number}\n"))
        if gate is gates[-1]:
            host.kill()
            host.wait()
        gate.open()
    proxy.exchanges.clear()
    cli("wait", "r", env={**os.environ, "RUNJOURNAL_MIRROR": proxy.url})
    assert streams.read() == (cli.attach("r"), True)
    assert 0 < sum(exchange.reply_bytes for exchange in proxy.sent("GET")) < 600_000


def test_a_command_exits_with_the_stream_closed(cli, streams):
    done = cli("exec", "--id", "r", "--json", "--mirror", streams.url, "--", "seq", "100000")
    assert (streams.read(), done.stderr) == ((parse_lines(done.stdout), True), b"")
    assert (cli.show("r")["mirror_url"], cli.show("r")["cleanup_owed"]) == (
        f"{streams.url}/streams/runs%2Fr",
        False,
    )


def test_a_command_does_not_wait_for_a_server_that_hangs(cli, home, proxy):
    proxy.hold(every=True)
    done = cli("exec", "--id", "r", "--mirror", proxy.url, "--", "sh", "-c", "echo one; exit 3", status=3)
    assert (done.stdout, b"sweep --mirror" in done.stderr, len(proxy.exchanges)) == (b"one\n", True, 1)
    assert (cli.show("r")["cleanup_error"].endswith("does not answer"), journal_files(home)) == (True, [])


@pytest.mark.parametrize("kind", ["a command", "a two-way agent"])
def test_the_background_driver_keeps_mirroring(cli, home, streams, kind):
    gate, options = Gate(), ("--id", "r", "--detach", "--mirror", streams.url)
    if kind == "a command":
        cli("exec", *options, "--", "sh", "-c", f"{gate.sh}; printf one")
    else:
        install_puppet()
        cli("run", *options, "--agent", "grok", "gate gate\nsay one")
    gate.open()
    until(lambda: not processes_of(home))
    assert (streams.text(), streams.read()) == ("one", (cli.attach("r"), True))


def test_a_server_mirrors_the_runs_that_it_is_asked_for(cli, serve, streams):
    server = serve("--mirror", streams.url, "--", "cat")
    run = server.http.post("/runs", json={"prompt": "one", "id": "r"}).json()
    until(lambda: streams.read()[1])
    assert (run["mirror_url"], streams.read()[0]) == (f"{streams.url}/streams/runs%2Fr", cli.attach("r"))
