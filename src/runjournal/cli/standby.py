"""Leaves a background driver for those of a command's runs that need a host, however the command ends.

A small shell reads a pipe from the command. When that closes, it starts the driver on the last line's runs.
"""

import asyncio
import os
import subprocess
import sys
from contextlib import suppress

from runjournal.errors import NoHost, RunJournalError, StoreError, StoreUnavailable
from runjournal.host import Host
from runjournal.host.observer import Observer
from runjournal.records import Outcome, RunRecord
from runjournal.stores import store_from_url

# In the background of a shell that then exits, it is no child of the command.
_WAIT = (
    'exec 3<&0; { while read -r line; do keys=$line; done; [ -z "$keys" ] || exec "$@" $keys; } <&3 3<&- &'
)


class Standby(Observer):
    def __init__(self, store: str | None, mirror: str | None) -> None:
        self._store = store
        self._mirror = os.environ.get("RUNJOURNAL_MIRROR", "") if mirror is None else mirror
        self._keys: set[str] = set()
        self._pipe: int | None = None

    def claimed(self, record: RunRecord, *, takeover: bool) -> None:
        # A run with tools or a rule is best left to the app that has them.
        spec, brief = record.spec, record.spec.brief
        timed = spec.idle_timeout_s or spec.unwatched_timeout_s
        needs_host = brief or timed or (spec.mirror and self._mirror)
        if needs_host and not (brief and brief.tools) and not spec.rule:
            self._tell(self._keys | {record.key})

    def committed(self, record: RunRecord, events: int, seconds: float, outcome: Outcome | None) -> None:
        if outcome and record.key in self._keys:
            self._tell(self._keys - {record.key})

    def _tell(self, keys: set[str]) -> None:
        self._keys = keys
        with suppress(OSError):
            if self._pipe is None and (store := store_from_url(self._store)).durable:
                self._pipe = _spawn(store.url, self._mirror)
            if self._pipe is not None:
                os.write(self._pipe, f"{' '.join(keys)}\n".encode())


def _spawn(store_url: str, mirror_url: str) -> int:
    theirs, ours = os.pipe()
    try:
        subprocess.run(
            ["/bin/sh", "-c", _WAIT, "sh", sys.executable, "-P", "-m", __name__],
            stdin=theirs,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            # A URL may hold a password, so it is not an argument.
            env={**os.environ, "RUNJOURNAL_STORE": store_url, "RUNJOURNAL_MIRROR": mirror_url},
            start_new_session=True,
            check=False,
        )
    finally:
        os.close(theirs)
    return ours


async def drive(keys: list[str]) -> None:
    """Drive these runs to their end, whenever they have no other host."""
    main = asyncio.current_task()
    assert main

    def on_trouble(error: Exception) -> None:
        if isinstance(error, StoreError | NoHost) and not isinstance(error, StoreUnavailable):
            main.cancel()

    store = store_from_url()
    await store.open()
    try:
        async with Host(store=store, adopt=False, on_trouble=on_trouble) as host:
            records = [record for key in keys if (record := await store.load(key))]
            runs = [await host.get(record.id, owner=record.owner) for record in records]
            await asyncio.gather(*(run.ended(as_viewer=False) for run in runs), return_exceptions=True)
            await asyncio.gather(*(run.mirrored() for run in runs), return_exceptions=True)
    finally:
        await store.aclose()


if __name__ == "__main__":
    with suppress(RunJournalError, asyncio.CancelledError):
        asyncio.run(drive(sys.argv[1:]))
