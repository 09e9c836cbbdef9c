"""The state folder, which holds the default store and the journals of local runs."""

import os
import secrets
from contextlib import suppress
from pathlib import Path

from runjournal.errors import SandboxError


def home_path() -> Path:
    if named := os.environ.get("RUNJOURNAL_HOME"):
        return Path(named).expanduser().absolute()
    import platformdirs

    return platformdirs.user_data_path("runjournal", appauthor=False)


def make_private_folder(path: Path) -> None:
    """Create a folder that other users cannot read, and that git leaves out of a repository around it."""
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    with os.scandir(path) as entries:
        # A folder that holds anything may be the user's own.
        if next(entries, None) is None:
            (path / ".gitignore").write_text("*\n")


def home_id(home: Path | None = None) -> str:
    """Host names change and repeat. What tells one machine from another is the very same state folder."""
    home = home or home_path()
    try:
        if not (home / "id").is_symlink():
            make_private_folder(home)
            with suppress(FileExistsError):
                (home / "id").symlink_to(secrets.token_hex(8))
        return os.readlink(home / "id")
    except OSError as error:
        raise SandboxError(f"cannot write to the state folder {home}: {error.strerror}") from error
