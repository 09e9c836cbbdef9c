"""Follows a live run, and looks at what it leaves on the machine."""

from tests.support.cli import chunks, parse_lines
from tests.support.processes import journal_files, until
from tests.support.shells import commands_of
from tests.support.stored import places_with


def finish(host, seen=(), status=0):
    """All the events of a host's process, of which `seen` are the lines already read."""
    lines = [*seen, *parse_lines(host.stdout.read())]
    assert (host.wait(), host.stderr.read()) == (status, b""), lines[-1:]
    return chunks(lines)


def assert_nothing_left(home):
    # The shell that stands by for a command ends a moment after it.
    until(lambda: not [argv for argv in commands_of(home) if "runjournal.cli.standby" in argv])
    assert (commands_of(home), journal_files(home)) == ([], [])


def assert_not_stored(home, secret):
    assert (home / "runs.db").exists()
    assert places_with(home, secret) == []
