"""Durable coding-agent runs: the agent outlives its host, and no viewer misses or repeats an event."""

from importlib import import_module

from runjournal.errors import RunJournalError
from runjournal.host import Host, Result, Run, RunInfo
from runjournal.talk import Approval, Caller
from runjournal.tools import Tool, ToolError, idempotent

__all__ = [
    "Approval",
    "Caller",
    "Host",
    "Result",
    "Run",
    "RunInfo",
    "RunJournalError",
    "Tool",
    "ToolError",
    "idempotent",
]


def __getattr__(name: str) -> object:
    """`runjournal.server` works without its own import, and costs nothing until it is used."""
    if name != "server":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(f"{__name__}.{name}")
