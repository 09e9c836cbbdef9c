"""A sandbox that is somebody else's machine or container: always there, and reached by a shell."""

import os
from abc import ABC, abstractmethod
from shlex import quote

from runjournal.errors import InvalidSetting, SandboxError, SandboxGone, SandboxUnreachable, StartFailed
from runjournal.records import Place
from runjournal.sandboxes.protocol import Progress, Shell
from runjournal.workspaces import Mount, Workspace

# The id tells this place from another that the same words reach, such as a pod made anew.
_ROOT = """umask 077
cd "${HOME:-/}" 2>/dev/null
[ -n "$root" ] || [ ! -w "${HOME:-/}" ] || root=${XDG_DATA_HOME:-$HOME/.local/share}/runjournal-sandbox
root=${root:-/tmp/runjournal-$(id -u)}
mkdir -p "$root/workspaces" && cd "$root" && [ -O . ] ||
  { echo "cannot make the folder $root its own" >&2; exit 1; }
ln -s "$id" id 2>/dev/null
id=$(readlink id) && root=$(pwd) && cd "${HOME:-/}" 2>/dev/null
[ -z "$mount" ] || { cd "$mount" 2>/dev/null || { echo "$mount is not a folder there" >&2; exit 1; }; }
printf 'runjournal:%s\\n%s\\n%s\\n' "$id" "$root" "$(pwd)"
"""


def removal(folder: str) -> str:
    """An agent's tools may leave folders that are not writable."""
    return (
        f"rm -rf {quote(folder)} 2>/dev/null || {{ chmod -R u+rwx {quote(folder)}; rm -rf {quote(folder)}; }}"
    )


def _path(path: str) -> str:
    """As shell text, in which a leading ~ is the home there."""
    return f'"$HOME"{quote(path[1:])}' if path.partition("/")[0] == "~" else quote(path)


class Remote(ABC):
    """Its files are under `root`, by default in the login's data folder. `Mount` names a folder there."""

    kind: str
    isolated = False

    def __init__(self, address: dict[str, str], root: str | None) -> None:
        self._address, self._root = address, root or ""
        # Stored with each place for `at`. Unlike the address, they do not decide who reaches it.
        self._settings = {"root": self._root}

    @abstractmethod
    def shell(self) -> Shell: ...

    async def place(self, workspace: Workspace | None, previous: Place | None) -> Place:
        mount = os.fspath(workspace.path) if isinstance(workspace, Mount) else ""
        if isinstance(workspace, Mount) and workspace.read_only:
            raise InvalidSetting(f"the {self.kind} sandbox cannot make a folder read-only")
        if previous and self.reaches(previous) and not mount and (previous.own or workspace is None):
            return previous
        given = f"root={_path(self._root)} mount={_path(mount)} id={os.urandom(8).hex()}\n"
        output = await self.shell().run(given + _ROOT)
        if len(answer := os.fsdecode(output.stdout).partition("runjournal:")[2].split("\n")) != 4:
            raise InvalidSetting(
                f"the {self.kind} sandbox cannot be used: {os.fsdecode(output.stderr).strip()[-300:]}"
            )
        identity, root, folder, _ = answer
        workdir = folder if mount else f"{root}/workspaces/{os.urandom(12).hex()}"
        address = {**self._address, **self._settings, "id": identity}
        return Place(self.kind, workdir, f"{root}/journals", address, own=not mount)

    def reaches(self, place: Place) -> bool:
        return place.kind == self.kind and place.address.items() >= self._address.items()

    async def acquire(self, place: Place, run: str, progress: Progress, *, fresh: bool) -> Shell:
        shell, folder = await self.connect(place), quote(place.workdir)
        if place.own and fresh and (output := await shell.run(f"mkdir -p {folder}")).exit_code:
            raise StartFailed(f"the workspace: {os.fsdecode(output.stderr).strip()}")
        if place.own and not fresh and b"gone" in (await shell.run(f"[ -e {folder} ] || echo gone")).stdout:
            raise SandboxGone(f"the thread's folder {place.workdir} has been removed")
        return shell

    async def connect(self, place: Place) -> Shell:
        shell, marker = self.shell(), quote(f"{place.journal_dir.rpartition('/')[0]}/id")
        found = (
            await shell.run(f"if [ -L {marker} ]; then readlink {marker}; else echo none; fi")
        ).stdout.split()
        if not found:
            raise SandboxUnreachable(f"the {self.kind} sandbox gave no answer")
        if os.fsdecode(found[-1]) != place.address["id"]:
            raise SandboxGone(f"the {self.kind} sandbox has lost its files, or another has taken its place")
        return shell

    async def release(self, place: Place, run: str, *, destroy: bool) -> None:
        """The compute is not ours to stop."""
        if (
            destroy
            and place.own
            and (await (await self.connect(place)).run(removal(place.workdir))).exit_code
        ):
            raise SandboxError(f"cannot remove the workspace {place.workdir}")
