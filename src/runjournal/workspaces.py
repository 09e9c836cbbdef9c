"""What a run's workspace is made of."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import unquote

from runjournal.errors import InvalidSetting

AnyPath = str | os.PathLike[str]


@dataclass(frozen=True)
class Empty:
    """A workspace of the thread's own, empty at first, unless the sandbox itself names one."""


@dataclass(frozen=True)
class Copy:
    """A copy of a folder of the host's as it is now, without what git ignores."""

    path: AnyPath = "."


@dataclass(frozen=True)
class Mount:
    """The folder itself. With `Ssh` and `Exec` it is a folder there."""

    path: AnyPath = "."
    read_only: bool = False


@dataclass(frozen=True, repr=False)
class Git:
    """A shallow clone of a branch, tag or full commit id. The host fetches it, so no credential goes along.

    It uses `token`, or a password in the URL, or else the host's own SSH keys and credential helpers.
    """

    url: str
    ref: str | None = None
    token: str | None = field(default=None, kw_only=True)
    depth: int = field(default=1, kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.url, str) or not re.fullmatch(r"[^-\s][^\x00-\x1f]*", self.url):
            raise InvalidSetting("a repository's URL is a string that does not begin with a dash")
        if re.match(r"(?!https?:)[\w+.-]+://[^/]*:[^/]*@|https?://[^/]*/.*@", self.url, re.IGNORECASE):
            raise InvalidSetting(
                "a repository's URL takes a password only with http or https, and an @ in its path"
                " or a / in its password must be percent-encoded"
            )
        if self.ref is not None and not re.fullmatch(r"[^-+\s:][^\x00-\x20:*]*", self.ref):
            raise InvalidSetting(f"{self.ref!r:.80} is not a branch, a tag or a commit id")
        if self.depth < 1:
            raise InvalidSetting("depth is at least 1")

    def __repr__(self) -> str:
        return f"Git({self.address!r}, {self.ref!r})"

    @property
    def address(self) -> str:
        """The URL without its credential."""
        if os.path.isdir(self.url):
            return os.path.abspath(self.url)
        return re.sub(r"\A(https?://)[^/]*@", r"\1", self.url, flags=re.IGNORECASE)

    @property
    def credential(self) -> str | None:
        """As USER:PASSWORD."""
        found = re.match(r"https?://([^/]*)@", self.url, re.IGNORECASE)
        user, _, password = unquote(found[1]).partition(":") if found else ("", "", "")
        if self.token:
            return f"{user or 'x-access-token'}:{self.token}"
        return f"{user}:{password}" if found else None


Workspace = Empty | Copy | Mount | Git


def is_git_url(text: str) -> bool:
    return bool(re.match(r"[A-Za-z][\w+.-]*://|[\w.-]+@[\w.-]+:", text))


def existing_folder(path: AnyPath) -> str:
    # The current folder may have been deleted.
    with suppress(OSError, ValueError):
        if os.path.isdir(folder := os.path.abspath(path)):
            return folder
    raise InvalidSetting(f"the workspace {os.fspath(path)!r} is not a folder")
