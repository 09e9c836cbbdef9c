"""What the parts of one host share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from runjournal.host.feed import Feed
from runjournal.host.observer import Observer, logger
from runjournal.host.settings import Settings
from runjournal.host.slots import Slots
from runjournal.records import RunRecord
from runjournal.stores import Store
from runjournal.tools import Rule, Tool, name_of

if TYPE_CHECKING:
    from runjournal.host.mirror.copier import Copier


@dataclass
class Context:
    host_id: str
    store: Store
    settings: Settings
    slots: Slots
    on_trouble: Callable[[Exception], None]
    observers: list[Observer]
    tools: dict[str, Tool]
    rule: Rule | None
    # By run key: since when, on the monotonic clock, a driver has had output that is not yet committed.
    behind_since: dict[str, float] = field(default_factory=dict)
    # By run key, for the runs that have viewers here.
    feeds: dict[str, Feed] = field(default_factory=dict)
    mirror: "Copier | None" = None

    def rule_for(self, record: RunRecord) -> Rule | None:
        return self.rule if record.spec.rule == name_of(self.rule) else None

    def report(self, error: Exception) -> None:
        try:
            self.on_trouble(error)
        except Exception:
            logger.exception("on_trouble raised")
