"""A place to work in, on the store that is being measured."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from benchmarks import figures
from tests.support.postgres import Postgres

_new_store: Callable[[], str] = str


@contextmanager
def scratch() -> Iterator[Path]:
    """A new store, state folder and workspace, on the disk that holds the temporary folder.

    It is the home too, so that none of the user's settings, logins or SSH files is read or written.
    """
    back = os.getcwd()
    with tempfile.TemporaryDirectory(prefix="runjournal-bench-") as folder:
        os.environ.update(HOME=folder, RUNJOURNAL_HOME=f"{folder}/state", RUNJOURNAL_STORE=_new_store())
        for name in ("SSH_AUTH_SOCK", "RUNJOURNAL_MIRROR"):
            os.environ.pop(name, None)
        os.chdir(folder)
        try:
            yield Path(folder)
        finally:
            os.chdir(back)
    # Or the next measure's commits would wait for this one's writes.
    os.sync()


@contextmanager
def on_store(name: str, new_url: Callable[[], str]) -> Iterator[None]:
    global _new_store
    figures.prefix, _new_store = f"{name}: ", new_url
    try:
        yield
    finally:
        figures.prefix, _new_store = "", str


@contextmanager
def on_postgres(*, pooled: bool = False) -> Iterator[Postgres]:
    """A synced PostgreSQL on loopback, directly or through PgBouncer."""
    name = "PgBouncer" if pooled else "PostgreSQL"
    with Postgres(synced=True) as postgres, on_store(name, partial(postgres.new_database, pooled=pooled)):
        yield postgres
