"""When to look at a wrapper, and when an agent has run out of time."""

import time
from typing import Any

from runjournal.formats.translator import Translator, Verdict
from runjournal.host.checkpoint import Checkpoint, Stop
from runjournal.limits import KIB
from runjournal.records import Spec

LINGER_S = 30.0
PATCH_S = 20.0

# A look costs a process, so looks thin out as a run goes on, and are rare while its journal flows.
_FIRST_LOOK_S = 0.5
_QUIET_LOOK_S = 5.0
_BUSY_LOOK_S = 60.0
_BACKLOG_BYTES = 256 * KIB

# The wrapper keeps the timeout. A host steps in only if it has not.
_TIMEOUT_SLACK_S = 2.0


class Timers:
    """Silence is counted on the monotonic clock, which stands still while the machine sleeps."""

    def __init__(self, spec: Spec, checkpoint: Checkpoint, *, metered: bool = False) -> None:
        self._linger_s = LINGER_S
        self._spec = spec
        self._checkpoint = checkpoint
        self._looked_at = time.monotonic()
        self._heard_at = self._looked_at - checkpoint.quiet_s
        self._verdict: Verdict | None = None
        self._done_at: float | None = None
        self._look_every_s = _QUIET_LOOK_S if metered else _FIRST_LOOK_S
        self.behind = False
        self._exit_seen_at: float | None = None

    def read(self, size: int, translator: Translator[Any], *, excused: bool) -> None:
        """Silence is `excused` while the agent waits for an answer."""
        final_verdict, self._linger_s = translator.final_verdict, translator.linger_s or LINGER_S
        if size or excused:
            self._heard_at = time.monotonic()
        self.behind = size >= _BACKLOG_BYTES
        # One read may hold a whole new turn, so it is a new verdict that restarts this clock.
        if final_verdict is not self._verdict:
            self._verdict, self._done_at = final_verdict, self._heard_at if final_verdict else None

    def looked(self) -> None:
        self._looked_at = time.monotonic()
        self._look_every_s = min(self._look_every_s * 1.5, _QUIET_LOOK_S)

    @property
    def quiet_s(self) -> float:
        return time.monotonic() - self._heard_at

    @property
    def unsaved(self) -> bool:
        """Whether enough silence has passed that the next host should know of it."""
        limit_s = self._linger_s if self._done_at else self._spec.idle_timeout_s
        return limit_s is not None and self.quiet_s - self._checkpoint.quiet_s >= max(limit_s / 10, 0.25)

    def patch_is_overdue(self) -> bool:
        """Call when the agent has exited and its wrapper has not."""
        self._exit_seen_at = self._exit_seen_at or time.monotonic()
        return time.monotonic() - self._exit_seen_at >= PATCH_S

    def should_look(self) -> bool:
        since_s = time.monotonic() - self._looked_at
        if since_s < _FIRST_LOOK_S / 2:
            return False
        if self._checkpoint.stop or self.expired(caught_up=True):
            return True
        watchful = self.behind or self.quiet_s >= _FIRST_LOOK_S
        return since_s >= (self._look_every_s if watchful else _BUSY_LOOK_S)

    def expired(self, *, caught_up: bool) -> Stop | None:
        """Until it has caught up, a host cannot tell whether the agent is silent."""
        timeout_s, idle_s = self._spec.timeout_s, self._spec.idle_timeout_s
        if timeout_s and time.time() - (self._checkpoint.launched_at or 0) >= timeout_s + _TIMEOUT_SLACK_S:
            return "timeout"
        if not caught_up:
            return None
        if self._done_at and time.monotonic() - self._done_at >= self._linger_s:
            return "linger"
        if idle_s and self.quiet_s >= idle_s:
            return "linger" if self._done_at else "idle"
        return None
