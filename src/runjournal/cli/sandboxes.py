"""Reads `--sandbox` and its options."""

import shlex
from collections.abc import Callable
from typing import Any

from runjournal import sandboxes
from runjournal.errors import InvalidRequest
from runjournal.sandboxes import Sandbox


def _flag(text: str) -> bool:
    return {"true": True, "yes": True, "false": False, "no": False, "none": False}[text.lower()]


_DECLARED = ("isolated", "background_processes", "killable_processes", "durable_filesystem")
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
    "exec": {"root": str, **dict.fromkeys(_DECLARED, _flag)},
}


def parse_sandbox(text: str | None, options: list[str]) -> Sandbox | None:
    if text is None and not options:
        return None
    kind, _, rest = (text or "local").partition(":")
    if kind not in _OPTIONS or bool(rest) == (kind in ("local", "bubblewrap")):
        # What follows the colon may hold a password.
        kinds = "local, bubblewrap, docker:IMAGE, ssh://USER@HOST or exec:PREFIX"
        raise InvalidRequest(f"--sandbox is {kinds}, not {kind + ':…' * bool(rest)!r:.80}")
    known, given = _OPTIONS[kind], {}
    for name, _, value in (option.partition("=") for option in options):
        try:
            given[name.replace("-", "_")] = known[name.replace("-", "_")](value)
        except (KeyError, ValueError):
            takes = ", ".join(known) or "none"
            raise InvalidRequest(
                f"{name}={value} is not an option of the {kind} sandbox, which takes: {takes}"
            ) from None
    try:
        first = shlex.split(rest) if kind == "exec" else rest.removeprefix("//")
    except ValueError as error:
        raise InvalidRequest(f"cannot read --sandbox: {error}") from None
    sandbox: Sandbox = getattr(sandboxes, kind.capitalize())(*([first] if rest else []), **given)
    return sandbox
