"""All that the next driver of a run needs, stored with every commit."""

from typing import Literal

import msgspec
from msgspec import Raw, Struct

from runjournal.formats import FORMATS, PROTOCOLS, translator_for
from runjournal.journal.paths import JournalPaths, journal_paths
from runjournal.journal.wrapper import setup_of
from runjournal.records import RunRecord, Spec
from runjournal.talk import Approval, Talk

VERSION = 1

# Why a host stops an agent.
Stop = Literal["cancel", "timeout", "idle", "linger", "limit", "lost", "damaged", "untranslatable", "deadly"]


class Checkpoint(Struct, omit_defaults=True):
    version: int
    format_version: int
    # The name of the one ticket that may be launched.
    ticket: int | None = None
    launched_at: float | None = None
    offset: int = 0
    # A checksum of the journal's first bytes and how many they are, to notice that it was overwritten.
    opening: tuple[int, int] = (0, 0)
    translator: Raw = Raw(b"{}")
    # How long hosts have watched the journal stay quiet.
    quiet_s: float = 0.0
    # Committed before the agent is signalled, so that any later host knows why it died.
    stop: Stop | None = None
    exit_code: int | None = None
    # How many inbox entries the conversation has taken, and how many of its lines the agent has been given.
    taken: int = 0
    sent: int = 0
    unsent: list[str] = []
    # The approvals that the run's rule has left to a person.
    referred: list[str] = []
    # The epoch in which each open call of a host tool was begun.
    begun: dict[str, int] = {}
    # Since when a call has waited for a host that has its tool.
    unserved_since: float | None = None
    # An offset near the end of the run's mirror, so that the next host need not read all of that.
    mirror_offset: str | None = None

    def waiting_for(self, spec: Spec, talk: Talk) -> list[Approval]:
        """The open approvals that are a person's to answer."""
        return [asked.approval for key, asked in talk.asked.items() if not spec.rule or key in self.referred]

    @staticmethod
    def of(record: RunRecord) -> "Checkpoint":
        if not record.checkpoint:
            return Checkpoint(
                VERSION, translator_for(record.spec.format).version, translator=Raw(first_state(record.spec))
            )
        return msgspec.json.decode(record.checkpoint, type=Checkpoint)


def first_state(spec: Spec) -> bytes:
    return msgspec.json.encode({"setup": setup} if (setup := setup_of(spec)) else {})


class _Talking(Struct):
    talk: Talk = msgspec.field(default_factory=Talk)


def talk_of(checkpoint: Checkpoint) -> Talk:
    return msgspec.json.decode(checkpoint.translator, type=_Talking).talk


class _Versions(Struct):
    version: int
    format_version: int


def can_drive(record: RunRecord) -> bool:
    """False for a run that a newer runjournal started."""
    if record.spec.format not in FORMATS | PROTOCOLS:
        return False
    if not record.checkpoint:
        return True
    try:
        saved = msgspec.json.decode(record.checkpoint, type=_Versions)
    except ValueError:
        return False
    return saved.version <= VERSION and saved.format_version <= translator_for(record.spec.format).version


def paths_of(record: RunRecord) -> JournalPaths:
    """A folder for each run keeps apart the ids of two owners, and ids that differ only in case."""
    return journal_paths(record.id, f"{record.spec.place.journal_dir}/{record.key}", nonce=record.spec.nonce)
