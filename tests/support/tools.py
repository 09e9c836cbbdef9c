"""Programs that some tests need. A missing one skips the test by name, and in CI fails it."""

import os
import shutil
from pathlib import Path

import pytest

TOOLS = Path(__file__).parent.parent / "tools"

# Read at import, before the tests replace the environment.
_PATH = os.environ.get("PATH")
_REQUIRED = bool(os.environ.get("RUNJOURNAL_REQUIRE_TOOLS"))


def missing(what):
    (pytest.fail if _REQUIRED else pytest.skip)(f"{what} is missing")


def need_program(name):
    return shutil.which(name, path=_PATH) or missing(name)


def need_package(name):
    """An npm package that `make tools` installs. `name` may be a glob."""
    return next((TOOLS / "node_modules").glob(name), None) or missing(f"npm's {name} (run `make tools`)")
