"""The parts that a `Host` is built from, usable alone. The files are those of TanStack AI."""

from runjournal.errors import JournalAttachUnavailableError, JournalReplayDivergedError
from runjournal.journal.align import align_to_stored_log
from runjournal.journal.files import journal_read_strategy
from runjournal.journal.paths import JournalPaths, journal_paths
from runjournal.journal.probe import ExitProbe, probe_run_exit
from runjournal.journal.prune import PruneReport, prune_journals
from runjournal.journal.reader import JournalLine, await_attachable_journal, read_journal
from runjournal.journal.sentinel import exit_sentinel_line, parse_journal_exit
from runjournal.journal.wrapper import journaled_command

__all__ = [
    "ExitProbe",
    "JournalAttachUnavailableError",
    "JournalLine",
    "JournalPaths",
    "JournalReplayDivergedError",
    "PruneReport",
    "align_to_stored_log",
    "await_attachable_journal",
    "exit_sentinel_line",
    "journal_paths",
    "journal_read_strategy",
    "journaled_command",
    "parse_journal_exit",
    "probe_run_exit",
    "prune_journals",
    "read_journal",
]
