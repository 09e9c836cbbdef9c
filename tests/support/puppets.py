"""Runs `puppet.py` as an agent, and reads what it has recorded."""

import json
import os
import shlex
from pathlib import Path

from runjournal.agents import GrokBuild
from tests.support.puppet import COMMAND


def install_puppet():
    """Puts it on the PATH as `grok`, for `--agent grok`, and returns its path."""
    program = Path.home() / "puppets" / "grok"
    if not program.exists():
        program.parent.mkdir()
        program.write_text(f"#!/bin/sh\nexec {shlex.join(COMMAND)}\n")
        program.chmod(0o755)
        # The `home` fixture puts the PATH back.
        os.environ["PATH"] = f"{program.parent}:{os.environ['PATH']}"
    return str(program)


def puppet(**settings):
    return GrokBuild(executable=install_puppet(), **settings)


def _lines(name):
    path = Path.home() / name
    return path.read_bytes().split(b"\n")[:-1] if path.exists() else []


def tools_run():
    return [line.decode() for line in _lines("ran")]


def stdin_read():
    return [json.loads(line) for line in _lines("stdin")]
