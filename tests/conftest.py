import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.cli import Cli
from tests.support.daemons import Dockerd, Sshd
from tests.support.postgres import Postgres
from tests.support.processes import end_processes_of
from tests.support.server import Server

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Each test gets its own state folder and workspace, and none of the machine's variables or agents."""
    for name in os.environ.keys() - {"PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    (tmp_path / "work").mkdir()
    (tmp_path / "user").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:/usr/bin:/bin")
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    monkeypatch.setenv("LANG", "C.UTF-8")
    monkeypatch.setenv("RUNJOURNAL_HOME", str(tmp_path / "state"))
    yield tmp_path / "state"
    end_processes_of(tmp_path / "state")


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def dockerd():
    with Dockerd() as daemon:
        yield daemon


@pytest.fixture
def docker(dockerd, home, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", dockerd.url)
    yield dockerd
    dockerd.remove_containers()


@pytest.fixture
def sshd(home):
    with Sshd() as server:
        server.configure()
        yield server


@pytest.fixture
def cli():
    with Cli() as cli:
        yield cli


@pytest.fixture
def serve(cli):
    """Starts `runjournal serve ARGS`. An error in its log fails the test."""
    servers = []

    def start(*args, **options):
        servers.append(cli.enter_context(Server(cli, *args, **options)))
        return servers[-1]

    yield start
    assert [line for server in servers for line in server.logs() if line["level"] == "error"] == []
