"""Where runs and their events are kept."""

import os
import re

from runjournal.errors import InvalidRequest
from runjournal.home import home_path
from runjournal.stores.protocol import Store
from runjournal.stores.sqlite import SQLiteStore

__all__ = ["SQLiteStore", "Store", "store_from_url"]


def store_from_url(url: str | os.PathLike[str] | None = None) -> Store:
    """A store, not yet open, for `postgresql://…`, `memory:`, `sqlite:PATH` or a plain path."""
    url = os.fspath(url or os.environ.get("RUNJOURNAL_STORE") or home_path() / "runs.db")
    if url in ("memory:", "memory://", ":memory:"):
        return SQLiteStore(None)
    scheme = re.match(r"([A-Za-z][\w+.-]*):(?://)?", url)
    if scheme and scheme[1] in ("postgresql", "postgres"):
        return _postgres(url)
    if re.search(r"(?:^|\s)(?:password|dbname|host)=|://.*@", url) and not (
        scheme and scheme[0].endswith("//")
    ):
        raise InvalidRequest(
            "a PostgreSQL store is a URL that begins postgresql://, with no space or quote before it"
        )
    if scheme and scheme[1] != "sqlite":
        # The rest of a URL may hold a password.
        raise InvalidRequest(
            f"unknown kind of store {scheme[1]!r}; use postgresql://…, sqlite:PATH or memory:"
        )
    path = url[scheme.end() :] if scheme else url
    if not path or os.path.isdir(path):
        raise InvalidRequest(f"the store {url!r} does not name a file")
    return SQLiteStore(os.path.expanduser(path))


def _postgres(url: str) -> Store:
    try:
        from runjournal.stores.postgres import PostgresStore
    except ImportError:
        raise InvalidRequest(
            "a PostgreSQL store needs runjournal's extra `postgres`, which installs asyncpg"
        ) from None
    # A URL that was read from a file may have kept its line's end.
    return PostgresStore(url.rstrip())
