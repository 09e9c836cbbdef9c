"""`create_app` mounted in FastAPI under /agent, served by uvicorn on the test's own loop."""

import asyncio
import socket
from contextlib import asynccontextmanager

import httpx
import uvicorn
from fastapi import FastAPI

from runjournal.server import create_app


def user_of(request):
    return request.headers.get("authorization", "").removeprefix("Bearer ")


def as_user(name):
    return {"authorization": f"Bearer {name}"}


@asynccontextmanager
async def mounted(host, middleware=(), **options):
    """Yields a client of the owner "a"."""
    app = FastAPI(middleware=middleware)
    app.mount("/agent", create_app(host, **{"auth": user_of, **options}))
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/agent"
        serving = asyncio.create_task(server.serve([listener]))
        try:
            async with httpx.AsyncClient(base_url=url, headers=as_user("a"), timeout=60) as client:
                yield client
        finally:
            server.should_exit = True
            await serving
