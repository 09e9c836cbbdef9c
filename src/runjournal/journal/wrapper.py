"""Starts an agent once, detached, with its output going to a journal, and stops it.

A host starts a run in three steps: stage a ticket, record the ticket in a fenced commit, launch it.
Any host may launch the recorded ticket any number of times, and at most one launch takes it.
"""

import asyncio
import math
import re
import shlex
from collections.abc import Mapping, Sequence
from hashlib import sha256

import msgspec

from runjournal.errors import InvalidRequest, SandboxUnreachable, StartFailed
from runjournal.formats.sealing import unseal
from runjournal.formats.setup import Setup
from runjournal.journal.files import read_file, write_files
from runjournal.journal.inbox import inbox_path
from runjournal.journal.paths import DEFAULT_DIR, JournalPaths
from runjournal.journal.probe import look
from runjournal.journal.scripts import ask, script
from runjournal.records import Spec
from runjournal.sandboxes.protocol import Shell

STOP_GRACE_S = 3
_OPEN_LOOKS = 500

# A launch that loses the race waits for the winner's journal. One with content is another writer's.
_LAUNCH = """(umask 077; mkdir -p "$_rj_dir/") || exit
# Anyone can make the default folder first, and then swap the files in it.
[ "$_rj_dir" != "$_rj_default" ] || { [ -O "$_rj_dir" ] && [ ! -L "$_rj_dir" ]; } ||
  { printf '%s belongs to another user\\n' "$_rj_dir" >&2; exit 1; }
[ ! -s "$_rj_base.ndjson" ] || exit 0
_rj_detach sh -c "$_rj_script"
while [ ! -f "$_rj_base.ndjson" ] && _rj_look && [ "$_rj_state" = alive ]; do sleep 0.02 || sleep 1; done
[ -f "$_rj_base.ndjson" ] || { printf '%s\\n' "$_rj_said" >&2; exit 1; }"""


def journaled_command(command: str | Sequence[str], paths: JournalPaths) -> str:
    """A shell command that starts `command` detached and returns once its journal exists.

    `command` is shell text or an argv, and gets an empty stdin. Run again, it starts nothing.
    """
    argv = ["sh", "-c", command] if isinstance(command, str) else command
    if not argv or any("\0" in word for word in argv):
        raise InvalidRequest("a command has at least one word, and no NUL")
    body = f"_rj_agent() {{ exec {shlex.join(argv)}; }}\n_rj_begin; _rj_open; _rj_run; _rj_end"
    wrapper = script("process", "wrapper", body=body, base=paths.base, nonce=paths.nonce)
    names = {"base": paths.base, "dir": paths.dir, "default": DEFAULT_DIR, "script": wrapper}
    return f"({script('process', 'launch', body=_LAUNCH, **names)})"


def _mark(paths: JournalPaths) -> str:
    """Put in the agent's environment, it finds a descendant that has left the family tree."""
    return f"RUNJOURNAL_RUN={paths.dir.rpartition('/')[2]}"


def setup_of(spec: Spec) -> Setup | None:
    """None unless the wrapper has a workspace to prepare."""
    if not (spec.source or spec.sets_up):
        return None
    tag = f"runjournal-{sha256(spec.nonce.encode()).hexdigest()[:16]}"
    return Setup(tag, [command[:200] for command in unseal(spec.setup)] if spec.sets_up else [])


def _functions(paths: JournalPaths, spec: Spec, secrets: Mapping[str, str]) -> str:
    assignments = [f"{name}={value}" for name, value in {**spec.env, **secrets}.items()] + [_mark(paths)]
    # Last, since bubblewrap makes its mount points there.
    seal_up = "--remount-ro / --"
    jail = f"{shlex.join(spec.jail)} {seal_up}" if spec.jail else ""
    commands = unseal(spec.setup, list(secrets.values())) if spec.sets_up else []
    steps = ["_rj_step 0 _rj_unpack"] * bool(spec.source)
    steps += [f"_rj_step {number} _rj_command {shlex.quote(text)}" for number, text in enumerate(commands, 1)]
    return f"""_rj_enter() {{ cd "$_rj_workdir" && export {shlex.join(assignments)}; }}
_rj_agent() {{ _rj_enter && exec {jail} {shlex.join(spec.argv)}; }}
_rj_jailed() {{ {jail} "$@"; }}
_rj_jail_with_box() {{ {shlex.join(spec.jail)} --bind "$_rj_box" "$_rj_box" {seal_up} "$@"; }}
_rj_prepare() {{ {" && ".join(steps) or ":"}; }}
"""


def door(paths: JournalPaths, ticket: int) -> str:
    """A folder to make before staging. A ticket is written by way of it, so not after it has gone.

    The run's own folder would not do, since another stage that came late could make that again.
    """
    return f"{paths.dir}/{ticket}.door"


async def stage(
    shell: Shell,
    paths: JournalPaths,
    ticket: int,
    spec: Spec,
    secrets: Mapping[str, str],
    stdin: bytes,
    prefix: str = "",
) -> None:
    """Write what a launch needs. Nonce, command and environment go into a file, never into an argv.

    `prefix` goes before each path in the run's patch.
    """
    hint = "For shell text, use sh -c" if " " in spec.argv[0] else spec.install_hint
    functions, setup = _functions(paths, spec, secrets), setup_of(spec)
    wrapper = script(
        *("process", "wrapper", "stop", "snapshot", "inbox", "prepare", "ticket"),
        base=paths.base,
        nonce=paths.nonce,
        workdir=spec.place.workdir,
        program=spec.argv[0],
        hint=f". {hint}" if hint else "",
        mark=_mark(paths),
        grace=STOP_GRACE_S,
        spare_patch="1",
        timeout=_sleep_time(spec.timeout_s) if spec.timeout_s else "",
        diff="1" if spec.diff else "",
        own="1" if spec.place.own else "",
        inbox=inbox_path(paths) if spec.brief else "",
        tag=setup.tag if setup else "",
        jail="1" if spec.jail else "",
        contained="1" if spec.place.contained else "",
        rm="1" if spec.rm and spec.diff and spec.place.own else "",
        prefix=prefix,
    )
    # The ticket comes last, so one that exists has the others.
    files = {
        "stdin": b"" if spec.brief else stdin,
        "mask": msgspec.json.encode([*secrets.values()]),
        "ticket": (functions + wrapper).encode(),
    }
    if trouble := await write_files(
        shell, door(paths, ticket), {f"../{ticket}.{kind}": data for kind, data in files.items()}
    ):
        raise StartFailed(f"cannot write to {paths.dir}: {trouble}")


def _sleep_time(seconds: float) -> str:
    """Whole seconds where they will do, since POSIX `sleep` need not take fractions."""
    return str(math.ceil(seconds)) if seconds >= 60 else f"{seconds:.3f}".rstrip("0").rstrip(".")


async def launch(
    shell: Shell, paths: JournalPaths, ticket: int, unset: Sequence[str] = (), *, bare: bool = False
) -> None:
    """Returns once some launch, this one or another, has taken the ticket and opened the journal.

    A `bare` wrapper inherits no variable but the PATH.
    """
    body = f"unset {shlex.join(unset)}\n" if unset else ""
    body += '_rj_detach env -i "PATH=$PATH" sh "$_rj_ticket"' if bare else '_rj_detach sh "$_rj_ticket"'
    body += """
[ -e "$_rj_base.ndjson" ] && echo runjournal:open || printf 'runjournal:%s\\n' "$_rj_said"
"""
    answer = await ask(
        shell, script("launch", body=body, base=paths.base, ticket=f"{paths.dir}/{ticket}.ticket")
    )
    if answer != b"open" and await revoke(shell, paths):
        said = answer.decode(errors="replace")
        if refusal := re.search(r"^refused (\d+) (.*)", said, re.MULTILINE | re.DOTALL):
            raise StartFailed(refusal[2], None if refusal[1] == "1" else int(refusal[1]))
        raise StartFailed(f"cannot launch the agent: {said}")


async def _opened(shell: Shell, paths: JournalPaths) -> bool:
    """Wait for another launch's wrapper to create the journal, which comes before the agent."""
    for _ in range(_OPEN_LOOKS):
        sighting = await look(shell, paths)
        if sighting.journal_bytes >= 0 or sighting.wrapper in ("unstarted", "gone"):
            return sighting.journal_bytes >= 0
        await asyncio.sleep(0.02)
    raise SandboxUnreachable(f"a wrapper has taken the ticket, but has not opened {paths.journal}")


async def revoke(shell: Shell, paths: JournalPaths) -> bool:
    """Take the ticket from any launch still to come. False if one has already taken it."""
    body = """ln -s revoked "$_rj_base.pid" || [ -L "$_rj_base.pid" ] || rm -f "$_rj_dir"/*.ticket || exit
_rj_owner=revoked
[ ! -L "$_rj_base.pid" ] || _rj_owner=$(readlink "$_rj_base.pid") || exit
echo "runjournal:$_rj_owner"
"""
    answer = await ask(shell, script(body=body, base=paths.base, dir=paths.dir))
    return answer == b"revoked" or not await _opened(shell, paths)


async def unstage(shell: Shell, paths: JournalPaths, ticket: int, *, ended: bool) -> None:
    """Remove a ticket that no commit recorded, and the folder if staging brought it back after clean-up."""
    body = 'rm -rf "$_rj_stage.door" &&\n'
    body += 'rm -f "$_rj_stage.ticket" "$_rj_stage.stdin" "$_rj_stage.mask" "$_rj_stage".*.part &&\n'
    body += "echo runjournal:\n"
    body += 'rmdir "$_rj_dir"' if ended else ""
    await ask(shell, script(body=body, dir=paths.dir, stage=f"{paths.dir}/{ticket}"))


async def read_secrets(shell: Shell, paths: JournalPaths, ticket: int) -> list[str] | None:
    """What to mask, or None if the file that says so is gone."""
    data = await read_file(shell, f"{paths.dir}/{ticket}.mask")
    try:
        return msgspec.json.decode(data or b"", type=list[str])
    except ValueError:
        return None


async def note_processes(shell: Shell, paths: JournalPaths) -> None:
    """Record the run's processes for a later `stop`. An agent that stops a tool may orphan its children."""
    body = "_rj_note && echo runjournal:"
    await ask(
        shell, script("process", "stop", body=body, base=paths.base, mark=_mark(paths), spare_patch="1")
    )


async def stop(shell: Shell, paths: JournalPaths, *, spare_patch: bool = True) -> None:
    """Returns only once every process that can be traced is confirmed gone."""
    body = '_rj_stop && echo runjournal:stopped || echo "runjournal:$_rj_found"'
    text = script(
        "process",
        "stop",
        body=body,
        base=paths.base,
        mark=_mark(paths),
        grace=STOP_GRACE_S,
        spare_patch="1" * spare_patch,
    )
    answer = await ask(shell, text)
    if answer != b"stopped":
        pids = " ".join(word.partition(":")[0] for word in answer.decode().split() if word != "listed")
        raise SandboxUnreachable(
            f"cannot confirm that the agent has stopped; processes left: {pids or 'unknown'}"
        )


async def remove(shell: Shell, paths: JournalPaths, *, keep_journal: bool = False) -> None:
    """Remove a host's folder for one run, or all in it that a replay does not need. Tickets go first."""
    body = 'rm -rf "$_rj_dir"/*.door "$_rj_dir"/*.ticket "$_rj_dir"/*.stdin "$_rj_dir"/*.part &&\n'
    body += 'rm -rf "$_rj_inbox" "$_rj_rest" && echo runjournal:'
    rest = f"{paths.base}.git" if keep_journal else paths.dir
    await ask(shell, script(body=body, dir=paths.dir, inbox=inbox_path(paths), rest=rest))
