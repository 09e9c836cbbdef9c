"""Finds the sandbox, with its credentials, through which this host reaches a run."""

from collections import deque
from collections.abc import Callable, Iterator

from runjournal.errors import InvalidSetting, SandboxUnreachable
from runjournal.host.placing import this_home
from runjournal.records import RunRecord
from runjournal.sandboxes import Local, Sandbox, sandbox_at

SandboxOf = Callable[[str], Sandbox | None]


class Reach:
    def __init__(self, own: Sandbox, sandbox_of: SandboxOf | None) -> None:
        self._own = [own, Local()]
        self._sandbox_of = sandbox_of
        # Those that were given for one run, so that it can be reached again after its driver has gone.
        self._lent: deque[Sandbox] = deque(maxlen=256)

    def lend(self, sandbox: Sandbox) -> None:
        if sandbox not in self._own and sandbox not in self._lent:
            self._lent.appendleft(sandbox)

    def find(self, record: RunRecord) -> Sandbox | None:
        found = self._search(record)
        return None if isinstance(found, str) else found

    def need(self, record: RunRecord) -> Sandbox:
        if isinstance(found := self._search(record), str):
            raise SandboxUnreachable(f"run {record.id!r}: {found}")
        return found

    def why_not(self, record: RunRecord) -> str:
        return found if isinstance(found := self._search(record), str) else "its sandbox was out of reach"

    def _search(self, record: RunRecord) -> Sandbox | str:
        place, why = record.spec.place, ""
        try:
            if found := next((each for each in self._known(record) if each and each.reaches(place)), None):
                return found
        except InvalidSetting as error:
            why = f": {error}"
        if account := place.address.get("account"):
            why = f" in the account {account}{why or ', for which it has no key'}"
        return f"this host cannot reach its {place.kind} sandbox{why}"

    def _known(self, record: RunRecord) -> Iterator[Sandbox | None]:
        if self._sandbox_of:
            try:
                theirs = self._sandbox_of(record.owner)
            except Exception as error:
                # One owner's trouble must not stop the host's work for the others.
                raise InvalidSetting(f"sandbox_of raised {type(error).__name__}") from error
            yield theirs
        yield from (*self._own, *self._lent)
        # A daemon's socket, a host's name or a prefix means the same only on the same machine.
        if record.spec.home and record.spec.home == this_home():
            yield sandbox_at(record.spec.place)
