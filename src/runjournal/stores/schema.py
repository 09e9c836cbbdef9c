"""The schema, for both databases. Version N is the first N migrations; a released migration never changes.

A migration only adds, since older hosts go on working while a deploy rolls.
"""

_RUN = "run BIGINT NOT NULL REFERENCES runs ON DELETE CASCADE"

# Each dialect has its own SERIAL and BLOB.
MIGRATIONS: list[list[str]] = [
    [
        # What every commit rewrites is kept apart from what is large or never changes.
        """CREATE TABLE runs (
            n SERIAL,
            key TEXT NOT NULL UNIQUE,
            owner TEXT NOT NULL,
            id TEXT NOT NULL,
            thread_id TEXT NOT NULL,
            turn BIGINT NOT NULL,
            status TEXT NOT NULL,
            created_at DOUBLE PRECISION NOT NULL,
            ended_at DOUBLE PRECISION,
            host TEXT NOT NULL,
            epoch BIGINT NOT NULL,
            deaths BIGINT NOT NULL,
            version BIGINT NOT NULL,
            events BIGINT NOT NULL,
            inbox BIGINT NOT NULL,
            inbox_closed INTEGER NOT NULL DEFAULT 0,
            session TEXT,
            watched_at DOUBLE PRECISION NOT NULL,
            unwatched_s DOUBLE PRECISION,
            unwatched INTEGER NOT NULL DEFAULT 0,
            -- When a host next has work to do on the run: 0 until it ends, NULL once it is cleaned up.
            due_at DOUBLE PRECISION,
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
        "CREATE INDEX runs_done ON runs (status, due_at) WHERE due_at IS NULL",
        "CREATE INDEX runs_owed ON runs (n) WHERE due_at > 0",
        "CREATE INDEX runs_to_watch ON runs (due_at) WHERE unwatched_s IS NOT NULL",
        "CREATE INDEX runs_by_owner ON runs (owner, n)",
        "CREATE INDEX runs_unpruned ON runs (n) WHERE pruned < 2",
        f"""CREATE TABLE specs (
            {_RUN} PRIMARY KEY,
            workdir TEXT NOT NULL,
            agent TEXT NOT NULL,
            spec BLOB NOT NULL
        )""",
        "CREATE INDEX specs_by_workdir ON specs (workdir)",
        f"""CREATE TABLE batches (
            {_RUN},
            end_seq BIGINT NOT NULL,
            count BIGINT NOT NULL,
            by_host INTEGER NOT NULL,
            -- Of all the other columns but `run`.
            crc BIGINT NOT NULL,
            -- Of the events. Where `data` is shorter, it is a Zstandard frame.
            size BIGINT NOT NULL,
            data BLOB NOT NULL,
            PRIMARY KEY (run, end_seq)
        )""",
        f"""CREATE TABLE inbox (
            {_RUN},
            entry BIGINT NOT NULL,
            name TEXT,
            taken_offset BIGINT,
            data BLOB NOT NULL,
            PRIMARY KEY (run, entry),
            UNIQUE (run, name)
        )""",
        f"""CREATE TABLE aliases (
            {_RUN},
            owner TEXT NOT NULL,
            id TEXT NOT NULL,
            note BLOB NOT NULL,
            PRIMARY KEY (run, id),
            UNIQUE (owner, id)
        )""",
        f"""CREATE TABLE claims (
            {_RUN},
            epoch BIGINT NOT NULL,
            host TEXT NOT NULL,
            claimed_at DOUBLE PRECISION NOT NULL,
            seq BIGINT NOT NULL,
            PRIMARY KEY (run, epoch)
        )""",
        f"""CREATE TABLE attachments (
            {_RUN},
            name TEXT NOT NULL,
            data BLOB NOT NULL,
            PRIMARY KEY (run, name)
        )""",
    ],
]


def too_new(store: object, version: int) -> str:
    return (
        f"the store {store} has schema version {version}, newer than the {len(MIGRATIONS)}"
        " that this runjournal knows; upgrade runjournal"
    )
