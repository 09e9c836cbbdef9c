"""A command that leaves its user with something to do says how."""

import shlex
import tomllib
from pathlib import Path

import pytest

from runjournal import Host
from runjournal.agents import Command
from runjournal.cli.doctor import EXTRAS
from tests.support.processes import until
from tests.support.puppets import install_puppet, tools_run


def test_show_gives_the_command_that_answers(cli):
    install_puppet()
    cli("run", "--id", "r", "--agent", "grok", "--detach", "ask edit")
    hint = until(lambda: cli("show", "r").stdout.decode().partition("answer with: runjournal ")[2])
    cli(*shlex.split(hint.removesuffix("(or deny)\n")))
    cli("wait", "r")
    assert tools_run() == ["edit"]


@pytest.mark.anyio
async def test_an_empty_listing_points_to_other_owners(cli):
    assert cli("ls").stderr == b""
    async with Host(agent=Command(["true"])) as host:
        await (await host.start(owner="tenant")).wait()
    assert b"--all-owners" in cli("ls").stderr
    assert cli("ls", "--json").stderr == cli("ls", "--all-owners").stderr == b""


def test_doctor_knows_every_extra(cli):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert EXTRAS.keys() == project["optional-dependencies"].keys() - {"dev"}
    assert f"extras      {', '.join(EXTRAS)}\n" in cli("doctor").stdout.decode()
