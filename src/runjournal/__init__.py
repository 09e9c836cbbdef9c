"""Durable coding-agent runs: the agent outlives its host, and no viewer misses or repeats an event."""

from runjournal.errors import RunJournalError
from runjournal.host import Host, Result, Run, RunInfo

__all__ = ["Host", "Result", "Run", "RunInfo", "RunJournalError"]
