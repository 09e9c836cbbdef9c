"""What the commands share: options, the host, and how a run is summed up."""

import re
import shlex
import sys
from collections.abc import Sequence
from typing import Annotated

import msgspec
from cyclopts import Parameter

from runjournal.cli.terminal import complain
from runjournal.errors import InvalidRequest, RunJournalError
from runjournal.host import Host, Run, RunInfo
from runjournal.limits import PROMPT_BYTES

RunId = Annotated[str, Parameter(name="RUN", help="The run's id.")]
RunIds = Annotated[list[str], Parameter(name="RUN", help="The runs' ids.")]
StoreUrl = Annotated[
    str | None,
    Parameter(help="postgresql://… or a path. Default: $RUNJOURNAL_STORE, or runs.db in the state folder."),
]
MirrorUrl = Annotated[
    str | None, Parameter(help="A Durable Streams server to copy events to. Default: $RUNJOURNAL_MIRROR.")
]
Owner = Annotated[str, Parameter(help="Whose runs, where an app has given them owners.", show_default=False)]
Json = Annotated[bool, Parameter(help="Print JSON, one object to a line.")]

_TELLING_ARGS = ("command", "file_path", "filePath", "path", "pattern", "url", "query", "description")
_UNITS_S = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_DURATION = re.compile(r"(\d+(?:\.\d+)?|\.\d+) ?(ms|[smhdw]) ?")


class Troubles:
    """Says each thing that goes wrong in the background once."""

    def __init__(self) -> None:
        self._said: set[str] = set()

    def __call__(self, error: Exception) -> None:
        text = str(error) if isinstance(error, RunJournalError) else f"unexpected error: {error!r}"
        if text not in self._said:
            self._said.add(text)
            complain(text)


def brief_host(store: str | None, mirror: str | None = None) -> Host:
    """A host that drives only the runs that it is asked about."""
    return Host(store=store, mirror=mirror, adopt=False, on_trouble=Troubles())


def parse_duration(option: str, text: str | None, *, bare_seconds: bool = True) -> float | None:
    if text is None:
        return None
    with_unit = f"{text}s" if text == "0" or (bare_seconds and re.fullmatch(r"[\d.]+", text)) else text
    if not with_unit or _DURATION.sub("", with_unit):
        raise InvalidRequest(f"{option} takes a time such as 90s, 30m, 1h30m or 7d, not {text!r}")
    return sum(float(number) * _UNITS_S[unit] for number, unit in _DURATION.findall(with_unit))


def show_duration(seconds: float) -> str:
    for unit in "dhm":
        if seconds >= 2 * _UNITS_S[unit]:
            return f"{seconds // _UNITS_S[unit]:.0f}{unit}"
    return f"{max(seconds, 0):.1f}s" if seconds < 10 else f"{seconds:.0f}s"


def command_line(verb: str, run: Run, store: str | None, *options: str, then: Sequence[str] = ()) -> str:
    """A command that the user can paste."""
    # A URL may hold a password.
    options += ("--store", "URL" if store.startswith("postgres") else store) if store else ()
    options += (f"--owner={run.owner}",) if run.owner else ()
    words = [*options, "--", run.id, *then] if run.id.startswith("-") else [run.id, *then, *options]
    return shlex.join(["runjournal", verb, *words])


def exit_status(info: RunInfo) -> int:
    if info.error:
        # The code of a command that we stopped is not its own.
        own = info.error.code in ("agent-failed", "start-failed")
        return (info.exit_code if own else None) or 1
    return 130 if info.status == "cancelled" else 0


def summary(info: RunInfo) -> str:
    parts = [f"{info.status} ({info.error.code})" if info.error else info.status]
    if info.finish_reason:
        parts.append(f"stopped at {info.finish_reason}")
    if info.ended_at:
        parts.append(show_duration((info.ended_at - info.created_at).total_seconds()))
    if usage := info.usage:
        parts.append(f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out")
        if usage.cost_usd is not None:
            parts.append(f"${usage.cost_usd:.4f}")
    return " · ".join(parts)


def read_input(path: str) -> bytes:
    """One byte past the limit is enough for the host to refuse it."""
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
            return file.read(PROMPT_BYTES + 1)
    except OSError as error:
        raise InvalidRequest(f"cannot read {path}: {error.strerror}") from error


def read_prompt(text: str) -> str:
    """A dash stands for stdin."""
    if text != "-":
        return text
    data = read_input("-")
    try:
        # A prompt past the limit may be cut inside a character, and is refused for its length.
        return data.decode("utf-8-sig") if len(data) <= PROMPT_BYTES else data.decode(errors="replace")
    except UnicodeDecodeError as error:
        raise InvalidRequest(f"the prompt is not UTF-8 (at byte {error.start}); save it as UTF-8") from None


def gist(arguments: object) -> str:
    """The argument that says most about a call."""
    if isinstance(arguments, dict) and (name := next((n for n in _TELLING_ARGS if n in arguments), None)):
        return str(arguments[name])
    return msgspec.json.encode(arguments).decode() if arguments else ""
