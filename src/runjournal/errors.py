"""Every error that runjournal raises on purpose."""

from typing import Literal


class RunJournalError(Exception):
    """The root. Its message is fit to show to a person."""


class RequestError(RunJournalError):
    """The caller asked for something that cannot be done. Nothing has changed."""


class InvalidRequest(RequestError, ValueError):
    """An id, option or prompt is malformed or past its limit."""


class InvalidSetting(InvalidRequest):
    """A setting cannot be used. On a server that is the operator's mistake, and not the caller's."""


class TooLarge(InvalidRequest):
    """A prompt or a request's body is past its limit."""


class InvalidEventId(InvalidRequest):
    """The id names no event of this run."""


class UnknownRun(RequestError, LookupError):
    def __init__(self, run_id: str) -> None:
        super().__init__(f"there is no run {run_id!r}")
        self.run_id = run_id


class RunConflict(RequestError):
    def __init__(self, run_id: str) -> None:
        super().__init__(
            f"run {run_id!r} already exists with another thread, command, agent setting, format or prompt;"
            " choose a new id"
        )
        self.run_id = run_id


class ThreadBusy(RequestError):
    def __init__(self, thread_id: str, run_id: str) -> None:
        super().__init__(f"thread {thread_id!r} is busy with run {run_id!r}; wait for it or cancel it")
        self.thread_id = thread_id
        self.run_id = run_id


class RunActive(RequestError):
    def __init__(self, run_id: str) -> None:
        super().__init__(f"run {run_id!r} has not ended; wait for it or cancel it")
        self.run_id = run_id


class NotListening(RequestError):
    def __init__(self, run_id: str, why: str) -> None:
        super().__init__(f"the message was not sent: run {run_id!r} {why}")
        self.run_id = run_id


class UnknownApproval(RequestError, LookupError):
    def __init__(self, run_id: str, approval_id: str | None) -> None:
        what = (
            "is not waiting for an approval"
            if approval_id is None
            else f"has no approval {approval_id!r:.80}"
        )
        super().__init__(f"run {run_id!r} {what}")
        self.run_id = run_id
        self.approval_id = approval_id


class ApprovalSettled(RequestError):
    def __init__(self, run_id: str, approval_id: str) -> None:
        super().__init__(
            f"approval {approval_id} of run {run_id!r} has been answered, or the agent no longer waits"
        )
        self.run_id = run_id
        self.approval_id = approval_id


class EventsPruned(RequestError):
    def __init__(self, run_id: str) -> None:
        super().__init__(f"the events of run {run_id!r} were pruned; its result and transcript remain")
        self.run_id = run_id


class HostClosed(RunJournalError):
    def __init__(self) -> None:
        super().__init__(
            "the host is not open; use it inside `async with host`, which in an app is its lifespan"
        )


class StaleCommit(RunJournalError):
    """The run has moved past this epoch or version. Nothing was written."""


class StoreError(RunJournalError):
    """The store is damaged, unwritable or too new. Trying again will not help."""


class StoreUnavailable(StoreError):
    """The store may work again later. A write that raised this may or may not have happened."""


class StoreUnreachable(StoreUnavailable):
    """An outage that needs nothing of this host but patience."""


class StoreLocked(StoreUnreachable):
    """Another process has held the write lock for too long."""


class SandboxError(RunJournalError):
    pass


class SandboxUnreachable(SandboxError):
    """No answer, or a garbled one. It says nothing about the agent."""


class NoHost(SandboxUnreachable):
    """A run has no host, and this one cannot drive it."""


class SandboxGone(SandboxError):
    """The sandbox is known to exist no longer."""


class StartFailed(RunJournalError):
    """The agent has not started and will not."""

    def __init__(self, message: str, exit_code: int | None = None) -> None:
        super().__init__(message)
        self.exit_code = exit_code


class JournalDamaged(RunJournalError):
    """The journal is missing, or shorter than what was read from it."""


AttachReason = Literal["journal-stalled", "unknown-run", "terminal-run"]


class JournalAttachUnavailableError(RunJournalError):
    def __init__(self, run_id: str, reason: AttachReason, detail: str) -> None:
        super().__init__(f"cannot attach to run {run_id!r}: {detail}")
        self.run_id = run_id
        self.reason = reason


class JournalReplayDivergedError(RunJournalError):
    """`replayed` is None where the replay ended before the stored log did."""

    def __init__(self, index: int, stored: object, replayed: object) -> None:
        super().__init__(
            f"the replay differs from the stored log at event {index}:"
            f" stored {stored!r:.300}, replayed {replayed!r:.300}"
        )
        self.index = index
        self.stored = stored
        self.replayed = replayed
