"""Deletes journals that were written without a `Host`, and only on proof."""

import os
from shlex import join

from msgspec import Struct

from runjournal.errors import SandboxError, SandboxUnreachable
from runjournal.journal.paths import DEFAULT_DIR, JournalPaths, journal_paths, run_id_from_name
from runjournal.journal.probe import look
from runjournal.journal.reader import StatusOf
from runjournal.journal.scripts import ask, script
from runjournal.records import ENDED
from runjournal.sandboxes.protocol import Shell

_SUFFIXES = (".ndjson", ".err", ".pid")

_LIST = """[ -e "$_rj_dir/" ] || { echo runjournal:/; exit; }
cd "$_rj_dir/" && [ -r . ] || exit
printf runjournal:/
for _rj_name in * .*; do printf '%s/' "$_rj_name"; done
"""

# GNU and BusyBox, then BSD. Both clocks are the sandbox's.
_TIMES = """printf 'runjournal:%s' "$(date +%s)"
for _rj_file do
  [ -e "$_rj_file" ] || [ -L "$_rj_file" ] || continue
  _rj_time=$(stat -c %Y "$_rj_file") || _rj_time=$(stat -f %m "$_rj_file") || _rj_time=?
  printf ' %s' "$_rj_time"
done 2>/dev/null
echo ' end'
"""


class PruneReport(Struct):
    """Run ids that were deleted, and why each other was kept. An unreadable name stands for its id."""

    deleted: list[str] = []
    kept: dict[str, str] = {}


async def prune_journals(
    shell: Shell,
    status_of: StatusOf,
    *,
    dir: str | os.PathLike[str] = DEFAULT_DIR,
    orphan_age: float = 3600.0,
    max_deletes: int = 200,
) -> PruneReport:
    """Delete the files of runs that have ended, and of unknown runs untouched for `orphan_age` seconds."""
    listing = await ask(shell, script(body=_LIST, dir=journal_paths("any", dir).dir))
    if not listing.endswith(b"/"):
        raise SandboxUnreachable(f"the listing of {dir} was cut off")
    files = listing.decode(errors="replace").split("/")
    names = {file.removesuffix(suffix) for file in files for suffix in _SUFFIXES if file.endswith(suffix)}
    report = PruneReport()
    for name in sorted(names):
        run_id = run_id_from_name(name)
        if run_id is None or (paths := journal_paths(run_id, dir)).name != name:
            report.kept[name] = "unreadable-name"
        elif len(report.deleted) >= max_deletes:
            report.kept[run_id] = "max-deletes"
        elif reason := await _prune(shell, status_of, paths, orphan_age):
            report.kept[run_id] = reason
        else:
            report.deleted.append(run_id)
    return report


async def _prune(shell: Shell, status_of: StatusOf, paths: JournalPaths, orphan_age_s: float) -> str | None:
    """Delete one run's files, or say why not."""
    try:
        status = await status_of(paths.run_id)
    except Exception:
        # The caller's store can fail in any way, and one run must not stop the sweep.
        return "store-error"
    if status is not None and status not in ENDED:
        return "not-ended"
    files = f"set -- {join(paths.base + suffix for suffix in _SUFFIXES)}\n"
    try:
        if (await look(shell, paths)).wrapper in ("alive", "unknown"):
            return "wrapper-alive"
        if status is None:
            answer, end, _ = (await ask(shell, files + _TIMES)).partition(b" end")
            words = answer.split()
            if not end or len(words) < 2 or not all(map(bytes.isdigit, words)):
                return "unknown-age"
            now, *times = map(int, words)
            if now - max(times) < orphan_age_s:
                return "young-orphan"
        await ask(shell, files + 'rm -f -- "$@" && echo runjournal:')
    except SandboxError:
        return "sandbox-error"
    return None
