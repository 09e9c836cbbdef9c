"""Places where an agent can run, and what their workspaces are made of."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from runjournal.errors import InvalidSetting
from runjournal.records import Place
from runjournal.sandboxes.connections import connections
from runjournal.sandboxes.local import Local
from runjournal.sandboxes.protocol import Capabilities, Output, Progress, Sandbox, Shell
from runjournal.workspaces import Copy, Empty, Git, Mount, Workspace

if TYPE_CHECKING:
    from runjournal.sandboxes.bubblewrap import Bubblewrap
    from runjournal.sandboxes.cloudflare import Cloudflare
    from runjournal.sandboxes.daytona import Daytona
    from runjournal.sandboxes.docker import Docker
    from runjournal.sandboxes.e2b import E2B
    from runjournal.sandboxes.exec import Exec
    from runjournal.sandboxes.ssh import Ssh

__all__ = [
    "E2B",
    "Bubblewrap",
    "Capabilities",
    "Cloudflare",
    "Copy",
    "Daytona",
    "Docker",
    "Empty",
    "Exec",
    "Git",
    "Local",
    "Mount",
    "Output",
    "Place",
    "Progress",
    "Sandbox",
    "Shell",
    "Ssh",
    "Workspace",
    "connections",
]

# By the kind of their places, which is also the name of their module and of any extra that they need.
KINDS = {
    name.lower(): name for name in ("Bubblewrap", "Cloudflare", "Daytona", "Docker", "E2B", "Exec", "Ssh")
}


def __getattr__(name: str) -> Any:
    """A command that uses none of these does not pay for their libraries."""
    if name not in KINDS.values():
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        return getattr(import_module(f"{__name__}.{name.lower()}"), name)
    except ModuleNotFoundError as error:
        raise InvalidSetting(
            f"{name} needs runjournal's extra `{name.lower()}`, which installs {error.name}"
        ) from None


def sandbox_at(place: Place) -> Sandbox | None:
    """A built-in sandbox as it was when it chose this place, but for its credentials."""
    sandbox: Sandbox | None = __getattr__(KINDS[place.kind]).at(place) if place.kind in KINDS else None
    return sandbox
