"""What each release has stored opens whole, runs in flight included."""

import json
import tarfile
from pathlib import Path

import pytest

from tests.formats.conversing import RECORDINGS, replay
from tests.released.keep import HERE, SECRET, everything, open_host
from tests.support.hosting import sh

ARCHIVES = sorted(path.name for path in HERE.glob("*.tar.gz"))


@pytest.fixture(params=ARCHIVES)
def store(request):
    with tarfile.open(HERE / request.param) as archive:
        archive.extractall(filter="tar")
    Path("work").mkdir()
    if Path("runs.db").exists():
        return "runs.db"
    server = request.getfixturevalue("postgres")
    return server.restore("runs.sql")


def test_both_stores_are_kept():
    assert {"0.1.0-postgres.tar.gz", "0.1.0-sqlite.tar.gz"} <= set(ARCHIVES)


async def test_every_run_is_as_that_release_would_have_given_it(store):
    async with open_host(store) as host:
        found = await everything(host)
    assert found == json.loads(Path("expected.json").read_text())
    assert (found["text"]["text"], found["ag-ui"]["text"]) == ("one\r\n두 번째\nthree\nno end", "one *** two")
    assert SECRET not in json.dumps(found)


async def test_its_threads_go_on(store):
    async with open_host(store) as host:
        await (await host.start(run_id="third", thread_id="t", agent=sh("true"))).ended()
        assert [run.id for run in await host.runs(thread_id="t")] == ["third", "second", "first"]


@pytest.mark.parametrize("store", [name for name in ARCHIVES if "sqlite" in name], indirect=True)
def test_a_conversation_goes_on_from_each_state_that_it_saved(store):
    for name, states in json.loads(Path("conversations.json").read_text()).items():
        whole = replay(name).end()
        inputs = [step for step in RECORDINGS[name][1:] if "host" not in step]
        for done, state in enumerate(states, 1):
            player = replay(name, until=lambda _: True).play(inputs[:done])
            player.load(state.encode())
            assert player.play(inputs[done:]).end() == whole
