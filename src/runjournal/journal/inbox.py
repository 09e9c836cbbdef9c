"""Puts numbered lines where the wrapper's feeder (`sh/inbox.sh`) passes them to the agent's stdin.

A line's number and content are committed first, so any host may deliver it any number of times.
"""

import os
from contextlib import suppress

from runjournal.errors import SandboxUnreachable
from runjournal.journal.files import is_direct
from runjournal.journal.paths import JournalPaths
from runjournal.journal.scripts import ask, script
from runjournal.sandboxes.protocol import Shell

# Only the wrapper makes the folder, so a host that wakes after the clean-up leaves nothing.
_DELIVER = """[ -p "$_rj_inbox/bell" ] || { echo runjournal:; exit; }
umask 077
cat >"$_rj_inbox/draft$$" && _rj_measure "$_rj_inbox/draft$$" && [ "$_rj_size" = "$_rj_total" ] &&
  mv -f "$_rj_inbox/draft$$" "$_rj_inbox/$_rj_number" && echo 1<>"$_rj_inbox/bell" && echo runjournal:
"""


def inbox_path(paths: JournalPaths) -> str:
    return f"{paths.dir}/inbox"


async def deliver(shell: Shell, paths: JournalPaths, number: int, data: bytes) -> None:
    """Empty `data` ends the agent's stdin."""
    folder = inbox_path(paths)
    if not is_direct(shell, folder):
        await ask(shell, script("size", body=_DELIVER, inbox=folder, number=number, total=len(data)), data)
        return
    draft = f"{folder}/draft{os.urandom(8).hex()}"
    try:
        with (
            suppress(FileNotFoundError),
            open(os.open(f"{folder}/bell", os.O_RDWR | os.O_NONBLOCK), "wb", 0) as bell,
        ):
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                file.write(data)
            os.replace(draft, f"{folder}/{number}")
            bell.write(b"\n")
    except OSError as error:
        with suppress(OSError):
            os.unlink(draft)
        raise SandboxUnreachable(f"cannot write to {folder}: {error.strerror}") from error
