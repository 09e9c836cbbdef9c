"""An OpenTelemetry span for each time that a host drives a run. Needs the extra `otel`."""

from opentelemetry import trace

from runjournal.host.observer import Observer
from runjournal.records import Outcome, RunRecord


class Tracing(Observer):
    def __init__(self) -> None:
        self._tracer = trace.get_tracer("runjournal")
        self._spans: dict[str, trace.Span] = {}

    def claimed(self, record: RunRecord, *, takeover: bool) -> None:
        about: dict[str, str | int] = {
            "run_id": record.id,
            "thread_id": record.thread_id,
            "epoch": record.epoch,
        }
        about |= {"agent": record.spec.agent, "takeover": takeover}
        attributes = {f"runjournal.{name}": value for name, value in about.items()}
        self._spans[record.key] = self._tracer.start_span("runjournal.drive", attributes=attributes)

    def committed(self, record: RunRecord, events: int, seconds: float, outcome: Outcome | None) -> None:
        if outcome and outcome.error and (span := self._spans.get(record.key)):
            # The code alone: the message may quote the agent.
            span.set_status(trace.StatusCode.ERROR, outcome.error.code)

    def released(self, record: RunRecord) -> None:
        if span := self._spans.pop(record.key, None):
            span.set_attributes({"runjournal.status": record.status, "runjournal.events": record.events})
            span.end()
