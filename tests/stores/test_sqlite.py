import sqlite3
import stat
from contextlib import aclosing, closing
from pathlib import Path

import pytest

from runjournal import Host
from runjournal.agents import Command
from runjournal.errors import InvalidRequest, StoreError, StoreLocked
from runjournal.stores import SQLiteStore, schema, store_from_url


async def test_the_store_is_private_synced_and_in_wal_mode(home):
    async with aclosing(store_from_url()) as store:
        await store.open()
        assert [await store.rows(f"PRAGMA {name}") for name in ("journal_mode", "synchronous")] == [
            [("wal",)],
            [(2,)],
        ]
        modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in [home, *home.glob("runs.db*")]}
    assert modes == {
        "state": 0o700,
        "runs.db-hosts": 0o700,
        "runs.db": 0o600,
        "runs.db-wal": 0o600,
        "runs.db-shm": 0o600,
    }


def test_many_processes_create_and_share_one_store(cli):
    hosts = [cli.spawn("exec", "--id", f"r{n}", "--", "seq", 200) for n in range(8)]
    expected = "".join(f"{n}\n" for n in range(1, 201)).encode()
    assert [(host.communicate()[0], host.returncode) for host in hosts] == [(expected, 0)] * 8


async def test_a_later_migration_keeps_the_runs(home, monkeypatch):
    async with Host(agent=Command(["echo", "hi"])) as host:
        await (await host.start(run_id="r")).wait()
    migrations = schema.MIGRATIONS
    monkeypatch.setattr("runjournal.stores.sqlite_db.MIGRATIONS", [*migrations, ["CREATE TABLE later (n)"]])
    async with Host() as host:
        assert await (await host.get("r")).text() == "hi\n"
    monkeypatch.setattr("runjournal.stores.sqlite_db.MIGRATIONS", migrations)
    with pytest.raises(StoreError, match="upgrade runjournal"):
        await Host().__aenter__()


async def test_a_held_lock_is_reported_and_does_not_block_reads():
    async with aclosing(SQLiteStore("runs.db", lock_timeout_s=0.05)) as store:
        await store.open()
        with closing(sqlite3.connect("runs.db", isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            assert await store.runs("") == []
            with pytest.raises(StoreLocked):
                await store.request_cancel("k")
        await store.request_cancel("k")


async def test_a_missing_last_batch_is_damage_and_not_pruning(home):
    async with Host(agent=Command(["echo", "hello"])) as host:
        await (await host.start(run_id="r")).wait()
    with closing(sqlite3.connect(home / "runs.db", isolation_level=None)) as db:
        db.execute("DELETE FROM batches WHERE end_seq = (SELECT max(end_seq) FROM batches)")
    async with Host() as host:
        with pytest.raises(StoreError, match="damaged"):
            await (await host.get("r")).transcript()


async def test_changed_bytes_in_an_event_are_noticed(home):
    async with Host(agent=Command(["echo", "hello"])) as host:
        await (await host.start(run_id="r")).wait()
    file = home / "runs.db"
    file.write_bytes(file.read_bytes().replace(b'"delta":"hello', b'"delta":"jello'))
    async with Host() as host:
        with pytest.raises(StoreError, match="damaged"):
            await (await host.get("r")).text()


@pytest.mark.parametrize(
    "damage",
    ["size = size + 1", "size = length(data)", "data = substr(data, 2)", "count = count + 1", "by_host = 1"],
)
async def test_a_large_batch_is_compressed_and_damage_to_it_is_noticed(home, damage):
    async with Host(agent=Command(["printf", "%0100000d"])) as host:
        assert (await (await host.start(run_id="r")).wait()).text == "0" * 100_000
    with closing(sqlite3.connect(home / "runs.db", isolation_level=None)) as db:
        assert db.execute(f"UPDATE batches SET {damage} WHERE size > 100 * length(data)").rowcount == 1
    async with Host() as host:
        with pytest.raises(StoreError, match="damaged"):
            await (await host.get("r")).text()


async def test_removing_a_run_gives_its_space_back(home):
    async with Host(agent=Command(["seq", "100000"])) as host:
        run = await host.start()
        await run.ended()
        await run.remove()
    assert (home / "runs.db").stat().st_size < 200_000


def test_store_urls(tmp_path):
    for url in (f"sqlite://{tmp_path}/work/a.db", f"sqlite:///{tmp_path}/work/a.db", "sqlite:a.db", "a.db"):
        assert store_from_url(url).path == tmp_path / "work" / "a.db"
    with pytest.raises(InvalidRequest) as refusal:
        store_from_url("mysql://user:hunter2@db/runs")
    assert "hunter2" not in str(refusal.value)


async def test_a_store_in_the_users_empty_folder_adds_no_gitignore_to_it():
    async with Host(store="runs.db"):
        assert not Path(".gitignore").exists()
