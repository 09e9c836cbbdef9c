"""The names of a run's files, and its derived nonce. Both match TanStack AI's."""

import os
import re
from hashlib import sha256

from msgspec import Struct

from runjournal.errors import InvalidRequest

DEFAULT_DIR = "/tmp/tanstack-runs"

_NONCE_PREFIX = b"tanstack-ai-sandbox/journal-exit-sentinel/v1:"
_NAME_CHARS = 200
_WINDOWS_DEVICE = re.compile(r"CON|PRN|AUX|NUL|(COM|LPT)[1-9]", re.IGNORECASE)


class JournalPaths(Struct, frozen=True):
    run_id: str
    dir: str
    name: str
    nonce: str

    @property
    def base(self) -> str:
        """Every file of the run is this with a suffix."""
        return f"{self.dir}/{self.name}"

    @property
    def journal(self) -> str:
        return f"{self.base}.ndjson"

    @property
    def stderr(self) -> str:
        return f"{self.base}.err"


def journal_paths(
    run_id: str, dir: str | os.PathLike[str] = DEFAULT_DIR, *, nonce: str | None = None
) -> JournalPaths:
    """Anyone who knows the run id can derive the default nonce. A `Host` passes a random one."""
    if not run_id:
        raise InvalidRequest("a run id cannot be empty")
    if nonce is not None and not re.fullmatch(r"[0-9a-f]{32}", nonce):
        raise InvalidRequest("a nonce is 32 lowercase hex digits")
    folder = os.fspath(dir)
    if not folder or "\0" in folder:
        raise InvalidRequest(f"{folder!r} is not the path of a folder")
    # No utility may take it for an option.
    folder = f"./{folder}" if folder.startswith("-") else folder
    raw = re.sub("[\ud800-\udfff]", "\ufffd", run_id).encode()
    nonce = nonce or sha256(_NONCE_PREFIX + raw).hexdigest()[:32]
    return JournalPaths(run_id, folder.removesuffix("/"), _name(raw), nonce)


def _name(raw: bytes) -> str:
    name = re.sub(rb"[^A-Za-z0-9.-]", lambda byte: b"_%02x" % byte[0][0], raw).decode()
    if _WINDOWS_DEVICE.fullmatch(name):
        name = "".join(f"_{byte:02x}" for byte in raw)
    return name if len(name) <= _NAME_CHARS else f"{name[:183]}-{sha256(raw).hexdigest()[:16]}"


def run_id_from_name(name: str) -> str | None:
    """None for a shortened name, or one that no run id gives."""
    if len(name) == _NAME_CHARS and re.search(r"-[0-9a-f]{16}\Z", name):
        return None
    if not re.fullmatch(r"(?:[A-Za-z0-9.-]|_[0-9a-fA-F]{2})+", name):
        return None
    try:
        return re.sub(rb"_(..)", lambda escape: bytes([int(escape[1], 16)]), name.encode()).decode()
    except UnicodeDecodeError:
        return None
