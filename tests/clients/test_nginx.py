"""Streams through a real nginx that compresses, buffers by default, and drops a stream silent for 2 s."""

import socket
import time

import httpx
import pytest

from tests.clients.driving import HALF, HELD, HELLO, player, said, starts, turn
from tests.support.processes import until
from tests.support.server import AUTH, run_input, sse_events
from tests.support.tools import need_program

TRANSPORTS = ["sse", "ndjson", "ws"]
# Only the WebSocket needs these. Host is what its Origin is checked against.
UPGRADE = """
    proxy_http_version 1.1;
    proxy_set_header Upgrade $http_upgrade;
    proxy_set_header Connection $http_connection;
    proxy_set_header Host $http_host;
"""
CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
    access_log off;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    scgi_temp_path scgi;
    uwsgi_temp_path uwsgi;
    gzip on;
    gzip_types text/event-stream application/x-ndjson application/json;
    proxy_read_timeout 2s;
    server {
        listen 127.0.0.1:%d;
        location / {
            proxy_pass %s;
            %s
        }
    }
}
"""


@pytest.fixture
def server(serve, gate):
    return serve("--heartbeat", "1s", "--format", "claude", "--", "sh", "-c", player(gate))


@pytest.fixture
def nginx(cli, server, tmp_path):
    def start(directives):
        folder = tmp_path / "nginx"
        folder.mkdir()
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        (folder / "nginx.conf").write_text(CONFIG % (port, server.url, directives))
        args = ("-p", folder, "-c", "nginx.conf", "-e", "error.log")
        process = cli.spawn(*args, program=[need_program("nginx")])
        # It writes the file once it listens.
        until(lambda: (folder / "nginx.pid").exists() or process.poll() is not None)
        assert process.poll() is None, process.stderr.read().decode()
        return f"http://127.0.0.1:{port}"

    return start


def test_events_arrive_at_once_and_heartbeats_outlast_a_silence(server, nginx, gate, tanstack, tmp_path):
    url = nginx(UPGRADE)
    clients = [tanstack(url, transport, threadId=transport) for transport in TRANSPORTS]
    for client in clients:
        client("send", HELD)
        client.has_read(HALF)
    time.sleep(5)
    gate.open()
    assert [said(client.finished()) for client in clients] == [turn(HELD, HELLO)] * 3
    # The clients would have hidden a timeout by reconnecting.
    assert (tmp_path / "nginx" / "error.log").read_text() == ""


@pytest.mark.parametrize("directives", ["", UPGRADE], ids=["http-1.0", "http-1.1"])
def test_a_compressed_stream_is_live_and_a_broken_one_stays_broken(server, nginx, directives):
    with httpx.stream("POST", f"{nginx(directives)}/chat", json=run_input(HELD), headers=AUTH) as response:
        assert response.headers["content-encoding"] == "gzip"
        events = sse_events(response.iter_lines())
        assert any(event["chunk"].get("delta") == "he scripted " for event in events)
        server.process.terminate()
        with pytest.raises(httpx.RemoteProtocolError):
            list(events)


def test_clients_outlast_a_restart_behind_it(server, nginx, gate, tanstack, agui, tmp_path):
    url = nginx(UPGRADE)
    clients = [agui(url, {"delayMs": 500}), *(tanstack(url, name, threadId=name) for name in TRANSPORTS)]
    for client in clients:
        client("send", HELD)
        client.has_read(HALF)
    server.kill()
    # Meanwhile nginx answers 502.
    until(lambda: (tmp_path / "nginx" / "error.log").read_text().count("Connection refused") >= 8)
    server.start()
    gate.open()
    assert [said(client.finished()) for client in clients] == [turn(HELD, HELLO)] * 4
    assert starts() == ["text"] * 4
