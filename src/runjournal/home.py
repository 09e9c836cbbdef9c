"""The state folder, which holds the default store and the journals of local runs."""

import os
from pathlib import Path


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
