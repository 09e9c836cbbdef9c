"""Prometheus metrics of one host, and of its store."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from runjournal.host import Host
from runjournal.host.host import Stats
from runjournal.host.observer import Observer
from runjournal.records import Outcome, RunRecord

MEDIA_TYPE = "text/plain; version=0.0.4"
_COMMIT_BUCKETS_S = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.0)


@dataclass
class _Scrape:
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


class Metrics(Observer):
    """It keeps plain numbers: the library's own, with their locks, add a tenth to the cost of a commit."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._takeovers = self._events = 0
        self._endings: Counter[str] = Counter()
        self._commits, self._commits_s = [0] * (len(_COMMIT_BUCKETS_S) + 1), 0.0

    def claimed(self, record: RunRecord, *, takeover: bool) -> None:
        self._takeovers += takeover

    def committed(self, record: RunRecord, events: int, seconds: float, outcome: Outcome | None) -> None:
        self._events += events
        self._commits[bisect_left(_COMMIT_BUCKETS_S, seconds)] += 1
        self._commits_s += seconds
        if outcome:
            self._endings[outcome.status] += 1

    async def render(self) -> bytes:
        return generate_latest(_Scrape([*_gauges(await self._host.stats()), *self._totals()]))

    def _totals(self) -> Iterator[Metric]:
        yield CounterMetricFamily("runjournal_takeovers", "Runs that this host took over.", self._takeovers)
        yield CounterMetricFamily("runjournal_events", "Events that this host committed.", self._events)
        endings = CounterMetricFamily("runjournal_endings", "Runs that this host ended.", labels=["status"])
        for status, count in self._endings.items():
            endings.add_metric([status], count)
        yield endings
        buckets = list(zip([*map(str, _COMMIT_BUCKETS_S), "+Inf"], accumulate(self._commits), strict=True))
        yield HistogramMetricFamily(
            "runjournal_commit_seconds", "The time of a commit.", buckets, self._commits_s
        )


def _gauges(stats: Stats) -> Iterator[Metric]:
    runs = GaugeMetricFamily("runjournal_runs", "Runs in the store.", labels=["status"])
    for status, count in stats.runs.items():
        runs.add_metric([status], count)
    yield runs
    for name, about, value in (
        ("cleanups_owed", "Ended runs in the store whose clean-up is not confirmed.", stats.cleanups_owed),
        (
            "cleanups_failed",
            "Those whose clean-up has failed, and will be tried again.",
            stats.cleanups_failed,
        ),
        ("driving", "Runs that this host drives.", stats.driving),
        ("viewers", "Viewers on this host.", stats.viewers),
        ("lag_seconds", "How long the run that is furthest behind has had uncommitted output.", stats.lag_s),
    ):
        yield GaugeMetricFamily(f"runjournal_{name}", about, value)
