"""What only the PostgreSQL store has: URLs, migrations, hints, and hosts that are known dead at once."""

import asyncio
from contextlib import aclosing

import asyncpg
import pytest
from msgspec.structs import replace

from runjournal.errors import StaleCommit
from runjournal.stores import postgres_db, store_from_url
from runjournal.testing.stores import FIRST, STEP, run
from tests.support.postgres import PASSWORD, free_port

pytestmark = pytest.mark.anyio


async def opened(url):
    await (store := store_from_url(url)).open()
    return store


@pytest.mark.parametrize("pooled", [False, True])
async def test_replicas_that_start_together_migrate_once(postgres, pooled, monkeypatch):
    url = postgres.new_database(pooled=pooled)
    # The app's own table, and a default that would break a lazy check.
    postgres.sql(url, "CREATE TABLE runs (theirs INT)")
    postgres.sql(
        url, f"ALTER DATABASE {url.rpartition('/')[2]} SET default_transaction_isolation = serializable"
    )
    for added in ([], [["ALTER TABLE runs ADD COLUMN later BLOB"]]):
        monkeypatch.setattr(postgres_db, "MIGRATIONS", postgres_db.MIGRATIONS + added)
        for store in await asyncio.gather(*(opened(url) for _ in range(12))):
            assert store._db.direct is not pooled
            await store.aclose()
    assert postgres.sql(url, "SELECT version FROM runjournal.migrations ORDER BY 1").split() == ["1", "2"]


async def test_a_commit_makes_the_driver_look_up_no_types(postgres, monkeypatch):
    """PostgreSQL compiles that query, which holds up a connection's first commit for a second."""
    monkeypatch.delattr(asyncpg.Connection, "_introspect_types")
    async with aclosing(await opened(postgres.new_database())) as store:
        await store.renew("a", 60)
        await store.create(run("k"), b"", FIRST)
        assert await store.commit(STEP) == "running"


async def test_a_locked_or_damaged_run_holds_up_no_other_of_its_group(postgres):
    url = postgres.new_database()
    async with aclosing(await opened(url)) as store:
        await store.renew("a", 60)
        for key in ("locked", "damaged", "free", "sound"):
            await store.create(run(key), b"", FIRST)
        operator = await asyncpg.connect(url)
        await operator.execute(
            f"INSERT INTO runjournal.batches SELECT n, {STEP.batch.end}, 1, 0, 0, 0, ''"
            " FROM runjournal.runs WHERE key = 'damaged'"
        )

        def commit(*keys):
            return [asyncio.create_task(store.commit(replace(STEP, key=key))) for key in keys]

        async with operator.transaction():
            await operator.execute("SELECT FROM runjournal.runs WHERE key = 'locked' FOR UPDATE")
            locked, free = commit("locked", "free")
            assert (await free, locked.done()) == ("running", False)
        await operator.close()
        assert await locked == "running"
        damaged, sound = await asyncio.gather(*commit("damaged", "sound"), return_exceptions=True)
        assert (type(damaged), sound) == (StaleCommit, "running")


async def test_a_role_that_owns_only_its_schema_is_enough(postgres):
    url = postgres.new_database()
    postgres.sql(
        url, "CREATE ROLE narrow LOGIN PASSWORD 'p@ss/word'; CREATE SCHEMA runjournal AUTHORIZATION narrow"
    )
    async with aclosing(
        await opened(
            url.replace(f"app:{PASSWORD}", "narrow:p%40ss%2Fword") + "?connect_timeout=5&sslmode=disable\r\n"
        )
    ) as store:
        await store.renew("a", 60)
        assert await store.create(run("k"), b"", FIRST)


def test_what_is_wrong_is_said_once_and_without_the_password(cli, postgres):
    url, newer = postgres.new_database(), postgres.new_database()
    cli("ls", "--store", newer)
    postgres.sql(newer, "INSERT INTO runjournal.migrations VALUES (99)")
    wrong = url.replace(PASSWORD, f"{PASSWORD}x")
    for given, message in {
        wrong: "authentication failed",
        postgres.pooled(wrong): "authentication failed",
        f"{url}_absent": "does not exist",
        url.replace(str(postgres.port), str(free_port())): "cannot reach the store postgresql://127.0.0.1",
        url.replace(str(postgres.port), "port"): "URL is not valid",
        **{url.replace(PASSWORD, f"a{mark}{PASSWORD}"): "percent-encoded" for mark in "@/?#"},
        url.replace(PASSWORD, f"1234/{PASSWORD}"): "percent-encoded",
        f"{url}?sslmode={PASSWORD}": "is not valid",
        f"{url}?{PASSWORD}": "is not valid",
        f'"{url}"': "begins postgresql://",
        f"host=127.0.0.1 password={PASSWORD}": "begins postgresql://",
        url.replace("postgresql", "mysql"): "unknown kind of store",
        newer: "schema version 99, newer than",
    }.items():
        done = cli("ls", "--store", given, status=None)
        [line] = done.stderr.decode().splitlines()
        assert (done.returncode in (1, 2), message in line, PASSWORD in line) == (True, True, False), line


def test_no_agent_inherits_the_password(cli, postgres, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    url = postgres.new_database().replace(f":{PASSWORD}", "")
    assert PASSWORD.encode() not in cli("exec", "--store", url, "--", "env").stdout


def test_no_output_shows_the_password(cli, postgres):
    url = postgres.new_database()
    done = cli("exec", "--store", url, "--", "echo", "hello")
    doctor = cli("doctor", "--store", url)
    assert (done.stdout, b"(PostgreSQL" in doctor.stdout) == (b"hello\n", True)
    assert PASSWORD.encode() not in done.stderr + doctor.stdout


async def test_a_direct_host_hears_of_changes_and_is_known_dead_at_once(postgres):
    url = postgres.new_database()
    stores = first, listener, pooled = [await opened(each) for each in (url, url, postgres.pooled(url))]
    for host, store in zip("alp", stores, strict=True):
        await store.renew(host, 600)
    await first.create(run("k"), b"", FIRST)
    await pooled.create(run("p", host="p"), b"", FIRST)
    await first.commit(STEP)
    assert await listener.changed([], 60) == {"k"}
    await pooled.request_cancel("p")
    assert await listener.changed([], 60) == {"p"}

    assert await listener.orphans() == []
    await first.aclose()
    await pooled.aclose()
    while not (orphans := await listener.orphans()):
        await asyncio.sleep(0.01)
    # Behind a pooler only the lease can tell.
    assert [orphan.key for orphan in orphans] == ["k"]
    await listener.aclose()


async def test_a_host_whose_lock_a_dead_connection_still_holds_lives_by_its_lease(postgres):
    url = postgres.new_database()
    async with aclosing(await opened(url)) as again, aclosing(await opened(url)) as other:
        async with aclosing(await opened(url)) as lost:
            for store, host in ((lost, "a"), (again, "a"), (other, "b")):
                await store.renew(host, 600)
            await again.create(run("k"), b"", FIRST)
        assert (await other.orphans(), await other.claim("k", "b")) == ([], None)
