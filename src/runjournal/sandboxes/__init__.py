"""Places where an agent can run."""

from runjournal.sandboxes.local import Local
from runjournal.sandboxes.protocol import Capabilities, Output, Sandbox, Shell

__all__ = ["Capabilities", "Local", "Output", "Sandbox", "Shell"]
