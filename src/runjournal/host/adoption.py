"""Chooses which orphans a host takes now, so that they spread, and a deadly one takes no others with it."""

import math
import time
import zlib

from runjournal.host.identity import random_part
from runjournal.records import Orphan

# A run is failed when this many hosts in a row have died before they were through what it had written.
DEATHS = 5

# A host takes at most this share of a dead host's runs at a time, which leaves the others their turns.
_ROUNDS = 6
# A host with no free slot leaves a queued run this long to those that have one.
_QUEUED_S = 1.0


class Adoption:
    def __init__(self, host_id: str) -> None:
        self._host_id = random_part(host_id)
        self._quota = 0
        self._seen_at: dict[str, float] = {}

    def choose(self, orphans: list[Orphan], *, room: float, on_trial: bool) -> list[Orphan]:
        """`on_trial` says that this host has a run that it has not yet been seen to survive."""
        now = time.monotonic()
        self._seen_at = {orphan.key: self._seen_at.get(orphan.key, now) for orphan in orphans}
        self._quota = max(self._quota, math.ceil(len(orphans) / _ROUNDS)) if orphans else 0
        queued = [orphan for orphan in orphans if orphan.status == "queued" and not orphan.deaths]
        queued = [o for n, o in enumerate(queued) if n < room or now - self._seen_at[o.key] >= _QUEUED_S]
        # Each host has an order of its own, so that two seldom reach for the same run.
        working = sorted(
            (orphan for orphan in orphans if orphan.status != "queued" and not orphan.deaths),
            key=lambda orphan: zlib.crc32(f"{self._host_id}{orphan.key}".encode()) * 2654435761 % 2**32,
        )
        if chosen := [*working, *queued][: self._quota]:
            return chosen
        # Its last two hosts died. It is tried alone, after those that are less suspect.
        suspects = sorted((orphan for orphan in orphans if orphan.deaths), key=lambda orphan: orphan.deaths)
        return [] if on_trial else suspects[:1]
