"""Builds shell scripts from the files in `sh/`, and checks that they ran."""

import os
from functools import cache
from shlex import quote

from runjournal.errors import SandboxUnreachable
from runjournal.sandboxes.protocol import Shell

# Where there is no such folder, as on macOS, the scripts use `ps`.
PROC = "/proc"

_WITNESS = b"runjournal:"


@cache
def _source(name: str) -> str:
    with open(os.path.join(os.path.dirname(__file__), "sh", f"{name}.sh"), encoding="utf-8") as file:
        lines = [line.strip() for line in file]
    return "".join(f"{line}\n" for line in lines if line and not line.startswith("#"))


def script(*libraries: str, body: str = "", **variables: object) -> str:
    """Each variable is quoted and set as `_rj_NAME`, so its value stays text."""
    settings = "".join(
        f"_rj_{name}={quote(str(value))}\n" for name, value in {"proc": PROC, **variables}.items()
    )
    return settings + "".join(map(_source, libraries)) + body


async def ask(shell: Shell, text: str, stdin: bytes = b"") -> bytes:
    """Run a script that prints its answer after "runjournal:", and return the answer.

    A provider may add a banner or cut a script short. With no witness there is no answer, never a "no".
    """
    output = await shell.run(text, stdin)
    if (start := output.stdout.find(_WITNESS)) < 0:
        detail = output.stderr.decode(errors="replace").strip()[-300:] or f"exit code {output.exit_code}"
        raise SandboxUnreachable(f"a command in the sandbox gave no answer: {detail}")
    # One copy, since an answer can be megabytes long.
    end = -1 if output.stdout.endswith(b"\n") else None
    return output.stdout[start + len(_WITNESS) : end].strip()
