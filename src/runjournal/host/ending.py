"""Decides a run's one outcome, and makes its last events."""

from typing import Any

from msgspec import Struct

from runjournal import events as ev
from runjournal import limits
from runjournal.formats.translator import Translator, Verdict
from runjournal.host.checkpoint import Stop
from runjournal.records import Failure, Outcome, RunRecord, Spec

_PREVIEW_BYTES = 256 * limits.KIB
# Those with the same number on every system.
_SIGNALS = {1: "SIGHUP", 2: "SIGINT", 6: "SIGABRT", 9: "SIGKILL", 11: "SIGSEGV", 13: "SIGPIPE", 15: "SIGTERM"}


class Evidence(Struct, kw_only=True):
    """What a host has found once the agent is gone. Its texts are already masked."""

    stop: Stop | None = None
    exit_code: int | None = None
    # Trouble that a host saw for itself.
    failure: Failure | None = None
    launched: bool = False
    # The wrapper never got the workspace ready.
    preparing: bool = False
    # The sandbox exists no longer.
    gone: bool = False
    exited_at: int | None = None
    stderr: str = ""
    stderr_cut: bool = False
    patch: bytes | None = None
    diff_error: str | None = None
    # The workspace has commits that are in no patch.
    aside: bool = False


def conclude(
    record: RunRecord, translator: Translator[Any], found: Evidence
) -> tuple[Outcome, list[ev.Event]]:
    verdict: Verdict = translator.state.verdict or Verdict()
    outcome = Outcome(
        status="completed",
        exit_code=found.exit_code,
        usage=translator.state.usage,
        diff_error=found.diff_error,
    )
    outcome.exited_at = found.exited_at
    talk = translator.state.talk
    if found.stop == "timeout" and talk and talk.closed and translator.final_verdict and not verdict.error:
        # It had finished in time, and waited for a host to close its inbox.
        found.stop = "linger"
    setup = translator.state.setup
    if setup and not found.stop and not found.failure:
        if found.preparing:
            found.failure = Failure("start-failed", setup.failure)
        else:
            found.stop = "damaged"
    # A cancel that comes after the agent has ended by itself changes nothing.
    cancelled = found.stop == "cancel" or (record.status == "cancelling" and found.stop == "lost")
    if cancelled and record.unwatched:
        why = f"the run was stopped after {record.spec.unwatched_timeout_s:g} s with no viewer"
        outcome.status, outcome.error = "failed", Failure("timeout", why)
    elif cancelled:
        outcome.status = "cancelled"
    elif error := found.failure or _failure(record, verdict, translator.owes_verdict, found):
        outcome.status, outcome.error = "failed", error
    elif verdict.outcome and verdict.outcome.type == "cancelled":
        outcome.status = "cancelled"
    else:
        outcome.output, outcome.finish_reason = verdict.output, verdict.finish_reason

    outcome.prepared = found.launched and not setup
    _settle_sandbox(record.spec, found, outcome)
    translator.end("The run was cancelled." if outcome.status == "cancelled" else "The run ended first.")
    events = translator.take()
    if found.stderr and record.spec.reports_stderr:
        cut = {"cut": True} if found.stderr_cut else {}
        events.append(ev.Custom("agent.stderr", {"text": found.stderr, **cut}))
    if found.patch and record.spec.format != "text":
        preview = found.patch[:_PREVIEW_BYTES].decode(errors="replace")
        preview += (
            "\n[cut: the run's result has the whole patch]" if len(found.patch) > _PREVIEW_BYTES else ""
        )
        events.append(ev.Custom("file.changed", {"path": ".", "diff": preview}))
    return outcome, [*events, _last_event(record, outcome, verdict)]


def _settle_sandbox(spec: Spec, found: Evidence, outcome: Outcome) -> None:
    """A sandbox is destroyed only on proof that it holds no work, or that all of its work is in patches."""
    idle = found.preparing or not found.launched
    outcome.unsaved = spec.unsaved or (not idle and found.patch is None)
    outcome.sandbox_gone = found.gone
    if not spec.place.ours:
        return
    if (spec.fresh and idle) or (spec.rm and not (spec.diff and spec.place.own)):
        outcome.sandbox_removed = True
    elif spec.rm and not found.gone:
        if found.patch is None:
            why = outcome.diff_error or "no patch was taken"
        elif found.aside:
            why = "commits on another branch or in the stash are not in the patch"
        elif spec.unsaved:
            why = "an earlier run of the thread left no patch"
        else:
            outcome.sandbox_removed = True
            return
        outcome.diff_error = f"{why}, so the workspace is kept"


def _failure(record: RunRecord, verdict: Verdict, owes_verdict: bool, found: Evidence) -> Failure | None:
    spec = record.spec
    stderr = f"\n{found.stderr[-limits.REASON_CHARS :].strip()}".rstrip()
    match found.stop:
        case "timeout":
            return Failure("timeout", f"the run was stopped at its timeout of {spec.timeout_s:g} s{stderr}")
        case "idle":
            return Failure(
                "timeout", f"the agent was stopped after {spec.idle_timeout_s:g} s of silence{stderr}"
            )
        case "limit":
            limit = limits.show_bytes(limits.JOURNAL_BYTES)
            return Failure("limit-exceeded", f"the agent was stopped for writing more than {limit}")
        case "lost":
            return Failure(
                "agent-lost", f"the agent was killed, or its machine went down, before it ended{stderr}"
            )
        case "damaged":
            cause = "the journal was deleted, cut short or overwritten (as by `>/dev/stdout`; use `>&1`)"
            return Failure("journal-damaged", cause)
        case "deadly":
            why = "one host after another died while it drove this run, so the run was stopped"
            return Failure("limit-exceeded", f"{why}; it may have needed more memory than a host has")
        case "untranslatable":
            return Failure(
                "journal-damaged", "a line could not be translated, which is a fault in runjournal"
            )
    if verdict.error is not None:
        return Failure("agent-failed", verdict.error)
    name = "the command" if spec.reports_stderr else spec.agent
    if found.exit_code and found.stop != "linger" and not verdict.finish_reason:
        meaning = _SIGNALS.get(found.exit_code - 128)
        code = f"{found.exit_code} ({meaning})" if meaning else found.exit_code
        return Failure("agent-failed", f"{name} exited with code {code}{stderr}")
    if owes_verdict:
        return Failure("agent-failed", f"{name} exited without reporting a result{stderr}")
    return None


def _last_event(record: RunRecord, outcome: Outcome, verdict: Verdict) -> ev.Event:
    usage = (outcome.usage.models if outcome.usage else None) or None
    extra = {"costUsd": outcome.usage and outcome.usage.cost_usd, "finishReason": outcome.finish_reason}
    metadata = {name: value for name, value in extra.items() if value is not None} or None
    if outcome.error:
        return ev.RunError(outcome.error.message, outcome.error.code, usage, metadata=metadata)
    how = (
        ev.RunOutcome("cancelled")
        if outcome.status == "cancelled"
        else verdict.outcome or ev.RunOutcome("success")
    )
    return ev.RunFinished(record.thread_id, record.id, how, outcome.output, usage, metadata=metadata)
