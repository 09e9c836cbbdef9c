"""What an agent does to its copy comes back as a patch, and only then may the copy go."""

import shutil
from pathlib import Path

import pytest

from runjournal import Host
from runjournal.sandboxes import Copy, Docker
from tests.sandboxes.boxes import GIT, apply, output_of, repository, result_of, shell, tree
from tests.support.hosting import first, sh

FILES = r"""echo one >a.txt; echo old >old.txt; echo gone >gone.txt; echo true >tool
printf '\0\1\2' >data.bin; printf 'a\r\nb\r\n' >dos.txt"""
WORK = rf"""set -e; echo two >>a.txt; git add a.txt; {GIT} commit -qm Second
mv old.txt new.txt; rm gone.txt; chmod +x tool; printf '\0\377\3' >>data.bin; printf 'c\r\n' >>dos.txt
mkdir 'dé jà'; printf 'caf\351' >'dé jà/日本 "語".txt'; ln -s a.txt link; : >empty"""


@pytest.mark.parametrize("where", ["top", "subfolder", "no repository"])
def test_the_patch_makes_the_folder_what_the_copy_became(cli, box, where, tmp_path, monkeypatch):
    if where == "top":
        repository(script=FILES)
    elif where == "subfolder":
        repository(script=f"echo top >top.txt; mkdir 'sub é'; (cd 'sub é'; {FILES})")
        monkeypatch.chdir("sub é")
    else:
        shell(FILES)
    shell("echo uncommitted >>a.txt; echo untracked >untracked.txt")
    before = tree()
    shell(f"git init -q; {WORK}", shutil.copytree(".", tmp_path / "expected"))
    cli("exec", "--id=r", "--rm", box.option, "--", "sh", "-c", WORK)
    assert (tree(), box.left()) == (before, [])
    apply(cli("diff", "r").stdout)
    assert tree() == tree(tmp_path / "expected")


@pytest.mark.parametrize(("end", "status"), [("exit 3", "failed"), ("sleep 900", "cancelled")])
async def test_there_is_a_patch_however_the_run_ends(box, end, status):
    repository()
    async with Host(sandbox=box.sandbox, workspace=Copy(), rm=True) as host:
        run = await host.start(agent=sh(f"echo two >>a.txt; echo up; {end}"))
        await first(run, "TEXT_MESSAGE_CONTENT")
        if status == "cancelled":
            await run.cancel()
        result = await run.wait()
    apply(result.diff)
    assert (result.status, Path("a.txt").read_text(), box.left()) == (status, "one\ntwo\n", [])


async def test_work_in_a_submodule_is_in_the_patch(jail, tmp_path):
    library = repository(tmp_path / "library")
    repository(script=f"{GIT} submodule -q add {library} lib")
    result = await result_of("echo two >>lib/a.txt; echo new >lib/b.txt", sandbox=jail.sandbox, workspace=".")
    apply(result.diff)
    assert shell("cat lib/a.txt lib/b.txt") == "one\ntwo\nnew"


async def test_what_the_repository_ignores_is_not_in_a_subfolders_patch(jail):
    repository(script="printf '*.log\\n/sub/out/\\n/b.txt\\n' >.gitignore; mkdir sub; echo one >sub/a.txt")
    script = "mkdir out; echo x | tee out/x debug.log b.txt"
    apply((await result_of(script, sandbox=jail.sandbox, workspace="sub")).diff)
    assert sorted(tree("sub")) == ["a.txt", "b.txt"]


async def test_the_files_of_a_repository_that_the_agent_made_are_in_the_patch(box):
    repository()
    script = f"""git init -q appé; cd appé; echo work >b.txt; git add .; {GIT} commit -qm Work
    git init -q inner; touch inner/c.txt"""
    settings = {"sandbox": box.sandbox, "workspace": ".", "thread_id": "t"}
    apply((await result_of(f"{script}; cd ..; git add appé", **settings)).diff)
    apply((await result_of("echo more >>appé/b.txt; git init -q appé/x; touch appé/x/d", **settings)).diff)
    assert sorted(tree()) == ["a.txt", "appé/b.txt", "appé/inner/c.txt", "appé/x/d"]
    assert Path("appé/b.txt").read_text() == "work\nmore\n"


async def test_with_no_git_rm_destroys_only_an_unchanged_copy(docker):
    repository()
    settings = {"sandbox": Docker(docker.image("busybox")), "workspace": Copy(), "rm": True}
    result = await result_of("cat a.txt", **settings)
    assert (result.text, result.diff, docker.containers()) == ("one\n", b"", {})
    result = await result_of("echo two >a.txt", **settings)
    assert result.diff is None and "git" in result.diff_error and "is kept" in result.diff_error
    assert docker.containers() == {result.sandbox_id: "exited"}


async def test_a_patch_with_a_secret_keeps_the_workspace(box):
    settings = {"sandbox": box.sandbox, "workspace": repository(), "thread_id": "t"}
    result = await result_of('echo "$KEY" >key', rm=True, secrets={"KEY": "made-up-key"}, **settings)
    assert result.diff is None and "secret" in result.diff_error and "is kept" in result.diff_error
    assert await output_of("wc -c <key", **settings) == "12\n"
