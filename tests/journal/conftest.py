import pytest

from runjournal.journal import journal_paths
from runjournal.sandboxes import Local
from tests.support.shells import SYSTEMS, Staged, use_system


@pytest.fixture(params=SYSTEMS)
def shell(request, tmp_path, monkeypatch):
    return Local(shell=[use_system(request.param, tmp_path / "bin", monkeypatch)], direct_reads=False)


@pytest.fixture
def paths(tmp_path):
    return journal_paths("run-1", tmp_path / "runs")


@pytest.fixture
def run(shell, home):
    return Staged(shell, home)
