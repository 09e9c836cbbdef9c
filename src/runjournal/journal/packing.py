"""Packs a workspace's first files on the host, and puts the archive beside a run's ticket.

Only the wrapper unpacks it, so a host that has lost the run cannot overwrite an agent's work.
"""

import asyncio
import base64
import os
import re
import shutil
import tarfile
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import IO

from runjournal import limits
from runjournal.errors import SandboxUnreachable, StartFailed
from runjournal.journal.files import write_files
from runjournal.journal.paths import JournalPaths
from runjournal.journal.wrapper import door
from runjournal.records import Source
from runjournal.sandboxes.child import host_environment, spawn
from runjournal.sandboxes.protocol import Progress, Shell

_PART_BYTES = 4 * limits.MIB
_PROGRESS_S = 1.0
_STALLED = {"http.lowSpeedLimit": "1", "http.lowSpeedTime": "60"}
# An agent may have written to the folder's repository, in a run that mounted it.
_NO_PROGRAMS = {"core.fsmonitor": "false", "core.hooksPath": "/dev/null"}
# As in a git hook.
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY")

# Names in each folder.
Entries = list[tuple[Path, Iterable[str]]]


async def upload(
    shell: Shell, paths: JournalPaths, ticket: int, source: Source, credential: str | None, progress: Progress
) -> str:
    """Returns what the paths in the run's patch are to begin with."""
    with _scratch(paths.dir.rpartition("/")[2]) as scratch, tempfile.TemporaryFile() as archive:
        clone, prefix = Path(scratch, "clone"), ""
        await _git(scratch, "init", "--quiet", "--template=", "clone")
        if source.url:
            await progress(f"fetching {source.url}")
            await _fetch(clone, source, credential)
            entries: Entries = [(clone, _below(clone))]
        else:
            prefix, entries = await _listing(clone, Path(source.path))
        cancelled = threading.Event()
        try:
            await asyncio.to_thread(_pack, archive, entries, cancelled)
        except OSError as error:
            raise StartFailed(f"cannot copy {error.filename or 'the workspace'}: {error.strerror}") from error
        finally:
            cancelled.set()
        size, told_at = archive.tell(), time.monotonic()
        archive.seek(0)
        for number, part in enumerate(iter(lambda: archive.read(_PART_BYTES), b"")):
            if trouble := await write_files(
                shell, door(paths, ticket), {f"../{ticket}.{number:04}.part": part}
            ):
                raise StartFailed(f"cannot write to {paths.dir}: {trouble}")
            if time.monotonic() - told_at >= _PROGRESS_S:
                await progress(f"copying: {limits.show_bytes(archive.tell())} of {limits.show_bytes(size)}")
                told_at = time.monotonic()
    return prefix


def _scratch(run: str) -> "tempfile.TemporaryDirectory[str]":
    """It first removes what the run's earlier hosts left when they were killed."""
    for left in Path(tempfile.gettempdir()).glob(f"runjournal-{run}.*.*"):
        with suppress(PermissionError, ValueError, OverflowError):
            try:
                os.kill(int(left.name.split(".")[-2]), 0)
            except ProcessLookupError:
                shutil.rmtree(left, ignore_errors=True)
    return tempfile.TemporaryDirectory(prefix=f"runjournal-{run}.{os.getpid()}.")


async def _fetch(clone: Path, source: Source, credential: str | None) -> None:
    settings = dict(_STALLED)
    if credential:
        # For this address alone, and in no argv or file.
        header = f"Authorization: Basic {base64.b64encode(credential.encode()).decode()}"
        settings |= {
            f"http.{source.url}.extraHeader": header,
            "credential.helper": "",
            "http.followRedirects": "false",
        }
    ref = source.ref or "HEAD"
    try:
        await _fetch_commits(clone, source.url, ref, source.depth, settings)
    except StartFailed as error:
        why = str(error)
        if "terminal prompts disabled" in why:
            why = "the server refused the credential" if credential else "the server wants a credential"
        raise StartFailed(f"cannot fetch {ref} of {source.url}: {why}") from None
    fetched = (clone / ".git/FETCH_HEAD").read_text(errors="replace")
    branch = ("-B", ref.removeprefix("refs/heads/")) if "\tbranch '" in fetched else ("--detach",)
    if ref == "HEAD":
        head = await _git(
            clone, "ls-remote", "--symref", "--", source.url, ref, settings=settings, may_fail=True
        )
        if default := re.match(rb"ref: refs/heads/(\S+)\tHEAD", head):
            branch = ("-B", os.fsdecode(default[1]))
    await _git(clone, "remote", "add", "--", "origin", source.url)
    await _git(clone, "checkout", "--quiet", *branch, "FETCH_HEAD", "--", settings=settings)


async def _fetch_commits(clone: Path, url: str, ref: str, depth: int, settings: dict[str, str]) -> None:
    words = ("fetch", "--quiet", "--no-tags", f"--depth={depth}", "--update-shallow", "--", url, ref)
    try:
        await _git(clone, *words, settings=settings)
    except StartFailed as error:
        if not (theirs := re.search(r"mismatched algorithms: .* server (\w+)", str(error))):
            raise
        shutil.rmtree(clone / ".git")
        await _git(clone, "init", "--quiet", "--template=", f"--object-format={theirs[1]}")
        await _git(clone, *words, settings=settings)


async def _listing(clone: Path, folder: Path) -> tuple[str, Entries]:
    """The folder's path in its repository, and what to pack: the last commit too, but no configuration."""
    found = await _git(folder, "rev-parse", "--is-inside-work-tree", "--show-prefix", may_fail=True)
    inside, _, prefix = os.fsdecode(found).removesuffix("\n").partition("\n")
    # A folder that its repository ignores is copied as one outside any.
    tracked = inside == "true" and not (prefix and await _git(folder, "check-ignore", ".", may_fail=True))
    entries: Entries = [(folder, await _files(folder, None if tracked else clone))]
    if (
        tracked
        and not prefix
        and await _git(folder, "rev-parse", "--quiet", "--verify", "HEAD", may_fail=True)
    ):
        await _fetch_commits(clone, str(folder), "HEAD", 1, {})
        if branch := (await _git(folder, "symbolic-ref", "--quiet", "HEAD", may_fail=True)).strip():
            await _git(clone, "symbolic-ref", "HEAD", os.fsdecode(branch))
        await _git(clone, "reset", "--quiet", "FETCH_HEAD", "--")
        (clone / ".git/FETCH_HEAD").unlink()
        entries.append((clone, _below(clone)))
    elif tracked and (rules := b"\n".join(_rules_above(folder.resolve(), prefix))):
        (clone / ".git/info").mkdir(exist_ok=True)
        (clone / ".git/info/exclude").write_bytes(rules + b"\n")
        entries.append((clone, [".git/info/exclude"]))
    return prefix if inside == "true" else "", entries


def _rules_above(folder: Path, prefix: str) -> Iterator[bytes]:
    """The .gitignore lines of the folders above, as seen from this one. They keep builds out of the patch."""
    parts = os.fsencode(prefix).split(b"/")[:-1]
    for height in range(len(parts), 0, -1):
        file = folder.parents[height - 1] / ".gitignore"
        for line in file.read_bytes().splitlines() if file.is_file() and not file.is_symlink() else ():
            sign, pattern = (b"!", line[1:]) if line.startswith(b"!") else (b"", line)
            if b"/" not in pattern.rstrip(b"/ ") or pattern.startswith(b"**/"):
                yield line
                continue
            steps = pattern.removeprefix(b"/").split(b"/")
            if any(steps[height:]) and all(map(fnmatchcase, parts[-height:], steps)):
                yield sign + b"/" + b"/".join(steps[height:])


async def _files(folder: Path, rules_only: Path | None) -> list[str]:
    """With `rules_only`, an empty repository stands in for the folder's own."""
    where = (f"--git-dir={rules_only}/.git", "--work-tree=.") if rules_only else ()
    listed = await _git(folder, *where, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    names, real = [], cache(os.path.realpath)
    for name in dict.fromkeys(map(os.fsdecode, listed.split(b"\0")[:-1])):
        # A tracked folder may have become a link, to files that were not given.
        if real((folder / name).parent) != str(Path(real(folder), name).parent):
            continue
        # A submodule or a nested repository comes as its files.
        nested = not (folder / name).is_symlink() and (folder / name / ".git").exists()
        names += (
            [os.path.join(name, inner) for inner in await _files(folder / name, None)] if nested else [name]
        )
    return names


def _check_size(entries: Entries) -> None:
    """Before anything is copied, so that the refusal costs neither time nor disk."""
    sizes = {}
    for root, names in entries:
        for name in names:
            with suppress(FileNotFoundError, NotADirectoryError):
                # Hard links share their content in the archive too.
                file = os.lstat(os.path.join(root, name))
                sizes[file.st_dev, file.st_ino] = file.st_size
    if sum(sizes.values()) > limits.WORKSPACE_BYTES:
        most = limits.show_bytes(limits.WORKSPACE_BYTES)
        raise StartFailed(f"a workspace to copy has at most {most}; add to .gitignore, or use Mount")


def _pack(archive: IO[bytes], entries: Entries, cancelled: threading.Event) -> None:
    entries = [(root, list(names)) for root, names in entries]
    _check_size(entries)
    # The oldest form that holds long names, which every tar reads.
    with tarfile.open(fileobj=archive, mode="w", format=tarfile.GNU_FORMAT) as tar:
        for root, names in entries:
            for name in names:
                if cancelled.is_set():
                    return
                try:
                    entry = tar.gettarinfo(root / name, name)
                except (FileNotFoundError, NotADirectoryError):
                    # It is tracked, and has been deleted.
                    continue
                if entry is None or entry.isdev():
                    continue
                entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
                if entry.isreg():
                    with open(root / name, "rb") as file:
                        tar.addfile(entry, file)
                else:
                    tar.addfile(entry)


def _below(root: Path) -> Iterator[str]:
    for folder, folders, files in os.walk(root):
        yield from (os.path.relpath(os.path.join(folder, name), root) for name in (*folders, *files))


async def _git(
    folder: Path | str, *words: str, settings: dict[str, str] | None = None, may_fail: bool = False
) -> bytes:
    env = {name: value for name, value in host_environment().items() if name not in _REPOSITORY_VARIABLES}
    first = int(env.get("GIT_CONFIG_COUNT") or 0)
    for number, (name, value) in enumerate((_NO_PROGRAMS | (settings or {})).items(), first):
        env |= {
            f"GIT_CONFIG_KEY_{number}": name,
            f"GIT_CONFIG_VALUE_{number}": value,
            "GIT_CONFIG_COUNT": str(number + 1),
        }
    # Some of its messages are read here.
    env |= {"GIT_TERMINAL_PROMPT": "0", "LANGUAGE": "en"}
    try:
        async with spawn(["git", *words], os.fspath(folder), env) as child:
            child.stdin.close()
            output, said = await asyncio.gather(child.stdout.read(), child.stderr.read())
            code = await child.wait()
    except SandboxUnreachable as error:
        raise StartFailed(f"to copy or clone a workspace, the host needs git: {error}") from None
    if code and not may_fail:
        raise StartFailed(os.fsdecode(said).strip()[-limits.REASON_CHARS :] or f"git exited with code {code}")
    return b"" if code else output
