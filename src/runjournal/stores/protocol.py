"""What a host needs from a store."""

from collections.abc import Collection
from typing import Literal, Protocol

from runjournal.records import Batch, Claimed, Commit, Counts, Entry, Head, Orphan, Owed, RunRecord, Status

Attachment = Literal["patch", "transcript"]
Appended = Literal["stored", "repeated", "closed"]


class Store(Protocol):
    """Every method but `prune` and `delete` is atomic, and each is durable once it returns.

    Failures are StoreError or its subclasses. `str()` of a store names it for people, with no password.
    Safety rests on `commit` alone. Leases only say when another host may try to claim.
    """

    @property
    def durable(self) -> bool:
        """Whether a later process can open what this one stored."""

    @property
    def url(self) -> str:
        """What `store_from_url` takes to open it again, from any folder. It may hold a password."""

    @property
    def poll_s(self) -> float:
        """How often a host is to read the heads of all its runs, in case `changed` has missed one."""

    async def open(self) -> None: ...

    async def aclose(self) -> None: ...

    async def create(
        self, record: RunRecord, prompt: bytes, first: Batch, previous: RunRecord | None = None
    ) -> bool:
        """Store a run, claimed by `record.host`, with its first events and its prompt as inbox entry 0.

        False, with nothing stored, if its owner already has that id, or that turn of that thread, or if
        `previous` has been removed or retired since it was read.
        """

    async def get(self, owner: str, run_id: str) -> RunRecord | None:
        """The owner's run with that id, or else with that alias."""

    async def add_alias(self, key: str, alias: str, note: bytes) -> None:
        """Give a run one more id, with a note. No change if its owner already has that id or alias."""

    async def alias_note(self, key: str, alias: str) -> bytes | None: ...

    async def load(self, key: str) -> RunRecord | None: ...

    async def runs(
        self,
        owner: str | None,
        *,
        thread_id: str | None = None,
        statuses: Collection[Status] | None = None,
        workdir: str | None = None,
        agent: str | None = None,
        before: int | None = None,
        limit: int = 100,
    ) -> list[RunRecord]:
        """Newest first, of every owner if `owner` is None. `before` is the `n` that ended the last page."""

    async def heads(self, keys: Collection[str]) -> list[Head]: ...

    async def counts(self) -> Counts: ...

    async def read(self, key: str, seq: int) -> list[Batch]:
        """A bounded page of batches, from the one that holds `seq`. Empty at the end of the log."""

    async def inbox(self, key: str, number: int) -> Entry | None: ...

    async def append(self, key: str, data: bytes, name: str | None) -> Appended:
        """Add the next entry to an inbox, unless it has one of that name, is closed, or its run has ended."""

    async def attachment(self, key: str, name: Attachment) -> bytes | None: ...

    async def changed(self, eager: Collection[str], timeout_s: float) -> Collection[str]:
        """Wait at most this long, and return keys of runs that another host may have changed. It is a hint.

        A store that cannot tell which has changed wakes at once only for the `eager` ones, and returns those.
        """

    async def renew(self, host: str, lease_s: float) -> None:
        """Start or extend the one lease that covers all of a host's claims, by the store's clock."""

    async def leave(self, host: str) -> None:
        """Give up all of a host's claims, and end its lease."""

    async def orphans(self, key: str | None = None) -> list[Orphan]:
        """The live runs that no live host holds, oldest first.

        With `key` it is that run alone, and also if it is due a clean-up.
        """

    async def held(self, host: str) -> list[tuple[str, int]]:
        """The key and epoch of each run that this host has a claim on."""

    async def cleanups(self, after: int = 0, limit: int = 100, *, due: bool = True) -> list[Owed]:
        """Runs that are owed a clean-up, by `n` from `after`. `due`: not put off, and with no live host."""

    async def claim(self, key: str, host: str) -> RunRecord | None:
        """Take a run and raise its epoch. None, with no change, if it has ended or has another live host.

        To take it from a host that did not give it up raises its `deaths`.
        """

    async def claims(self, key: str, limit: int = 1000) -> list[Claimed]:
        """The latest claims that `create` and `claim` have made on a run, oldest first."""

    async def vouch(self, key: str, epoch: int) -> None:
        """Set `deaths` back to 0, if the claim is current."""

    async def release(self, key: str, epoch: int) -> None:
        """Give up a claim, if it is still current."""

    async def commit(self, commit: Commit) -> Status:
        """Store a step and raise the version, or raise StaleCommit. An outcome makes clean-up owed.

        Returns the status, which stays `cancelling` from a cancel request until the outcome.
        """

    async def request_cancel(self, key: str) -> None:
        """Mark a run `cancelling`, unless it has ended."""

    async def watch(self, keys: Collection[str]) -> None:
        """Record that these runs have a viewer now. So does `append`."""

    async def unwatched(self) -> dict[str, float]:
        """When each run was last watched that is past its `unwatched_timeout_s`, and is not `waiting`."""

    async def cancel_unwatched(self, key: str, watched_at: float) -> None:
        """Mark such a run `cancelling` and `unwatched`, unless it has been watched since."""

    async def cleaned(self, key: str) -> None: ...

    async def defer_cleanup(self, key: str, reason: str, delay_s: float) -> None: ...

    async def retire(self, key: str) -> bool:
        """Mark an ended run retired. False, with no change, unless it is the latest of its thread."""

    async def prunable(self, age_s: float, after: int = 0, limit: int = 100) -> list[RunRecord]:
        """Runs that ended at least `age_s` ago and still have their events, by `n` from `after`."""

    async def prune(self, key: str, transcript: bytes) -> None:
        """Put the transcript of an ended run in place of its events, a bounded step at a time. Repeatable."""

    async def delete(self, key: str) -> None:
        """Remove all of an ended run."""
