"""A jail on this Linux machine, with no daemon. The wrapper and the journal stay outside it."""

import json
import os
import shutil
import stat
import subprocess
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from runjournal.errors import InvalidSetting
from runjournal.records import Place
from runjournal.sandboxes.local import Local
from runjournal.workspaces import Mount, Workspace

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/nix/store")
# Root needs no capability to write these.
_KERNEL_SETTINGS = ("/proc/sys", "/proc/sysrq-trigger")
_APART = ("--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL")


class Bubblewrap(Local):
    """The system is read-only, and nothing else of the machine is there but `read_only` and the agent.

    It shares the machine's network, loopback included, unless `network` is False.
    """

    isolated = True
    kind = "bubblewrap"

    def __init__(
        self,
        *,
        read_only: Sequence[str | os.PathLike[str]] = (),
        network: bool = True,
        home: str | os.PathLike[str] | None = None,
        direct_reads: bool = True,
    ) -> None:
        super().__init__(home=home, direct_reads=direct_reads)
        if isinstance(read_only, str | os.PathLike) or not all(map(os.path.exists, read_only)):
            raise InvalidSetting("read_only is a list of files and folders that exist")
        self._read_only, self._network = [os.path.abspath(path) for path in read_only], network

    @classmethod
    def at(cls, place: Place) -> "Bubblewrap":
        return cls(**json.loads(place.address["options"]))

    async def place(self, workspace: Workspace | None, previous: Place | None) -> Place:
        if trouble := _trouble(shutil.which("bwrap")):
            _trouble.cache_clear()
            raise InvalidSetting(trouble)
        mount = workspace if isinstance(workspace, Mount) else None
        place = self._place(mount.path if mount else None)
        address = place.address | {"read_only": "1" * bool(mount and mount.read_only)}
        address["options"] = json.dumps({"read_only": self._read_only, "network": self._network})
        if previous and previous.kind == self.kind and self.reaches(previous):
            same = (previous.workdir, previous.address["read_only"]) == (place.workdir, address["read_only"])
            same = same if mount else previous.own
            if same or workspace is None:
                return previous
        home = f"{self._home}/workspaces/{os.urandom(12).hex()}.home"
        return replace(place, address=address, env={"HOME": home, "LANG": "C.UTF-8"})

    def jail(self, place: Place, program: str, path: str | None) -> list[str]:
        words = [shutil.which("bwrap") or "bwrap", *_APART, *(["--share-net"] if self._network else [])]
        words += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", *_system()]
        for name in _KERNEL_SETTINGS:
            words += ["--ro-bind-try", name, name]
        private = [os.path.realpath(folder) for folder in (Path.home(), self._home)]
        for folder in private:
            words += ["--tmpfs", folder] if folder.startswith(tuple(f"{top}/" for top in _SYSTEM)) else []
        for shown in self._read_only:
            words += ["--ro-bind", shown, shown]
        for step in dict.fromkeys(_program(program, path, private)):
            words += step
        access = "--ro-bind" if place.address["read_only"] else "--bind"
        words += [access, place.workdir, place.workdir]
        # A mount or a folder that is shown may have the state folder in it.
        inside = [*self._read_only, *([] if place.own else [place.workdir])]
        for shown in (shown for shown in inside if Path(private[1]).is_relative_to(os.path.realpath(shown))):
            words += ["--tmpfs", os.path.join(shown, os.path.relpath(private[1], os.path.realpath(shown)))]
            words += [access, place.workdir, place.workdir] if place.own else []
        return [*words, "--bind", place.env["HOME"], place.env["HOME"]]


@cache
def _trouble(bwrap: str | None) -> str | None:
    if bwrap is None:
        return "the bubblewrap sandbox needs Linux and the program `bwrap`; install the package bubblewrap"
    tried = subprocess.run(
        [bwrap, *_APART, "--ro-bind", "/", "/", "--proc", "/proc", "true"], capture_output=True, check=False
    )
    return f"bwrap cannot make a jail here: {os.fsdecode(tried.stderr).strip()}" if tried.returncode else None


def _system() -> Iterator[str]:
    for folder in filter(os.path.exists, _SYSTEM):
        yield from (
            ("--symlink", os.readlink(folder), folder)
            if os.path.islink(folder)
            else ("--ro-bind", folder, folder)
        )
    # Under systemd it is a link into /run.
    if not (resolver := os.path.realpath("/etc/resolv.conf")).startswith("/etc/") and os.path.exists(
        resolver
    ):
        yield from ("--ro-bind", resolver, resolver)
    yield from _covers("/etc")


def _covers(folder: str) -> Iterator[str]:
    """Hides what this user may read and others may not, which for root is the machine's keys."""
    with os.scandir(folder) as entries:
        found = [
            (entry.path, entry.stat(follow_symlinks=False).st_mode)
            for entry in entries
            if not entry.is_symlink()
        ]
    for path, mode in found:
        if stat.S_ISDIR(mode) and mode & stat.S_IROTH and mode & stat.S_IXOTH:
            yield from _covers(path)
        elif not mode & stat.S_IROTH and os.access(path, os.R_OK):
            yield from ("--tmpfs", path) if stat.S_ISDIR(mode) else ("--ro-bind", "/dev/null", path)


def _program(
    name: str, path: str | None, private: list[str], depth: int = 0
) -> Iterator[tuple[str, str, str]]:
    """Shows a program that is installed outside the system, as under the user's home, and its interpreter."""
    if depth > 3 or not (found := shutil.which(name, path=path)) or not os.path.isabs(found):
        return
    real = os.path.realpath(found)
    roots = [_installation(Path(each), private) for each in (real, *_links(found))]
    for root in roots:
        if root and not _in_system(root):
            yield "--ro-bind", root, root
    if not roots[0] and not _in_system(real):
        yield "--ro-bind", real, real
    if (
        found != real
        and not _in_system(found)
        and not any(root and found.startswith(f"{root}/") for root in roots)
    ):
        yield "--symlink", real, found
    with open(real, "rb") as file:
        first = os.fsdecode(file.readline(256))
    if first.startswith("#!") and (words := [word for word in first[2:].split() if not word.startswith("-")]):
        interpreter = words[1] if words[0].endswith("/env") and words[1:] else words[0]
        yield from _program(interpreter, path, private, depth + 1)


def _links(path: str) -> Iterator[str]:
    """The path and each that it leads through. A venv's Python may go by a link to its installation."""
    for _ in range(40):
        yield path
        if not os.path.islink(path):
            return
        path = os.path.normpath(os.path.join(os.path.dirname(path), os.readlink(path)))


def _installation(program: Path, private: list[str]) -> str | None:
    """The npm packages or the Python that a program is part of. Never a folder that other things share."""
    if packages := [parent for parent in program.parents if parent.name == "node_modules"]:
        return str(packages[-1])
    prefix = program.parent.parent
    is_python = (prefix / "pyvenv.cfg").exists() or any(prefix.glob("lib/python3*/os.py"))
    shared = prefix.name == ".local" or any(Path(folder).is_relative_to(prefix) for folder in private)
    return str(prefix) if is_python and not shared else None


def _in_system(path: str) -> bool:
    return path in _SYSTEM or path.startswith(tuple(f"{top}/" for top in _SYSTEM))
