"""A workspace is destroyed only on proof that no work goes with it."""

import os
import shutil
from pathlib import Path

import pytest

from runjournal import Host
from runjournal.errors import InvalidSetting
from runjournal.records import Place
from runjournal.sandboxes import Bubblewrap, Copy, Docker, Git, Ssh, sandbox_at
from tests.sandboxes.boxes import GIT, repository, shell
from tests.support.hosting import sh


async def turn(host, script, **settings):
    run = await host.start(agent=sh(script), thread_id="t", **settings)
    return run, await run.wait()


@pytest.fixture
def jailed():
    repository()
    return {"sandbox": Bubblewrap(), "workspace": Copy()}


@pytest.mark.parametrize(
    "script",
    [
        f"git checkout -qb fix; echo work >w; git add w; {GIT} commit -qm Work; git checkout -q -",
        f"echo work >>a.txt; {GIT} stash -q",
    ],
)
async def test_rm_spares_commits_that_are_in_no_patch(jailed, script):
    async with Host(rm=True, **jailed) as host:
        _, result = await turn(host, script)
    assert (result.status, result.diff, result.sandbox_removed) == ("completed", b"", False)
    assert "another branch or in the stash" in result.diff_error
    assert os.path.isdir(result.workspace)


async def test_rm_spares_what_an_earlier_turn_could_not_save(jailed):
    async with Host(rm=True, secrets={"KEY": "a-secret-value-123456"}, **jailed) as host:
        await turn(host, "echo work >w; echo $KEY >key")
        await turn(host, "true")
        _, result = await turn(host, "true")
    assert result.diff_error == "an earlier run of the thread left no patch, so the workspace is kept"
    assert Path(result.workspace, "w").read_text() == "work\n"


async def test_a_lost_ready_mark_does_not_cost_the_work(jailed, tmp_path):
    os.mkfifo("gate")
    os.mkfifo("done")
    jailed["sandbox"] = Bubblewrap(read_only=["gate", "done"])
    gate, done = os.path.abspath("gate"), os.path.abspath("done")
    async with Host(**jailed) as host:
        agent = sh(f"echo work >w; echo over >/dev/stdout; echo >{done}")
        run = await host.start(agent=agent, run_id="r", setup=[f"read _ <{gate}"])
        await run.started()
    Path(gate).write_text("\n")
    Path(done).read_text()
    async with Host(**jailed) as host:
        result = await (await host.get("r")).wait()
    assert (result.error.code, result.sandbox_removed) == ("journal-damaged", False)
    assert Path(result.workspace, "w").read_text() == "work\n"


async def test_a_missing_home_is_made_again(jailed):
    async with Host(**jailed) as host:
        run, _ = await turn(host, "echo work >w")
        shutil.rmtree(run.place.env["HOME"])
        _, result = await turn(host, "cat w")
    assert (result.status, result.text) == ("completed", "work\n")


async def test_a_thread_starts_anew_once_its_rm_run_is_removed(jailed):
    async with Host(**jailed) as host:
        await turn(host, "echo work >w")
        await (await turn(host, "true", rm=True))[0].remove()
        _, result = await turn(host, "ls")
    assert (result.status, result.text) == ("completed", "a.txt\n")


async def test_a_place_stays_until_the_last_of_its_runs_goes(jailed):
    async with Host(**jailed) as host:
        runs = [(await turn(host, "true"))[0] for _ in range(4)]
        for run in runs[1:]:
            await run.prune()
        assert os.path.isdir(runs[0].place.workdir)
        await runs[0].prune()
        assert not os.path.exists(runs[0].place.workdir)


async def test_a_thread_refuses_another_source(jailed, tmp_path):
    async with Host(**jailed) as host:
        await turn(host, "true")
        with pytest.raises(InvalidSetting, match="this thread keeps its workspace"):
            await turn(host, "true", workspace=Copy(tmp_path))
        assert (await turn(host, "true", workspace=Copy()))[1].status == "completed"


async def test_a_thread_refuses_another_network_or_user(box):
    if not isinstance(box.sandbox, Docker):
        pytest.skip("only a container is made once with its options")
    place = await box.sandbox.place(None, None)
    for options in ({"network": "elsewhere"}, {"user": "1234"}):
        other = Docker(place.address["image"], url=place.address["url"], **options)
        with pytest.raises(InvalidSetting, match="another user or network"):
            await other.place(None, place)


def test_an_ssh_place_keeps_its_port_and_user():
    sandbox = Ssh("box", port=2222, username="work")
    place = Place("ssh", "/w", "/j", {**sandbox._address, "root": ""})
    assert sandbox_at(place)._options == {"port": 2222, "username": "work"}
    assert not Ssh("box").reaches(place)


@pytest.mark.parametrize(
    "url",
    [
        "https://git.example/repo.git@other.example",
        "ssh://me:word@git.example/r",
        "https://me:a/b@git.example/r",
    ],
)
def test_a_url_whose_host_or_password_is_unclear_is_refused(url):
    with pytest.raises(InvalidSetting, match="percent-encoded") as caught:
        Git(url, token="token")
    assert url not in str(caught.value)


async def test_rm_saves_work_in_a_submodule_that_the_agent_fetched(jailed):
    shell(f"git update-index --add --cacheinfo 160000,{'1' * 40},sub; mkdir sub; {GIT} commit -qm Sub")
    async with Host(rm=True, **jailed) as host:
        script = f"mkdir -p sub; cd sub; git init -q; {GIT} commit -q --allow-empty -m One; echo work >w"
        _, result = await turn(host, script)
    assert b"+++ b/sub/w" in result.diff
