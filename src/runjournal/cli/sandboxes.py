"""Reads `--sandbox` and its options."""

import shlex
from collections.abc import Callable
from typing import Any

from runjournal import sandboxes
from runjournal.cli.common import parse_duration
from runjournal.errors import InvalidRequest
from runjournal.sandboxes import Sandbox

KINDS = (
    "local, bubblewrap, docker:IMAGE, ssh://USER@HOST, exec:PREFIX, "
    "e2b[:TEMPLATE], daytona[:IMAGE] or cloudflare[:URL]"
)


def _flag(text: str) -> bool:
    return {"true": True, "yes": True, "false": False, "no": False, "none": False}[text.lower()]


def _labels(text: str) -> dict[str, str]:
    return dict(pair.split("=", 1) for pair in text.split(","))


_DECLARED = ("isolated", "background_processes", "killable_processes", "durable_filesystem")
_HOSTED: dict[str, Callable[[str], Any]] = {
    "lifetime": lambda text: parse_duration("lifetime", text),
    "labels": _labels,
    "root": str,
}
_OPTIONS: dict[str, dict[str, Callable[[str], Any]]] = {
    "local": {},
    "bubblewrap": {"network": _flag, "read_only": lambda text: text.split(":")},
    "docker": {
        "memory": str,
        "cpus": float,
        "processes": int,
        "user": str,
        "network": str,
        "daemon_name": str,
    },
    "ssh": {"root": str},
    "e2b": _HOSTED,
    "daytona": _HOSTED,
    "cloudflare": {name: _HOSTED[name] for name in ("lifetime", "root")},
    "exec": {"root": str, **dict.fromkeys(_DECLARED, _flag)},
}


def parse_sandbox(text: str | None, options: list[str]) -> Sandbox | None:
    if text is None and not options:
        return None
    kind, _, rest = (text or "local").partition(":")
    if kind not in _OPTIONS or kind in (("local", "bubblewrap") if rest else ("docker", "ssh", "exec")):
        # What follows the colon may hold a password.
        raise InvalidRequest(f"--sandbox is {KINDS}, not {kind + ':…' * bool(rest)!r:.80}")
    known, given = _OPTIONS[kind], {}
    for name, _, value in (option.partition("=") for option in options):
        if not (read := known.get(name := name.replace("-", "_"))):
            # The value may be a key.
            takes = ", ".join(known) or "none"
            raise InvalidRequest(f"{name} is not an option of the {kind} sandbox, which takes: {takes}")
        try:
            given[name] = read(value)
        except InvalidRequest:
            raise
        except (KeyError, ValueError):
            form = (
                "yes or no" if read is _flag else "NAME=VALUE,NAME=VALUE" if read is _labels else "a number"
            )
            raise InvalidRequest(f"the sandbox option {name} takes {form}, not {value!r:.80}") from None
    try:
        first = shlex.split(rest) if kind == "exec" else rest.removeprefix("//")
    except ValueError as error:
        raise InvalidRequest(f"cannot read --sandbox: {error}") from None
    sandbox: Sandbox = getattr(sandboxes, sandboxes.KINDS.get(kind, "Local"))(
        *([first] if rest else []), **given
    )
    return sandbox
