"""What a caller may set, and the checks on it."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict, get_args

from runjournal import limits
from runjournal.agents import Agent
from runjournal.durations import Duration, seconds
from runjournal.errors import InvalidRequest, InvalidSetting, TooLarge
from runjournal.sandboxes import Sandbox, Workspace
from runjournal.tools import as_tools
from runjournal.workspaces import AnyPath

# Names alone, or a value of None, take the value from the host's environment.
Variables = Mapping[str, str | None] | Iterable[str]
OnBusy = Literal["error", "cancel"]

_CREDENTIAL = re.compile(r"(_KEY|APIKEY|SECRET|TOKEN|PASSWORD|PASSWD)$", re.IGNORECASE)


class Settings(TypedDict, total=False):
    """What a `Host` takes for all its runs, and `Host.start` for one. None means the default."""

    agent: Agent | None
    sandbox: Sandbox | None
    workspace: Workspace | AnyPath | None
    setup: Sequence[str] | None
    rm: bool | None
    env: Variables | None
    secrets: Variables | None
    timeout: Duration | None
    idle_timeout: Duration | None
    unwatched_timeout: Duration | None
    title: str | None
    keep_journal: bool | None
    diff: bool | None
    # For one run, some of the host's.
    tools: Iterable[Callable[..., Any]] | None


def check_id(what: str, value: str) -> str:
    if not isinstance(value, str) or not value:
        raise InvalidRequest(f"a {what} is a string that is not empty")
    if re.search("[\x00-\x1f\x7f-\x9f\ud800-\udfff]", value):
        raise InvalidRequest(f"the {what} {value!r:.80} holds a control character or is not valid UTF-8")
    if len(value.encode()) > limits.ID_BYTES:
        raise InvalidRequest(
            f"a {what} has at most {limits.ID_BYTES} bytes; this one has {len(value.encode())}"
        )
    return value


def check_on_busy(on_busy: str) -> None:
    if on_busy not in get_args(OnBusy):
        raise InvalidRequest(f"on_busy is 'error' or 'cancel', not {on_busy!r}")


def checked(settings: Settings) -> Settings:
    """The settings that were given, in plain forms."""
    if unknown := settings.keys() - Settings.__annotations__.keys():
        raise TypeError(f"unknown setting {min(unknown)!r}")
    given: Settings = {name: value for name, value in settings.items() if value is not None}  # type: ignore[assignment]
    given["env"] = env = variables(given.get("env"))
    given["secrets"] = _credentials_in(env) | variables(given.get("secrets"))
    for part, method in ((given.get("agent"), "launch"), (given.get("sandbox"), "place")):
        if part is not None and (isinstance(part, type) or not hasattr(part, method)):
            raise InvalidSetting("agent and sandbox take objects, such as ClaudeCode() and Local()")
    if (tools := given.get("tools")) is not None:
        given["tools"] = as_tools(tools)
    seconds("timeout", given.get("timeout"))
    seconds("idle_timeout", given.get("idle_timeout"))
    if 0 < (seconds("unwatched_timeout", given.get("unwatched_timeout")) or 0) < 1:
        raise InvalidSetting("unwatched_timeout is at least 1 second, or 0 for none")
    return given


def _credentials_in(env: dict[str, str | None]) -> dict[str, str | None]:
    """They would be stored as they are. To mask a short value would spoil ordinary text."""
    return {
        name: value
        for name, value in env.items()
        if _CREDENTIAL.search(name) and len(value or os.environ.get(name, "")) >= limits.SECRET_CHARS
    }


def variables(given: Variables | None) -> dict[str, str | None]:
    if isinstance(given, str):
        given = [given]
    named = dict(given) if isinstance(given, Mapping) else dict.fromkeys(given or ())
    for name, value in named.items():
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise InvalidSetting(f"{_shown(name)!r} is not the name of a variable; give NAME alone")
        if value is not None:
            check_text(f"the value of {name}", value)
    return named


def _shown(name: str) -> str:
    """What was given for a name may be a secret's value, as in `--secret "$KEY"`, or hold one after "="."""
    head, equals, _ = name.partition("=")
    usual = len(head) < limits.SECRET_CHARS or re.fullmatch(r"[A-Z0-9]+(_[A-Z0-9]+)+|[A-Z]+", head)
    return head[:80] + equals if usual else f"{head[:3]}…"


def check_text(what: str, text: str) -> str:
    if not isinstance(text, str) or re.search("[\x00\ud800-\udfff]", text):
        raise InvalidSetting(f"{what} must be a string of valid UTF-8 with no NUL")
    return text


def from_environment(name: str) -> str:
    if name not in os.environ:
        raise InvalidSetting(f"the environment variable {_shown(name)} is not set")
    return check_text(f"the value of {name}", os.environ[name])


def prompt_bytes(prompt: str | bytes, what: str = "a prompt or stdin") -> bytes:
    if not isinstance(prompt, str | bytes):
        raise InvalidRequest(f"a prompt is a str or bytes, not {type(prompt).__name__}")
    try:
        data = prompt.encode() if isinstance(prompt, str) else prompt
    except UnicodeEncodeError as error:
        raise InvalidRequest(f"the text is not valid UTF-8 at character {error.start}") from None
    if len(data) > limits.PROMPT_BYTES:
        raise TooLarge(f"{what} has at most {limits.show_bytes(limits.PROMPT_BYTES)}")
    return data
