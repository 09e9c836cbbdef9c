"""Decides where a run works, and what must be done there before its agent starts."""

import os
from collections.abc import Sequence
from contextlib import suppress

from msgspec import Struct

from runjournal.errors import InvalidSetting, SandboxError
from runjournal.home import home_id
from runjournal.records import Place, RunRecord, Source
from runjournal.sandboxes import Copy, Empty, Git, Mount, Sandbox, Workspace
from runjournal.workspaces import AnyPath, existing_folder, is_git_url

# For a caller with no workspace named, where a thread that has one goes on with it.
HERE = Copy()


class Placing(Struct, frozen=True):
    place: Place
    # Nothing is there yet.
    fresh: bool
    source: Source | None
    # The folder of the host's that the work is about.
    origin: str
    made_from: str
    resumes: bool


def workspace_for(sandbox: Sandbox, given: Workspace | AnyPath | None) -> Workspace | None:
    """A path is the folder itself on this machine, and a copy of it anywhere else."""
    if given is None or isinstance(given, Empty | Copy | Git | Mount):
        return given
    if not isinstance(given, str | os.PathLike):
        raise InvalidSetting("workspace is a path, a git URL, Copy(), Git(), Mount() or Empty()")
    if isinstance(given, str) and is_git_url(given):
        url, _, ref = given.partition("#")
        return Git(url, ref or None)
    return Mount(given) if is_this_machine(sandbox) else Copy(given)


def is_this_machine(sandbox: Sandbox) -> bool:
    return getattr(sandbox, "kind", None) == "local"


def setup_commands(given: Sequence[str] | None) -> list[str]:
    commands = [given] if isinstance(given, str) else list(given or ())
    if not all(isinstance(command, str) and command.strip() for command in commands):
        raise InvalidSetting("setup is a list of shell commands, none of them empty")
    return commands


def this_home() -> str:
    """Empty where the state folder cannot be made, which only some sandboxes need."""
    with suppress(SandboxError):
        return home_id()
    return ""


async def choose(sandbox: Sandbox, workspace: Workspace | None, previous: RunRecord | None) -> Placing:
    kept = previous.spec.place if previous and not previous.gave_up_its_place else None
    place = await sandbox.place(workspace, kept)
    if previous and place == kept:
        return Placing(place, False, None, previous.spec.origin, previous.spec.made_from, resumes=True)
    source, origin = None, place.workdir
    if isinstance(workspace, Git):
        source = Source(url=workspace.address, ref=workspace.ref, depth=workspace.depth)
        source.private = workspace.credential is not None
        # So that it is this folder's last thread. The folder may have been deleted.
        with suppress(OSError):
            origin = os.fsencode(os.getcwd()).decode(errors="replace")
    elif isinstance(workspace, Copy):
        source = Source(path=(origin := existing_folder(workspace.path)))
    elif isinstance(workspace, Mount):
        origin = os.path.abspath(workspace.path)
    # The agent keeps its conversations in its HOME, and finds some only from the same folder.
    same_home = bool(kept and kept.kind == place.kind and not kept.ours and not place.ours)
    return Placing(place, True, source, origin, _made_from(workspace), resumes=same_home)


def check_kept(asked: Workspace | None, placing: Placing) -> None:
    """A run that names its own source must not get another's files."""
    if asked is not HERE and _made_from(asked) not in ("", placing.made_from):
        has = placing.made_from or "an empty folder"
        raise InvalidSetting(f"this thread keeps its workspace, made from {has}; start a new thread")


def _made_from(workspace: Workspace | None) -> str:
    if isinstance(workspace, Git):
        return f"{workspace.address}#{workspace.ref}" if workspace.ref else workspace.address
    return os.path.realpath(workspace.path) if isinstance(workspace, Copy) else ""
