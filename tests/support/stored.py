"""What a state folder gives away to someone who reads it."""

import sqlite3
from contextlib import closing

from runjournal.stores.batches import unpack


def places_with(home, secret):
    """Compressed batches are searched too."""
    contents = {str(path): path.read_bytes() for path in home.rglob("*") if path.is_file()}
    if (store := home / "runs.db").exists():
        with closing(sqlite3.connect(store)) as db:
            rows = db.execute("SELECT crc, size, data FROM batches").fetchall()
        contents["a batch"] = b"".join(unpack(*row) for row in rows)
    return [place for place, data in contents.items() if secret.encode() in data]
