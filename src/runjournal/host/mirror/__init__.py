"""Copies each run's log to a Durable Streams server. This module is all that a host without one loads."""

from runjournal.errors import RequestError, RunJournalError
from runjournal.records import RunRecord

# A clean-up is put off with a reason that begins so only once the run's files are gone.
_OWED = "not yet mirrored to "


class MirrorError(RunJournalError):
    """The server cannot be reached, or will not take a run's events. They stay owed."""


class MirrorOwed(RequestError):
    def __init__(self, record: RunRecord) -> None:
        super().__init__(
            f"run {record.id!r} is {_OWED}{record.spec.mirror}, so its events are kept;"
            " sweep with that mirror, or remove the run by force"
        )
        self.run_id = record.id


def owed_reason(record: RunRecord, why: object) -> str:
    return f"{_OWED}{record.spec.mirror}: {why}"


def only_mirror_left(cleanup_error: str | None) -> bool:
    return cleanup_error is not None and cleanup_error.startswith(_OWED)
