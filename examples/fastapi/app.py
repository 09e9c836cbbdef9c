"""A FastAPI app in which each tenant's agent has the tenant's own repository and API key."""

import hmac
import json
import os
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import FastAPI, HTTPException

from runjournal import Host
from runjournal.agents import ClaudeCode
from runjournal.sandboxes import Bubblewrap, Git
from runjournal.server import create_app

TENANTS = json.loads(Path(os.environ.get("TENANTS_FILE", "tenants.json")).read_text())


def auth(request):
    """The tenant whose token this is. None refuses the request."""
    given = request.headers.get("authorization", "").encode()
    for name, tenant in TENANTS.items():
        if tenant["token"] and hmac.compare_digest(given, f"Bearer {tenant['token']}".encode()):
            return name
    return None


def configure(owner, request):
    """The settings of a run that this tenant is about to start."""
    tenant = TENANTS[owner]
    if not tenant["api_key"]:
        # The agent would use this machine's own key or login.
        raise HTTPException(403, "this tenant has no API key")
    return {"agent": ClaudeCode(api_key=tenant["api_key"]), "workspace": Git(tenant["repository"])}


# Without a jail, every agent could read the other tenants' clones and keys.
host = Host(sandbox=Bubblewrap())


@asynccontextmanager
async def lifespan(app):
    async with host:
        yield


app = FastAPI(lifespan=lifespan)
app.mount("/agent", create_app(host, auth=auth, configure=configure))
