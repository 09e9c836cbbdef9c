"""The host: it launches runs, drives them to their end, and serves their events."""

from runjournal.host.host import Host
from runjournal.host.info import Result, RunInfo
from runjournal.host.run import Run

__all__ = ["Host", "Result", "Run", "RunInfo"]
