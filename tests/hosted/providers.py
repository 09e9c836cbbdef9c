"""Each provider behind one face: its stand-in, or the live service where its credentials are set."""

import os
from importlib import import_module

from runjournal import sandboxes

PROVIDERS = ["e2b", "daytona", "cloudflare"]
KEYS = {"e2b": "E2B_API_KEY", "daytona": "DAYTONA_API_KEY", "cloudflare": "RUNJOURNAL_CLOUDFLARE_TOKEN"}

# Read at import, before the tests replace the environment.
_GIVEN = dict(os.environ)


def live_variables(kind):
    """Empty unless the provider's key is set."""
    prefix = "RUNJOURNAL_CLOUDFLARE_" if kind == "cloudflare" else f"{kind.upper()}_"
    return {name: _GIVEN[name] for name in _GIVEN if name.startswith(prefix) and _GIVEN.get(KEYS[kind])}


def standin_for(kind):
    return getattr(import_module(f"tests.hosted.{kind}_standin"), f"{sandboxes.KINDS[kind]}StandIn")()


def sandbox_for(kind, *args, **options):
    return getattr(sandboxes, sandboxes.KINDS[kind])(*args, **options)
