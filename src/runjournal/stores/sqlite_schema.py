"""The SQLite schema. Version N is the first N migrations; a released migration never changes."""

APPLICATION_ID = 0x726A6E6C  # "rjnl"

MIGRATIONS: list[list[str]] = [
    [
        # What every commit rewrites is kept apart from what is large or never changes.
        """CREATE TABLE runs (
            n INTEGER PRIMARY KEY AUTOINCREMENT,
            key TEXT NOT NULL UNIQUE,
            owner TEXT NOT NULL,
            id TEXT NOT NULL,
            thread_id TEXT NOT NULL,
            turn INTEGER NOT NULL,
            status TEXT NOT NULL,
            created_at REAL NOT NULL,
            ended_at REAL,
            host TEXT,
            epoch INTEGER NOT NULL,
            version INTEGER NOT NULL,
            events INTEGER NOT NULL,
            inbox INTEGER NOT NULL,
            inbox_closed INTEGER NOT NULL DEFAULT 0,
            session TEXT,
            -- When a host next has work to do on the run: 0 until it ends, NULL once it is cleaned up.
            due_at REAL,
            cleanup_error TEXT,
            pruned INTEGER NOT NULL DEFAULT 0,
            retired INTEGER NOT NULL DEFAULT 0,
            outcome BLOB,
            checkpoint BLOB NOT NULL,
            UNIQUE (owner, id),
            -- A turn is created only after the last has ended, so a thread has one run at a time.
            UNIQUE (owner, thread_id, turn)
        )""",
        "CREATE INDEX runs_due ON runs (host, due_at) WHERE due_at IS NOT NULL",
        "CREATE INDEX runs_by_owner ON runs (owner, n)",
        "CREATE INDEX runs_unpruned ON runs (n) WHERE NOT pruned",
        """CREATE TABLE specs (
            run INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
            workdir TEXT NOT NULL,
            agent TEXT NOT NULL,
            spec BLOB NOT NULL
        )""",
        "CREATE INDEX specs_by_workdir ON specs (workdir)",
        """CREATE TABLE batches (
            run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
            end_seq INTEGER NOT NULL,
            count INTEGER NOT NULL,
            by_host INTEGER NOT NULL,
            crc INTEGER NOT NULL,
            data BLOB NOT NULL,
            UNIQUE (run, end_seq)
        )""",
        """CREATE TABLE inbox (
            run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
            entry INTEGER NOT NULL,
            name TEXT,
            taken_at INTEGER,
            data BLOB NOT NULL,
            UNIQUE (run, entry),
            UNIQUE (run, name)
        )""",
        """CREATE TABLE aliases (
            run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
            owner TEXT NOT NULL,
            id TEXT NOT NULL,
            note BLOB NOT NULL,
            UNIQUE (owner, id),
            UNIQUE (run, id)
        )""",
        """CREATE TABLE attachments (
            run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
            name TEXT NOT NULL,
            data BLOB NOT NULL,
            UNIQUE (run, name)
        )""",
    ],
]
