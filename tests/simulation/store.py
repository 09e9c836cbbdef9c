"""The real rules of the store on an in-memory SQLite, and each host's faulty way to it."""

import asyncio
from collections import Counter
from contextlib import suppress

from runjournal.stores.sql import SqlStore
from runjournal.stores.sqlite import SQLiteStore
from runjournal.stores.sqlite_db import Database
from tests.simulation.loop import at_once

# Faults strike single statements, so they also come between the two of a claim.
_KINDS = {
    "INSERT INTO runs": "create",
    "epoch = epoch + 1": "claim",
    "inbox = inbox + 1": "append",
    "checkpoint = :checkpoint": "commit",
    "SET status = 'cancelling'": "cancel",
    "SET deaths = 0": "vouch",
    "SET host = ''": "release",
    "SET due_at": "clean-up",
}


class _Immediate(Database):
    async def write(self, work):
        self._db.execute("BEGIN")
        with self.errors(), self._db:
            return work(self._db)


class Server(SQLiteStore):
    """None of its methods waits, so `at_once` reads the truth from it."""

    def __init__(self, world):
        super().__init__(None)
        self.leases = {}
        self.clients = []
        self.endings = Counter()
        # The runs that a host has claimed while its own lease had lapsed.
        self.claimed_unleased = set()
        self.on_ending = lambda key: None
        self._world = world
        self._db = _Immediate(None, 0, lambda: None)
        at_once(self._db.open())
        at_once(self._db.read(self._add_functions))

    def close(self):
        self._db._db.close()

    def _alive(self, host):
        return self.leases.get(host, 0) > self._world.time()

    def apply(self, who, kind, sql, then, values):
        world, key = self._world, values.get("key", "")
        hit = at_once(self.change(sql, then, **values))
        shown = {name: values[name] for name in ("epoch", "version", "status", "name") if values.get(name)}
        world.log(who, f"{kind} {key[:8]} {shown} -> {hit}")
        if hit and kind == "claim" and not self._alive(values["host"]):
            self.claimed_unleased.add(key)
        if hit and kind == "commit":
            world.expect_equal(values["epoch"], hit[1], "one writer", f"the epoch of a commit by {who}")
            if values["outcome"]:
                self.endings[key] += 1
                self.on_ending(key)
        if hit is not None and key:
            for client in self.clients:
                client.hear(key)
        return hit


class Client(SqlStore):
    """As on PostgreSQL, it polls seldom and gets hints, and some of those are lost."""

    durable = True
    url = "simulated:"
    poll_s = 0.25

    def __init__(self, world, server, link, name):
        self.host_id = None
        self._world = world
        self._server = server
        self._link = link
        self._name = name
        self._hints = {}
        self._hinted = asyncio.Event()
        server.clients.append(self)

    async def rows(self, sql, **values):
        return await self._link.read(lambda: at_once(self._server.rows(sql, **values)))

    async def change(self, sql, then=None, /, **values):
        kind = next((kind for mark, kind in _KINDS.items() if mark in sql), "other")
        return await self._link.write(kind, lambda: self._server.apply(self._name, kind, sql, then, values))

    def damaged(self, detail):
        return self._server.damaged(detail)

    def announce(self, key, *, step=False):
        """The server does, when a write lands."""

    def hear(self, key):
        if not self._link.down and self._world.chance(0.8):
            self._hints[key] = None
            self._hinted.set()

    async def changed(self, eager, timeout_s):
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                await self._hinted.wait()
        hints, self._hints = self._hints, {}
        self._hinted.clear()
        return list(hints)

    async def renew(self, host, lease_s):
        self.host_id = host
        await self._link.read(lambda: self._server.leases.update({host: self._world.time() + lease_s}))

    async def leave(self, host):
        await self.release_all(host)
        await self._link.read(lambda: self._server.leases.pop(host, None))
