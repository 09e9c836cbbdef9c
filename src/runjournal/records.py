"""What the store keeps about a run."""

from typing import Any, Literal

from msgspec import Struct

from runjournal.errors import InvalidEventId
from runjournal.events import TokenUsage
from runjournal.talk import Brief

Status = Literal["queued", "starting", "running", "waiting", "cancelling", "completed", "failed", "cancelled"]
ENDED: frozenset[Status] = frozenset({"completed", "failed", "cancelled"})

ErrorCode = Literal[
    "agent-failed",
    "agent-lost",
    "start-failed",
    "sandbox-lost",
    "journal-damaged",
    "timeout",
    "limit-exceeded",
]

# Where a secret came from. Another host launches the run only with secrets from the same source.
SecretSource = Literal["environment", "host", "run"]


class Place(Struct, frozen=True):
    """Where a run works. It is stored before anything is created there, and holds no credential."""

    kind: str
    workdir: str
    journal_dir: str
    address: dict[str, str] = {}
    # The workspace was made for the thread, and goes when the thread does.
    own: bool = False
    env: dict[str, str] = {}
    # Every process and file there is the thread's, as in a container.
    contained: bool = False

    @property
    def ours(self) -> bool:
        """Whether there is anything to destroy: a workspace, a container or a HOME."""
        return self.own or self.contained or "HOME" in self.env


class Source(Struct, omit_defaults=True):
    """What a new workspace is filled from: a folder of its host's, or a repository."""

    path: str = ""
    url: str = ""
    ref: str | None = None
    depth: int = 1
    # It was given a credential, which is not stored.
    private: bool = False


class Spec(Struct, frozen=True, kw_only=True):
    """All that a host needs to launch and read a run, but for its prompt and its secrets."""

    agent: str
    title: str
    argv: list[str]
    format: str
    place: Place
    nonce: str
    fingerprint: str
    env: dict[str, str] = {}
    # Variables that the launching host takes from its own environment.
    env_names: list[str] = []
    secrets: dict[str, SecretSource] = {}
    # The agent's credentials that had no value. They would not be masked, so no host may supply its own.
    withheld: list[str] = []
    # A secret was masked in the stored stdin or command, so they cannot be launched.
    masked: bool = False
    reports_stderr: bool = False
    install_hint: str = ""
    timeout_s: float | None = None
    idle_timeout_s: float | None = None
    unwatched_timeout_s: float | None = None
    keep_journal: bool = False
    diff: bool = True
    # The id of the state folder of the host that created it, and the folder there that the work is about.
    home: str = ""
    origin: str = ""
    # Its place is new, and is to be filled from `source`.
    fresh: bool = False
    source: Source | None = None
    # The folder or repository that its place was filled from, whichever run did that.
    made_from: str = ""
    # Sealed. They are run unless the thread's last run has run the same in this place.
    setup: list[str] = []
    sets_up: bool = False
    # The bubblewrap command that the agent, its setup and git run under.
    jail: list[str] = []
    rm: bool = False
    # An earlier run in its place may have left work that is in no patch.
    unsaved: bool = False
    # Only a two-way agent has one.
    brief: Brief | None = None
    # One for each secret. See `sealing.trace`.
    traces: list[int | None] = []
    # The name of the rule that sees its approvals before a person does.
    rule: str | None = None
    # The URL of the stream that its events are owed to.
    mirror: str | None = None


class Usage(Struct):
    """What this run used, without the earlier runs of its thread."""

    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = None
    models: list[TokenUsage] = []


class Failure(Struct, frozen=True):
    code: ErrorCode
    message: str


class Outcome(Struct, kw_only=True):
    status: Status
    exit_code: int | None = None
    error: Failure | None = None
    usage: Usage | None = None
    output: Any = None
    finish_reason: str | None = None
    diff_error: str | None = None
    # To the second, by the sandbox's clock. A host may record the end much later.
    exited_at: int | None = None
    # Its workspace was filled, and its setup commands have run.
    prepared: bool = False
    # Its clean-up destroys its place.
    sandbox_removed: bool = False
    # Its place was not found. What may be left of it stays until the run is removed.
    sandbox_gone: bool = False
    # It, or an earlier run in its place, may have left work that is in no patch.
    unsaved: bool = False


class RunRecord(Struct, kw_only=True):
    # Random and never reused, unlike an id, which is the user's and is unique only for its owner.
    key: str
    owner: str
    id: str
    thread_id: str
    turn: int
    spec: Spec
    status: Status
    # The store numbers runs in the order of their creation.
    n: int = 0
    created_at: float = 0.0
    ended_at: float | None = None
    # Empty for none.
    host: str = ""
    epoch: int = 1
    # How many of its hosts have died since one last vouched for it.
    deaths: int = 0
    version: int = 0
    events: int = 0
    # How many entries its inbox has.
    inbox: int = 1
    checkpoint: bytes = b""
    session: str | None = None
    outcome: Outcome | None = None
    cleanup_owed: bool = False
    cleanup_error: str | None = None
    pruned: bool = False
    # Its thread's workspace is being destroyed, or has been, so the next turn must not use it.
    retired: bool = False
    # It was cancelled for its `unwatched_timeout`.
    unwatched: bool = False

    @property
    def ended(self) -> bool:
        return self.status in ENDED

    @property
    def removes_its_place(self) -> bool:
        return bool(self.outcome and self.outcome.sandbox_removed)

    @property
    def destroyed_its_place(self) -> bool:
        return self.retired or self.removes_its_place

    @property
    def gave_up_its_place(self) -> bool:
        return self.destroyed_its_place or bool(self.outcome and self.outcome.sandbox_gone)

    @property
    def event_id_prefix(self) -> str:
        """An event's id is this and its seq. The key in it tells one run's ids from another's."""
        return f"{self.key[:8]}-"

    def seq_after(self, event_id: str | None) -> int:
        if event_id is None:
            return 0
        if not isinstance(event_id, str):
            raise InvalidEventId(f"an event id is a string, such as event.id, not {type(event_id).__name__}")
        seq = event_id.removeprefix(self.event_id_prefix)
        if seq == event_id or not (seq.isascii() and seq.isdigit() and len(seq) < 19):
            raise InvalidEventId(f"{event_id!r:.80} is not the id of an event of run {self.id!r}")
        if int(seq) >= self.events:
            raise InvalidEventId(f"event id {event_id!r} is past the end of run {self.id!r}")
        return int(seq) + 1


class Head(Struct, frozen=True):
    """The part of a record that other hosts watch."""

    key: str
    status: Status
    epoch: int
    events: int
    inbox: int


class Orphan(Struct, frozen=True):
    key: str
    status: Status
    deaths: int


class Claimed(Struct, frozen=True):
    """When a host took a run, by the store's clock, and how many events the run had by then."""

    epoch: int
    host: str
    at: float
    seq: int


class Owed(Struct, frozen=True):
    """A clean-up, and why it last failed."""

    n: int
    key: str
    id: str
    error: str | None


class Entry(Struct, frozen=True):
    """An entry of an inbox. `offset` is how much of the journal was read when a driver took it."""

    data: bytes
    offset: int | None


class Counts(Struct, frozen=True):
    """Over all owners."""

    by_status: dict[Status, int]
    cleanups_owed: int
    # Those of them that have been tried.
    cleanups_failed: int


class Batch(Struct, frozen=True):
    """Consecutive events from seq `first`, encoded one JSON object to a line."""

    first: int
    count: int
    data: bytes
    # Made by a host, so that a replay of the journal does not give them.
    by_host: bool = False

    @property
    def end(self) -> int:
        return self.first + self.count

    def lines(self) -> list[bytes]:
        return self.data.split(b"\n")[:-1]

    def framed(self, template: bytes) -> bytes:
        """Each event put into a template that takes its seq and then its JSON."""
        return b"".join([template % event for event in enumerate(self.lines(), self.first)])

    def since(self, seq: int) -> "Batch":
        if seq <= self.first:
            return self
        return Batch(seq, self.end - seq, self.data.split(b"\n", seq - self.first)[-1], self.by_host)


class Commit(Struct, frozen=True, kw_only=True):
    """One step of a run. It is stored whole, or refused unless `epoch` and `version` are current."""

    key: str
    epoch: int
    version: int
    status: Status
    checkpoint: bytes
    batch: Batch | None = None
    session: str | None = None
    outcome: Outcome | None = None
    patch: bytes | None = None
    # The inbox entry that this step takes, and the journal's offset.
    takes: tuple[int, int] | None = None
    # Closes the inbox. The commit is refused unless it has just so many entries, so that none is lost.
    closes_inbox_at: int | None = None
