"""What the figures should reach, by name, in each figure's own unit. A * stands for any text."""

from fnmatch import fnmatchcase

_AT_LEAST = {
    "read_journal, follow, 200,000 lines": 900_000,
    "read_journal, poll, 200,000 lines": 300_000,
    "Python, 200,000 lines": 200_000,
    "Python, 2,000,000 lines": 200_000,
    "SSE, 200,000 lines": 300_000,
    "SSE, 200,000 lines, against the yardstick": 0.75,
    "the translator of *": 300_000,
    "PostgreSQL: Python, 200,000 lines": 150_000,
    "Docker with GNU tools, 200,000 lines": 100_000,
    "SSH on loopback, 200,000 lines": 100_000,
    "*, a quiet run, between calls": 2,
    "*, a backlog of 64 MiB": 1,
}
_AT_MOST = {
    "read_journal, follow, one 32 MiB line": 250,
    "read_journal, poll, one 32 MiB line": 250,
    "Python, 200,000 lines, memory": 100,
    "Python, 2,000,000 lines, memory": 100,
    "SSE, 200,000 lines, memory": 100,
    "takeover after SIGKILL, *": 250,
    "runjournal ls, *": 200,
    "write to client, 50 lines/s, p50": 2,
    "write to client, 50 lines/s, p99": 5,
    "write to client, lone lines, p50": 2,
    "write to client, lone lines, p99": 5,
    "POST to the agent's first event": 15,
    "200 viewers of one run, p99": 8,
    "200 runs at 20 lines/s, p99": 20,
    "500 runs at 20 lines/s, p99": 50,
    "500 runs at 20 lines/s, memory": 150,
    "*an approval to the agent, *, p99": 50,
    "PostgreSQL: write to a client of a second server, p50": 5,
    "PostgreSQL: takeover after SIGKILL, *": 500,
    "PostgreSQL: takeover after SIGSTOP, *": 6000,
    "PgBouncer: takeover after SIGKILL, *": 6000,
    # The same number, give or take a beat at the ends of the count.
    "PostgreSQL: an idle host, queries with 500 runs against 1": 1.1,
    "Docker with GNU tools, write to viewer, p50": 5,
    "SSH on loopback, write to viewer, p50": 5,
    "Docker with BusyBox, write to viewer, p50": 30,
    "Exec, write to viewer, p50": 60,
    "bubblewrap, start to the first event": 50,
    "Docker with *, start to the first event": 500,
    "console, 100,000 events of *: open": 2000,
    "* at 10x the input": 10,
}
TARGETS = {name: {"at least": limit} for name, limit in _AT_LEAST.items()}
TARGETS |= {name: {"at most": limit} for name, limit in _AT_MOST.items()}


def target_of(name: str) -> dict[str, float] | None:
    return next((target for pattern, target in TARGETS.items() if fnmatchcase(name, pattern)), None)


def unmeasured(names: list[str]) -> list[str]:
    return [pattern for pattern in TARGETS if not any(fnmatchcase(name, pattern) for name in names)]
