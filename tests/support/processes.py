"""Waiting for real processes, ordering them by gates, and finding those that a test started."""

import asyncio
import os
import shlex
import time
from contextlib import suppress
from pathlib import Path

import psutil

_PATIENCE_S = 60


def until(condition):
    """Wait for something that must happen. The deadline only keeps a broken test from hanging."""
    deadline = time.monotonic() + _PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return value


async def eventually(condition):
    return await asyncio.to_thread(until, condition)


class Gate:
    """A point at which a shell script waits for the test."""

    def __init__(self, name="gate"):
        self._path = Path(os.environ["HOME"], name)
        path = shlex.quote(str(self._path))
        self.sh = f": >{path}.reached; until [ -e {path} ]; do sleep 0.02; done"

    def reached(self):
        return Path(f"{self._path}.reached").exists()

    def open(self):
        self._path.touch()


def processes_of(home):
    """Live processes that inherited this test's state folder or are in its jails, so that it started them."""
    found = {}
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            variables = process.environ()
            if variables.get("RUNJOURNAL_HOME") == str(home):
                found[process.pid] = process
            # A jail's wrapper inherits nothing, but its ticket is in the state folder.
            elif "RUNJOURNAL_HOME" not in variables and any(
                word.startswith((f"{home}/journals/", f"{home}/workspaces/")) for word in process.cmdline()
            ):
                found |= {each.pid: each for each in (process, *process.children(recursive=True))}
    return [process for process in found.values() if process.pid != os.getpid() and _lives(process)]


def _lives(process):
    with suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE


def end_processes_of(home):
    while found := processes_of(home):
        for process in found:
            with suppress(psutil.Error):
                process.kill()


def journal_files(home):
    return sorted(path for path in Path(home, "journals").glob("*") if path.name != ".gitignore")
