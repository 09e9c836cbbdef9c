"""A child process in a session of its own, with its three pipes on the event loop.

The loop's own subprocesses will not do: uvloop's inherit descriptors, which an agent would then hold.
"""

import asyncio
import os
import signal
import subprocess
import time
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial

from runjournal.errors import SandboxUnreachable
from runjournal.limits import KIB

_HOST_ONLY = ("TOKEN", "STORE", "RUN", "MIRROR", "MIRROR_TOKEN")


def host_environment() -> dict[str, str]:
    """Without what opens the host's own server, store or mirror."""
    withheld = {f"RUNJOURNAL_{name}" for name in _HOST_ONLY}
    return {name: value for name, value in os.environ.items() if name not in withheld}


@dataclass
class Child:
    process: "subprocess.Popen[bytes]"
    stdin: asyncio.WriteTransport
    stdout: asyncio.StreamReader
    stderr: asyncio.StreamReader

    async def wait(self) -> int:
        return await _reap(self.process)


async def _reap(process: "subprocess.Popen[bytes]") -> int:
    """It is called as the process ends, so the wait is nearly always shorter than a timer's tick."""
    began = time.monotonic()
    while (code := process.poll()) is None:
        waited_s = time.monotonic() - began
        await asyncio.sleep(0 if waited_s < 0.0005 else min(waited_s, 0.05))
    return code


@asynccontextmanager
async def spawn(argv: list[str], cwd: str | None, env: dict[str, str]) -> AsyncIterator[Child]:
    """Leaving the block by an error kills the child's process group."""
    loop, pipe = asyncio.get_running_loop(), subprocess.PIPE
    try:
        process = subprocess.Popen(
            argv, bufsize=0, stdin=pipe, stdout=pipe, stderr=pipe, cwd=cwd, env=env, start_new_session=True
        )
    except OSError as error:
        raise SandboxUnreachable(
            f"cannot start {argv[0]}{f' in {cwd}' if cwd else ''}: {error.strerror}"
        ) from error
    try:
        # What the child has detached may hold the pipes for ever, so they are closed, not drained.
        with ExitStack() as pipes:
            readers = [asyncio.StreamReader(512 * KIB), asyncio.StreamReader()]
            for reader, file in zip(readers, (process.stdout, process.stderr), strict=True):
                transport, _ = await loop.connect_read_pipe(
                    partial(asyncio.StreamReaderProtocol, reader), file
                )
                pipes.callback(transport.close)
            stdin, _ = await loop.connect_write_pipe(asyncio.Protocol, process.stdin)
            pipes.callback(lambda: stdin.abort() if stdin.get_write_buffer_size() else stdin.close())
            yield Child(process, stdin, *readers)
    except BaseException:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        raise
    finally:
        await _reap(process)
