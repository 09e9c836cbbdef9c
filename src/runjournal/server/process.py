"""Runs the app as this process's whole job."""

import asyncio
import gc
import os
import resource
import secrets
import signal
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

import uvicorn
import uvloop
from starlette.applications import Starlette

from runjournal.errors import RunJournalError
from runjournal.home import make_private_folder
from runjournal.limits import BODY_BYTES
from runjournal.server.service import Service

_OPEN_FILES = 10240


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """uvicorn would raise the signal again, perhaps before the host has let go."""
        yield


def kept_token(path: Path) -> str:
    """The token in this file, which is made, private, if there is none."""
    make_private_folder(path.parent)
    if not path.exists():
        # Linked once it is whole, so that servers which start together agree.
        draft = path.with_name(f"{path.name}.{os.getpid()}")
        draft.touch(0o600)
        draft.write_text(f"{secrets.token_urlsafe(32)}\n")
        with suppress(FileExistsError):
            os.link(draft, path)
        draft.unlink()
    return path.read_text("utf-8-sig", "replace").strip()


def console_link(address: str, port: int, token: str | None) -> str:
    """It has the token only on a terminal: a pipe or a file is likely to be a log."""
    reachable = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
    url = f"http://{f'[{reachable}]' if ':' in reachable else reachable}:{port}/"
    return f"{url}#token={quote(token, safe='')}" if token and sys.stdout.isatty() else url


def listen(address: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        return socket.create_server((address, port), family=family, backlog=2048)
    except (OSError, OverflowError, TypeError) as error:
        raise RunJournalError(f"cannot listen on {address} port {port}: {error}") from error


def serve(app: Starlette, listener: socket.socket, on_ready: Callable[[], None]) -> None:
    """Until SIGTERM or SIGINT. Then it breaks its streams and lets go of its runs, whose agents work on."""
    # Each viewer and each run holds a descriptor.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard % 2**63, _OPEN_FILES)), hard))
    # A full collection stops every stream, so it is spared what is loaded by now, and made rare.
    gc.freeze()
    gc.set_threshold(20_000, 20, 100)
    uvloop.run(_serve(app, listener, on_ready))


async def _serve(app: Starlette, listener: socket.socket, on_ready: Callable[[], None]) -> None:
    service: Service = app.state.service
    config = uvicorn.Config(
        app,
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        ws_max_size=BODY_BYTES,
        ws_per_message_deflate=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=1,
    )
    server, stop = _Server(config), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with service.host:
        serving = asyncio.create_task(server.serve([listener]))
        serving.add_done_callback(lambda _: stop.set())
        on_ready()
        await stop.wait()
        server.should_exit = True
        service.shutdown.begin()
    await serving
