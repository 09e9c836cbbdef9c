"""The shells and utilities that a sandbox may have, and ways to run an agent under them."""

import os
import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
from msgspec.structs import replace

from runjournal.journal import journal_paths, read_journal, scripts, wrapper
from runjournal.journal.files import make_folder
from runjournal.records import Place, Spec
from runjournal.sandboxes import Local, Output
from tests.support.processes import processes_of
from tests.support.tools import need_program

SYSTEMS = ["dash", "bash", "busybox", "macos"]
# A stop finds processes by it, so two test runs on one machine must not share it.
NONCE = f"5ec2e7{os.getpid():026x}"

# Put before a command, it gives that command a session of its own, with or without `setsid`.
OWN_SESSION = shlex.join(
    [sys.executable, "-ISc", "import os, sys; os.setsid(); os.execvp(sys.argv[1], sys.argv[1:])"]
)

_ON_MACOS = (
    "awk base64 cat cp date dd env grep head ln ls mkdir mkfifo mv perl readlink rm rmdir sed sleep stat tail"
)


def use_system(name, folder, monkeypatch):
    """Make PATH that of a system, and return its `sh`. "macos" has bash and `ps`, no /proc or `setsid`."""
    folder.mkdir()
    path = str(folder)
    if name == "busybox":
        busybox = need_program("busybox")
        programs = dict.fromkeys(subprocess.check_output([busybox, "--list"], text=True).split(), busybox)
    elif name == "macos":
        programs = {program: need_program(program) for program in [*_ON_MACOS.split(), "xargs"]}
        programs["sh"] = need_program("bash")
        # Linux's ps has another spelling for "with the environment".
        translate = '[ "$1" != -AEww ] || { shift; set -- axeww "$@"; }' if sys.platform == "linux" else ""
        (folder / "ps").write_text(f'#!/bin/sh\n{translate}\nexec {need_program("ps")} "$@"\n')
        (folder / "ps").chmod(0o755)
        monkeypatch.setattr(scripts, "PROC", str(folder / "no-proc"))
    else:
        programs = {"sh": need_program(name)}
        path += ":" + os.environ["PATH"]
    for program, target in {**programs, "git": need_program("git")}.items():
        (folder / program).symlink_to(target)
    monkeypatch.setenv("PATH", path)
    return str(folder / "sh")


class Tampered(Local):
    """A provider that changes what its commands print."""

    def __init__(self, change):
        super().__init__(direct_reads=False)
        self._change = change
        self.capabilities = replace(self.capabilities, exact_bytes=False)

    async def run(self, script, stdin=b""):
        output = await super().run(script, stdin)
        return Output(output.exit_code, self._change(script, output.stdout))


class Staged:
    """One run, taken through the steps that a host takes."""

    def __init__(self, shell, home, key="key"):
        self.shell = shell
        self.folder = home / "journals" / key
        self.paths = journal_paths("run", self.folder, nonce=NONCE)

    async def stage(self, command, *, ticket=1, workdir=".", secrets=None, stdin=b"", **settings):
        spec = Spec(
            agent="command",
            title="",
            argv=["sh", "-c", command] if isinstance(command, str) else command,
            format="text",
            place=Place("local", os.path.abspath(workdir), str(self.folder.parent)),
            nonce=NONCE,
            fingerprint="",
            **settings,
        )
        await make_folder(self.shell, wrapper.door(self.paths, ticket))
        await wrapper.stage(self.shell, self.paths, ticket, spec, secrets or {}, stdin)

    async def launch(self, ticket=1):
        await wrapper.launch(self.shell, self.paths, ticket)

    async def start(self, command, **settings):
        await self.stage(command, **settings)
        await self.launch()

    async def ending(self):
        return await ending(self.paths)

    def file(self, suffix):
        return Path(self.paths.base + suffix)


async def ending(paths):
    """Wait for the sentinel. Returns what the agent wrote, and its exit code."""
    *_, sentinel = [line async for line in read_journal(Local(), paths, first_byte_timeout=0)]
    output = Path(paths.journal).read_bytes()[: sentinel.end_position - len(sentinel.line) - 1]
    return output.decode(), int(sentinel.line.partition(":")[2].partition(",")[0])


def wrapper_of(paths):
    return psutil.Process(int(os.readlink(f"{paths.base}.pid").partition(":")[0]))


def commands_of(home):
    """The argv of each live process that this test started."""
    found = []
    for process in processes_of(home):
        with suppress(psutil.Error):
            found.append(process.cmdline())
    return found
