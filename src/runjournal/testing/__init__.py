"""Contract suites, for pytest. Subclass one under a name that begins with `Test`."""

import pytest

pytest.register_assert_rewrite(f"{__name__}.sandboxes", f"{__name__}.stores")

from runjournal.testing.sandboxes import SandboxContract  # noqa: E402
from runjournal.testing.stores import StoreContract  # noqa: E402

__all__ = ["SandboxContract", "StoreContract"]
