"""Lets logs, metrics and traces see what a host does."""

import logging
import time
from contextvars import ContextVar

from runjournal.errors import RunJournalError, StoreUnreachable
from runjournal.records import Outcome, RunRecord

logger = logging.getLogger("runjournal")

# The run that the current task drives.
driven_run: ContextVar[RunRecord | None] = ContextVar("driven_run", default=None)


class Observer:
    """Its methods are called on the event loop, so they must be quick, and must not raise."""

    def claimed(self, record: RunRecord, *, takeover: bool) -> None:
        """This host has begun to drive a run: its own new one, or one that had no host."""

    def committed(self, record: RunRecord, events: int, seconds: float, outcome: Outcome | None) -> None:
        """A step is stored. The last has the outcome."""

    def released(self, record: RunRecord) -> None:
        """This host no longer drives a run that it had claimed."""


def _fields(record: RunRecord | None) -> dict[str, object]:
    return {"run_id": record.id, "thread_id": record.thread_id, "owner": record.owner} if record else {}


class LogObserver(Observer):
    """Logs ids and codes, and never what an agent was asked or has said."""

    def claimed(self, record: RunRecord, *, takeover: bool) -> None:
        logger.info(
            "run taken over" if takeover else "run created", extra={**_fields(record), "epoch": record.epoch}
        )

    def committed(self, record: RunRecord, events: int, seconds: float, outcome: Outcome | None) -> None:
        if outcome:
            result = {"status": outcome.status, "exit_code": outcome.exit_code, "events": record.events}
            logger.info(
                "run ended", extra={**_fields(record), **result, "code": outcome.error and outcome.error.code}
            )


_REPEAT_S = 10
_logged_at: dict[str, float] = {}


def log_trouble(error: Exception) -> None:
    """An outage of the store hits every run at once and again and again, and is logged now and then."""
    if isinstance(error, StoreUnreachable):
        if time.monotonic() - _logged_at.get(type(error).__name__, -_REPEAT_S) < _REPEAT_S:
            return
        _logged_at[type(error).__name__] = time.monotonic()
    unexpected = None if isinstance(error, RunJournalError) else error
    logger.warning("%s", error, exc_info=unexpected, extra=_fields(driven_run.get()))
