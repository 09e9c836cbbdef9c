"""Looks at a run's wrapper and journal without following them."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from runjournal.errors import JournalDamaged, SandboxError, SandboxUnreachable
from runjournal.journal import scripts
from runjournal.journal.decoder import LineSplitter
from runjournal.journal.files import is_direct, missing, read_range
from runjournal.journal.paths import JournalPaths
from runjournal.journal.scripts import ask, script
from runjournal.journal.sentinel import WINDOW_BYTES, parse_journal_exit
from runjournal.limits import MIB
from runjournal.sandboxes.protocol import Shell

# The wrapper comes first: if it is gone, the sizes that follow are final.
_LOOK = """_rj_look
_rj_measure "$_rj_base.err" || exit
_rj_stderr=$_rj_size
_rj_measure "$_rj_base.ndjson" || exit
[ -e "$_rj_base.exit" ] && _rj_exited=true || _rj_exited=false
echo "runjournal:[\\"$_rj_state\\",$_rj_size,$_rj_stderr,$_rj_exited]"
"""


class Sighting(Struct, frozen=True, array_like=True):
    wrapper: Literal["unstarted", "alive", "gone", "unknown"]
    # -1 for a file that does not exist.
    journal_bytes: int = 0
    stderr_bytes: int = 0
    # The agent has exited, though the wrapper may still be taking its patch.
    exited: bool = False

    def check(self, paths: JournalPaths, position: int) -> None:
        """Raise unless the journal still holds the `position` bytes that were read from it."""
        if self.journal_bytes < 0:
            raise missing(paths.journal)
        if self.journal_bytes < position:
            raise JournalDamaged(
                f"{paths.journal} has {self.journal_bytes} bytes, fewer than the {position} already read"
            )


def _glance(paths: JournalPaths) -> Sighting | None:
    """The usual answer, "alive", without the cost of a shell. Any other is the shell's to give."""
    with suppress(OSError, ValueError, IndexError):
        pid, started, boot = os.readlink(f"{paths.base}.pid").split(":")
        state, *fields = Path(scripts.PROC, pid, "stat").read_bytes().rpartition(b") ")[2].decode().split()
        this_boot = Path(scripts.PROC, "sys/kernel/random/boot_id").read_text().strip()
        if state not in "ZX" and (fields[18], this_boot) == (started, boot):
            sizes = os.path.getsize(paths.journal), os.path.getsize(paths.stderr)
            return Sighting("alive", *sizes, os.path.exists(f"{paths.base}.exit"))
    return None


async def look(shell: Shell, paths: JournalPaths) -> Sighting:
    if is_direct(shell, paths.base) and (sighting := _glance(paths)):
        return sighting
    answer = await ask(shell, script("process", "size", body=_LOOK, base=paths.base))
    try:
        return msgspec.json.decode(answer, type=Sighting)
    except ValueError as error:
        raise SandboxUnreachable(f"a look at {paths.journal} came back garbled: {error}") from error


class ExitProbe(Struct, frozen=True):
    """`lost`: the wrapper died without a sentinel. `unknown` never licenses deleting anything."""

    state: Literal["finished", "running", "lost", "unknown"]
    exit_code: int | None = None


async def probe_run_exit(shell: Shell, paths: JournalPaths) -> ExitProbe:
    """How a run stands, from the last sentinel near the end of its journal."""
    try:
        wrapper = (await look(shell, paths)).wrapper
        found = await read_range(shell, paths.journal, -WINDOW_BYTES, WINDOW_BYTES)
        if found is None:
            return ExitProbe("unknown")
        code = parse_journal_exit(found[1].rpartition(b"\n")[0], paths)
        if code is None and wrapper == "gone":
            # A child of the agent may have written on after the sentinel.
            code = await _first_exit_code(shell, paths, found[0])
    except (SandboxError, JournalDamaged):
        return ExitProbe("unknown")
    if code is not None:
        return ExitProbe("finished", code)
    return ExitProbe("lost" if wrapper == "gone" else "unknown" if wrapper == "unknown" else "running")


async def _first_exit_code(shell: Shell, paths: JournalPaths, size: int) -> int | None:
    splitter = LineSplitter(paths.nonce)
    while splitter.exit_code is None and splitter.position < size:
        _, data = await read_range(shell, paths.journal, splitter.position, MIB) or (0, b"")
        if not data:
            raise missing(paths.journal)
        list(splitter.feed(data))
    return splitter.exit_code


# The first process is younger than the wrapper, on a machine that has not been restarted.
_RESTARTED = """_rj_owner=$(readlink "$_rj_base.pid") && _rj_identify 1 &&
  [ "${_rj_id##*:}" = "${_rj_owner##*:}" ] && _rj_id=${_rj_id#*:} _rj_owner=${_rj_owner#*:} &&
  [ "${_rj_id%%:*}" -gt "${_rj_owner%%:*}" ] && echo runjournal:yes || echo runjournal:no
"""


async def was_restarted(shell: Shell, paths: JournalPaths) -> bool:
    """Whether the sandbox is a container that has been stopped since the run's launch."""
    return await ask(shell, script("process", body=_RESTARTED, base=paths.base)) == b"yes"
