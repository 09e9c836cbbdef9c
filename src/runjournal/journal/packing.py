"""Packs a workspace's first files on the host, and puts the archive beside a run's ticket.

Only the wrapper unpacks it, so a host that has lost the run cannot overwrite an agent's work.
"""

import asyncio
import base64
import os
import tarfile
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from runjournal import limits
from runjournal.errors import SandboxUnreachable, StartFailed
from runjournal.journal.files import write_files
from runjournal.journal.paths import JournalPaths
from runjournal.records import Source
from runjournal.sandboxes.child import host_environment, spawn
from runjournal.sandboxes.protocol import Progress, Shell

_PART_BYTES = 16 * limits.MIB
_PROGRESS_S = 1.0
_STALLED = {"http.lowSpeedLimit": "1", "http.lowSpeedTime": "60"}
# As in a git hook.
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY")

# Names in each folder.
Entries = list[tuple[Path, Iterable[str]]]


async def upload(
    shell: Shell, paths: JournalPaths, ticket: int, source: Source, credential: str | None, progress: Progress
) -> str:
    """Returns what the paths in the run's patch are to begin with."""
    with tempfile.TemporaryDirectory(prefix="runjournal-") as scratch:
        clone, archive, prefix = Path(scratch, "clone"), Path(scratch, "archive"), ""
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
        with archive.open("rb") as file:
            size, told_at = archive.stat().st_size, time.monotonic()
            for number, part in enumerate(iter(lambda: file.read(_PART_BYTES), b"")):
                if trouble := await write_files(shell, paths.dir, {f"{ticket}.{number:04}.part": part}):
                    raise StartFailed(f"cannot write to {paths.dir}: {trouble}")
                if time.monotonic() - told_at >= _PROGRESS_S:
                    await progress(f"copying: {limits.show_bytes(file.tell())} of {limits.show_bytes(size)}")
                    told_at = time.monotonic()
    return prefix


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
        await _git(
            clone,
            "fetch",
            "--quiet",
            "--no-tags",
            f"--depth={source.depth}",
            "--",
            source.url,
            ref,
            settings=settings,
        )
    except StartFailed as error:
        raise StartFailed(f"cannot fetch {ref} of {source.url}: {error}") from None
    fetched = (clone / ".git/FETCH_HEAD").read_text(errors="replace")
    branch = ("-B", ref.removeprefix("refs/heads/")) if "\tbranch '" in fetched else ("--detach",)
    await _git(clone, "remote", "add", "--", "origin", source.url)
    await _git(clone, "checkout", "--quiet", *branch, "FETCH_HEAD", "--", settings=settings)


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
        await _git(
            clone, "fetch", "--quiet", "--no-tags", "--depth=1", "--update-shallow", "--", str(folder), "HEAD"
        )
        if branch := (await _git(folder, "symbolic-ref", "--quiet", "HEAD", may_fail=True)).strip():
            await _git(clone, "symbolic-ref", "HEAD", os.fsdecode(branch))
        await _git(clone, "reset", "--quiet", "FETCH_HEAD", "--")
        (clone / ".git/FETCH_HEAD").unlink()
        entries.append((clone, _below(clone)))
    return prefix if inside == "true" else "", entries


async def _files(folder: Path, rules_only: Path | None) -> list[str]:
    """With `rules_only`, an empty repository stands in for the folder's own."""
    where = (f"--git-dir={rules_only}/.git", "--work-tree=.") if rules_only else ()
    listed = await _git(folder, *where, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    names = []
    for name in dict.fromkeys(map(os.fsdecode, listed.split(b"\0")[:-1])):
        # A submodule or a nested repository comes as its files.
        nested = not (folder / name).is_symlink() and (folder / name / ".git").exists()
        names += (
            [os.path.join(name, inner) for inner in await _files(folder / name, None)] if nested else [name]
        )
    return names


def _pack(archive: Path, entries: Entries, cancelled: threading.Event) -> None:
    # The oldest form that holds long names, which every tar reads.
    with tarfile.open(archive, "w", format=tarfile.GNU_FORMAT) as tar:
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
                if tar.offset + entry.size > limits.WORKSPACE_BYTES:
                    most = limits.show_bytes(limits.WORKSPACE_BYTES)
                    raise StartFailed(
                        f"a workspace to copy has at most {most}; add to .gitignore, or use Mount"
                    )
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
    for number, (name, value) in enumerate((settings or {}).items(), first):
        env |= {
            f"GIT_CONFIG_KEY_{number}": name,
            f"GIT_CONFIG_VALUE_{number}": value,
            "GIT_CONFIG_COUNT": str(number + 1),
        }
    try:
        async with spawn(["git", *words], os.fspath(folder), env | {"GIT_TERMINAL_PROMPT": "0"}) as child:
            child.stdin.close()
            output, said = await asyncio.gather(child.stdout.read(), child.stderr.read())
            code = await child.wait()
    except SandboxUnreachable as error:
        raise StartFailed(f"to copy or clone a workspace, the host needs git: {error}") from None
    if code and not may_fail:
        raise StartFailed(os.fsdecode(said).strip()[-limits.REASON_CHARS :] or f"git exited with code {code}")
    return b"" if code else output
