"""Places where an agent can run."""

from runjournal.sandboxes.local import Local
from runjournal.sandboxes.protocol import Capabilities, Empty, Output, Sandbox, Shell, Workspace

__all__ = ["Capabilities", "Empty", "Local", "Output", "Sandbox", "Shell", "Workspace"]
