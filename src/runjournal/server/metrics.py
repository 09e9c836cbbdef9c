"""Prometheus metrics of one host, and of its store."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from runjournal.host import Host
from runjournal.host.observer import Observer
from runjournal.records import Outcome, RunRecord

MEDIA_TYPE = "text/plain; version=0.0.4"
_COMMIT_BUCKETS_S = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2)


class Metrics(Observer):
    def __init__(self, host: Host) -> None:
        self._host = host
        # Its own, so that two apps in a process do not collide.
        self._registry = registry = CollectorRegistry()

        def gauge(name: str, about: str, *labels: str) -> Gauge:
            return Gauge(f"runjournal_{name}", about, labels, registry=registry)

        def counter(name: str, about: str, *labels: str) -> Counter:
            return Counter(f"runjournal_{name}", about, labels, registry=registry)

        self._runs = gauge("runs", "Runs in the store.", "status")
        self._owed = gauge("cleanups_owed", "Ended runs in the store whose clean-up is not confirmed.")
        self._failed = gauge(
            "cleanups_failed", "Those of them whose clean-up has failed, and will be tried again."
        )
        self._driving = gauge("driving", "Runs that this host drives.")
        self._viewers = gauge("viewers", "Viewers on this host.")
        self._lag = gauge(
            "lag_seconds", "How long the run that is furthest behind has had uncommitted output."
        )
        self._takeovers = counter("takeovers", "Runs that this host took over.")
        self._events = counter("events", "Events that this host committed.")
        self._endings = counter("endings", "Runs that this host ended.", "status")
        self._commits = Histogram(
            "runjournal_commit_seconds", "The time of a commit.", buckets=_COMMIT_BUCKETS_S, registry=registry
        )

    def claimed(self, record: RunRecord, *, takeover: bool) -> None:
        self._takeovers.inc(takeover)

    def committed(self, record: RunRecord, events: int, seconds: float, outcome: Outcome | None) -> None:
        self._events.inc(events)
        self._commits.observe(seconds)
        if outcome:
            self._endings.labels(outcome.status).inc()

    async def render(self) -> bytes:
        stats = await self._host.stats()
        for status, count in stats.runs.items():
            self._runs.labels(status).set(count)
        self._owed.set(stats.cleanups_owed)
        self._failed.set(stats.cleanups_failed)
        self._driving.set(stats.driving)
        self._viewers.set(stats.viewers)
        self._lag.set(stats.lag_s)
        return generate_latest(self._registry)
