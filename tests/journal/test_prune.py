import os
import time
from pathlib import Path

import pytest

from runjournal.errors import SandboxUnreachable
from runjournal.journal import PruneReport, journal_paths, journaled_command, prune_journals
from runjournal.sandboxes import Local
from tests.support.processes import Gate, eventually, processes_of
from tests.support.shells import Tampered

DIR = "it's runs"


def make(*names, age_s=0):
    os.makedirs(DIR, exist_ok=True)
    for name in names:
        Path(DIR, name).touch()
        os.utime(Path(DIR, name), (time.time() - age_s,) * 2)


async def status_of(run_id):
    if run_id == "broken":
        raise ConnectionError
    return "completed" if "done" in run_id else run_id if run_id in ("running", "waiting") else None


async def test_only_what_is_proven_dead_is_deleted(shell, home):
    await shell.run(journaled_command("true", journal_paths("done/é", DIR)))
    await eventually(lambda: not processes_of(home))
    await shell.run(journaled_command(Gate().sh, journal_paths("done-alive", DIR)))
    shortened = journal_paths("done" * 60).name
    make("young.ndjson", "mixed.err")
    make(".done.ndjson", "old.ndjson", "old.err", "mixed.ndjson", "done.txt", age_s=7200)
    names = ["running", "waiting", "broken", " done", "done_C3_A9", shortened]
    make(*(f"{name}.ndjson" for name in names), age_s=7200)
    before = set(os.listdir(DIR))
    assert await prune_journals(shell, status_of, dir=DIR) == PruneReport(
        deleted=[".done", "done/é", "old"],
        kept={
            **dict.fromkeys([" done", "done_C3_A9", shortened], "unreadable-name"),
            **dict.fromkeys(["running", "waiting"], "not-ended"),
            **dict.fromkeys(["young", "mixed"], "young-orphan"),
            "broken": "store-error",
            "done-alive": "wrapper-alive",
        },
    )
    gone = {f"done_2f_c3_a9{suffix}" for suffix in (".ndjson", ".err", ".pid")}
    assert before - set(os.listdir(DIR)) == {".done.ndjson", "old.ndjson", "old.err", *gone}


async def test_a_missing_or_empty_folder(shell):
    assert await prune_journals(shell, status_of, dir=DIR) == PruneReport()
    make()
    assert await prune_journals(shell, status_of, dir=DIR) == PruneReport()


async def test_deletions_are_capped():
    make("done1.ndjson", "done2.ndjson")
    report = await prune_journals(Local(), status_of, dir=DIR, max_deletes=1)
    assert (report, os.listdir(DIR)) == (PruneReport(["done1"], {"done2": "max-deletes"}), ["done2.ndjson"])


@pytest.mark.parametrize(
    ("marker", "keep", "reason"),
    [
        ("stat -c", 21, "unknown-age"),
        ("stat -c", 25, "unknown-age"),
        ("stat -c", 0, "sandbox-error"),
        ("_rj_look", 15, "sandbox-error"),
    ],
)
async def test_a_cut_answer_deletes_nothing(marker, keep, reason):
    make("young.ndjson")
    shell = Tampered(lambda script, output: output[:keep] if marker in script else output)
    assert await prune_journals(shell, status_of, dir=DIR) == PruneReport([], {"young": reason})
    assert os.listdir(DIR) == ["young.ndjson"]


async def test_a_cut_listing_is_an_error():
    make("done.ndjson.kept")
    with pytest.raises(SandboxUnreachable):
        await prune_journals(Tampered(lambda _, output: output.partition(b".kept")[0]), status_of, dir=DIR)


@pytest.mark.parametrize(
    ("answer", "report"), [("echo 1", (["a"], {})), ("false", ([], {"a": "unknown-age"}))]
)
async def test_a_stat_that_is_not_gnus(tmp_path, monkeypatch, answer, report):
    (tmp_path / "stat").write_text(f'#!/bin/sh\n[ "$1 $2" = "-f %m" ] && {answer}\n')
    (tmp_path / "stat").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    make("a.ndjson")
    assert await prune_journals(Local(), status_of, dir=DIR) == PruneReport(*report)
