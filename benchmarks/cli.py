"""Whole commands, from the start of the process to its exit."""

import asyncio
import os
import sys
from functools import partial
from pathlib import Path

from benchmarks.figures import report_time
from benchmarks.measuring import timed
from benchmarks.scratch import scratch

_RUNJOURNAL = Path(sys.executable).with_name("runjournal")


async def command(*args: object, into: str = os.devnull) -> None:
    # An installed package has its bytecode.
    env = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}
    with open(into, "wb") as stdout:
        process = await asyncio.create_subprocess_exec(
            _RUNJOURNAL, *map(str, args), stdout=stdout, stderr=asyncio.subprocess.PIPE, env=env
        )
    _, errors = await process.communicate()
    assert process.returncode == 0, errors.decode()


async def commands() -> None:
    with scratch():
        report_time("runjournal ls, no runs", await timed(partial(command, "ls"), 9))
        report_time("runjournal exec -- true", await timed(partial(command, "exec", "--", "true"), 9))
