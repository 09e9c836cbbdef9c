import subprocess
from contextlib import closing

import pytest

from tests.clients.driving import Client, player
from tests.clients.proxy import Proxy
from tests.support.processes import Gate
from tests.support.server import TOKEN
from tests.support.tools import TOOLS, need_package, need_program


@pytest.fixture
def gate():
    return Gate()


@pytest.fixture
def server(serve, gate):
    return serve("--format", "claude", "--", "sh", "-c", player(gate))


@pytest.fixture
def proxy(server):
    with closing(Proxy(server.port)) as proxy:
        yield proxy


def _open(cli, package, script, url, *args):
    need_package(package)
    client = Client(
        cli.spawn(TOOLS / script, program=[need_program("node")], stdin=subprocess.PIPE, stderr=None)
    )
    client("open", url, TOKEN, *args)
    return client


@pytest.fixture
def tanstack(cli):
    """Opens a page with a ChatClient on the thread "t"."""
    return lambda url, transport, **options: _open(
        cli, "@tanstack/ai-client", "tanstack-client.js", url, transport, options
    )


@pytest.fixture
def agui(cli):
    """Opens a page with an HttpAgent on the thread "t"."""
    return lambda url, resuming=None: _open(cli, "@ag-ui/client", "agui-client.js", url, resuming)
