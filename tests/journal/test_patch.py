"""The patch that the wrapper takes of a git workspace."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from runjournal.sandboxes import Local
from tests.support.shells import Staged
from tests.support.tools import need_program

CHANGES = r"""
echo more >>edited; rm deleted; mv renamed 'new é name'; printf '\000\001\377' >binary; : >empty
printf 'a\r\nb' >sub/crlf; ln -s edited link; echo noise >noise.log
echo committed >committed; echo forced >forced.log; git add -f committed forced.log; git commit -qm agent
"""


def sh(script):
    return subprocess.run(["sh", "-ec", script], check=True, capture_output=True, text=True).stdout


def contents(folder, skip=(".git", "noise.log")):
    paths = [path for path in Path(folder).rglob("*") if not {*skip} & {*path.relative_to(folder).parts}]
    return {
        str(path.relative_to(folder)): os.readlink(path) if path.is_symlink() else path.read_bytes()
        for path in paths
        if not path.is_dir()
    }


@pytest.fixture
def repo():
    need_program("git")
    Path(os.environ["HOME"], ".gitconfig").write_text(
        "[user]\nname = a\nemail = a@example.com\n[diff]\nnoprefix = true\n[color]\nui = always\n"
    )
    sh("""git init -q repo; cd repo; mkdir sub; echo '*.log' >.gitignore
        for name in edited deleted renamed sub/kept; do echo $name >$name; done
        git add .; git commit -qm first
        echo staged >>edited; git add edited; echo unstaged >>edited; echo untracked >untracked""")


async def assert_patch_reproduces(run, top, command, workdir=None):
    shutil.copytree(top, "copy", ignore=shutil.ignore_patterns(".git"))
    await run.start(command, workdir=workdir or top)
    assert await run.ending() == ("", 0), run.file(".err").read_text()
    assert contents("copy") != contents(top)
    sh(f"cd copy; git apply {run.file('.git/patch')}")
    assert contents("copy") == contents(top)


async def test_every_kind_of_change(repo, run):
    await assert_patch_reproduces(run, "repo", CHANGES)
    assert b"noise" not in run.file(".git/patch").read_bytes()
    assert b"\0\1\xff" in run.file(".git/plain").read_bytes()


@pytest.mark.parametrize(
    ("setup", "top", "workdir", "command"),
    [
        ("", "repo", "repo/sub", "cd ..;" + CHANGES),
        ("ln -s repo/sub link", "repo", "link", "echo more >>kept"),
        ("git -C repo worktree add -q ../linked", "linked", None, CHANGES),
        ("git init -q new; echo old >new/old", "new", None, "echo more >>old; echo new >new"),
        ("git -C repo update-index --split-index", "repo", None, CHANGES),
        ("", "repo", None, "echo more >>edited; git reset -q; git gc -q --prune=now"),
    ],
    ids=["sub-folder", "symlink", "worktree", "no-commits", "split-index", "gc"],
)
async def test_kinds_of_workspace(repo, home, setup, top, workdir, command):
    sh(setup)
    await assert_patch_reproduces(Staged(Local(), home), top, command, workdir)


async def test_the_users_repository_is_untouched(repo, run):
    before = contents("repo/.git", skip=())
    await assert_patch_reproduces(run, "repo", "echo new >new; rm deleted")
    assert contents("repo/.git", skip=()) == before


async def test_the_patch_is_taken_after_a_failure_and_never_again(repo, home):
    run = Staged(Local(), home)
    await run.start("echo agent >new; kill 0", workdir="repo")
    assert await run.ending() == ("", 143)
    Path("repo/new").write_text("user\n")
    assert run.file(".git/patch").read_text().endswith("+++ b/new\n@@ -0,0 +1 @@\n+agent\n")


@pytest.mark.parametrize(
    ("command", "settings", "files"),
    [
        ("true", {"workdir": "repo"}, {"patch": False, "error": False}),
        ("rm -rf .git", {"workdir": "repo"}, {"error": True}),
        ("true", {"workdir": "repo", "diff": False}, {}),
        ("true", {}, {}),
    ],
    ids=["no-change", "repository-gone", "off", "no-repository"],
)
async def test_runs_without_a_patch(repo, home, command, settings, files):
    run = Staged(Local(), home)
    await run.start(command, **settings)
    assert await run.ending() == ("", 0)
    found = {name: run.file(f".git/{name}") for name in ("patch", "error")}
    assert {name: bool(path.read_bytes()) for name, path in found.items() if path.exists()} == files
