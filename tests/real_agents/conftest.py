import subprocess
from pathlib import Path

import pytest

from tests.real_agents.offline import loopback_only
from tests.real_agents.rigs import RIGS
from tests.support.tools import need_program


@pytest.fixture
def network():
    with loopback_only() as network:
        yield network


@pytest.fixture(params=RIGS)
def rig(request, network):
    """Each agent CLI in turn, or those that `rigs.only` names."""
    with RIGS[request.param](network) as rig:
        yield rig


@pytest.fixture
def git():
    program = [need_program("git"), "-c", "user.name=Test", "-c", "user.email=test@example.com"]

    def git(*args, **options):
        subprocess.run([*program, *args], check=True, **options)

    return git


@pytest.fixture
def calc(git):
    """A file with a bug, committed in the workspace."""
    path = Path("calc.py").absolute()
    path.write_text("def add(a, b):\n    return a - b\n")
    git("init", "--quiet")
    git("add", ".")
    git("commit", "--quiet", "--message", "Add calc")
    return path
