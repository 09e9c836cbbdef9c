"""The host: it launches runs, drives them to their end, and serves their events."""

from runjournal.host.host import Host
from runjournal.host.run import Result, Run, RunInfo

__all__ = ["Host", "Result", "Run", "RunInfo"]
