"""What the parts of one host share."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field

from runjournal.host.feed import Feed
from runjournal.host.request import Settings
from runjournal.host.slots import Slots
from runjournal.stores import Store


@dataclass
class Context:
    host_id: str
    store: Store
    settings: Settings
    slots: Slots
    on_trouble: Callable[[Exception], None]
    # By run key, for the runs that have viewers here.
    feeds: dict[str, Feed] = field(default_factory=dict)

    def report(self, error: Exception) -> None:
        try:
            self.on_trouble(error)
        except Exception:
            logging.getLogger("runjournal").exception("on_trouble raised")
