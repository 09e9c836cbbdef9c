"""Says what is installed, and what a run would use."""

import json
import os
import platform
import shutil
import subprocess
from contextlib import aclosing
from importlib.metadata import version
from importlib.util import find_spec

from runjournal.cli.common import StoreUrl
from runjournal.cli.options import AGENTS
from runjournal.cli.terminal import one_line, say
from runjournal.errors import RunJournalError
from runjournal.home import home_path
from runjournal.limits import MIB, show_bytes
from runjournal.stores import store_from_url

_UTILITIES = (
    "sh",
    "awk",
    "base64",
    "cat",
    "date",
    "grep",
    "ln",
    "ls",
    "mkfifo",
    "readlink",
    "sed",
    "sleep",
    "xargs",
)

# Each extra, and the module that it installs.
EXTRAS = {
    "postgres": "asyncpg",
    "mirror": "httpx",
    "docker": "aiodocker",
    "ssh": "asyncssh",
    "e2b": "e2b",
    "daytona": "daytona",
    "cloudflare": "httpx",
    "otel": "opentelemetry",
}


async def doctor(*, store: StoreUrl = None) -> int:
    """Check the installation, and say which login an agent would use. Exits 1 if no run could work."""
    lacking = [name for name in _UTILITIES if not shutil.which(name)]
    store_works, store_state = await _store(store)
    home = home_path()
    free = shutil.disk_usage(next(folder for folder in [home, *home.parents] if folder.exists())).free
    git = _output("git", "--version") or "not installed; runs will have no patch"
    lines = {
        "runjournal": f"{version('runjournal')} on Python {platform.python_version()}, {platform.system()}",
        "state": f"{home}, with {show_bytes(free)} free",
        **store_state,
        "shell": f"missing: {', '.join(lacking)}" if lacking else "sh and its utilities are there",
        "git": git,
        "bwrap": _output("bwrap", "--version") or "not installed; the bubblewrap sandbox needs it",
        "extras": ", ".join(extra for extra, module in EXTRAS.items() if find_spec(module)) or "none",
    }
    for name, agent in AGENTS.items():
        if not (program := shutil.which(name)):
            lines[name] = f"not installed. {agent.install_hint}"
            continue
        lines[name] = f"{_output(program, '--version') or 'does not run'}, at {program}"
        if name == "claude":
            lines["login"] = _claude_login(program)
    say("\n".join(f"{name:<11} {one_line(value, 300)}" for name, value in lines.items()))
    return 0 if store_works and not lacking and free >= MIB else 1


async def _store(url: str | None) -> tuple[bool, dict[str, str]]:
    try:
        async with aclosing(store_from_url(url)) as store:
            await store.open()
            # It changes nothing, but needs to be able to write.
            await store.request_cancel("")
            orphans, counts = await store.orphans(), await store.counts()
            failed = [owed for owed in await store.cleanups(due=False) if owed.error]
    except RunJournalError as error:
        return False, {"store": str(error)}
    lines = {"store": f"{store}; {len(orphans)} runs with no host, {counts.cleanups_owed} clean-ups owed"}
    if counts.cleanups_failed:
        example = "".join(f", as for run {owed.id}: {owed.error}" for owed in failed[:1])
        lines["clean-up"] = f"{counts.cleanups_failed} failed and will be tried again{example}"
    return True, lines


def _claude_login(claude: str) -> str:
    """Asks the CLI, which knows its own order of preference. No credential is read here."""
    try:
        status = json.loads(_output(claude, "auth", "status"))
        method, source, provider = (status.get(key) for key in ("authMethod", "apiKeySource", "apiProvider"))
    except (ValueError, AttributeError):
        return "unknown: `claude auth status` gave no answer"
    if not status.get("loggedIn"):
        return f"none. {AGENTS['claude'].login_hint}"
    if source:
        return f"an API key, from {source}"
    return f"{method}" + ("" if provider in (None, "firstParty") else f", through {provider}")


def _output(*argv: str) -> str:
    try:
        done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=20, check=False)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return os.fsdecode(done.stdout).strip()
