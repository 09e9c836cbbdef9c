"""A whole run that edits a fifth of a repository's files: in place, with a patch, and on a copy."""

import random
from functools import partial
from pathlib import Path

from benchmarks.figures import report_time
from benchmarks.measuring import sized, timed
from benchmarks.scratch import scratch
from runjournal import Host
from runjournal.agents import Command
from runjournal.sandboxes import Copy
from tests.sandboxes.boxes import repository

_EDIT = Command(["sh", "-c", "for file in */*[05].txt; do echo edited >>$file; done"])


def _repository(files: int) -> Path:
    """Files of 4 kB, 50 to a folder."""
    noise = random.Random(0).randbytes
    for n in range(files):
        (folder := Path(f"repository/{n // 50}")).mkdir(parents=True, exist_ok=True)
        (folder / f"{n}.txt").write_text(noise(2000).hex("\n", 40) + "\n")
    return repository("repository", "git config gc.auto 0")


async def _run(host: Host, workspace: Path | Copy, diff: bool) -> None:
    result = await (await host.start(workspace=workspace, diff=diff)).wait()
    assert (result.status, bool(result.diff)) == ("completed", diff), result.error or result.diff_error


async def repositories() -> None:
    for files in (20, 5000):
        with scratch():
            path = _repository(sized(files))
            async with Host(agent=_EDIT) as host:
                for how, workspace, diff in (
                    ("in place with no patch", path, False),
                    ("in place with a patch", path, True),
                    ("on a Copy with a patch", Copy(path), True),
                ):
                    took = await timed(partial(_run, host, workspace, diff))
                    report_time(f"a run in a repository of {files:,} files, {how}", took)
