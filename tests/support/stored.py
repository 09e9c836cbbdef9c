"""What a state folder gives away to someone who reads it."""

import sqlite3
from contextlib import closing

from runjournal.stores.batches import batch_of


def places_with(home, secret):
    """Compressed batches are searched too."""
    contents = {str(path): path.read_bytes() for path in home.rglob("*") if path.is_file()}
    if (store := home / "runs.db").exists():
        with closing(sqlite3.connect(store)) as db:
            rows = db.execute("SELECT end_seq, count, by_host, crc, size, data FROM batches").fetchall()
        contents["a batch"] = b"".join(batch_of(*row).data for row in rows)
    return [place for place, data in contents.items() if secret.encode() in data]
