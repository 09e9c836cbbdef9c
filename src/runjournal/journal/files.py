"""Writes files in a sandbox, and reads one from any byte: directly, through a follower, or by polling."""

import asyncio
import binascii
import os
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, closing
from shlex import quote
from typing import Literal

from runjournal.errors import JournalDamaged, SandboxUnreachable, StartFailed
from runjournal.journal.scripts import ask, script
from runjournal.limits import KIB, MIB
from runjournal.sandboxes.protocol import Shell
from runjournal.watch import FileWatch

Strategy = Literal["follow", "poll"]

# Polls come quickly while a file grows, and slow down to this while it is quiet.
POLL_INTERVAL_S = 1.0
_BUSY_POLL_S = 0.02
QUIET_S = 0.25
_GLANCE_BYTES, _DIRECT_BYTES = 64 * KIB, 512 * KIB
_POLL_BYTES = 4 * MIB

# Base64, because some providers pass only text. The size says how long the frame must be.
_READ = """_rj_measure "$_rj_path" || exit
_rj_waits=0
while [ "$_rj_size" = "$_rj_offset" ] && [ $((_rj_waits += 1)) -le "$_rj_patience" ]; do
  if [ "$_rj_waits" -le 25 ]; then sleep 0.02; else sleep 0.1; fi || { sleep 5; _rj_patience=0; }
  _rj_measure "$_rj_path" || exit
done
[ "$_rj_offset" -ge 0 ] || _rj_offset=$((_rj_size + _rj_offset > 0 ? _rj_size + _rj_offset : 0))
_rj_count=$((_rj_size - _rj_offset > _rj_limit ? _rj_limit : _rj_size - _rj_offset))
echo "runjournal:$_rj_size $_rj_count"
[ "$_rj_count" -le 0 ] || { tail -c +$((_rj_offset + 1)) "$_rj_path" | head -c "$_rj_count" %s; } 2>/dev/null
echo .
"""
# So many of its pauses make five seconds.
_PATIENCE = 70

# `tail -f` starts a truncated file again, which would repeat bytes. GNU's complains first, and dies of
# that because its stderr has no reader, which the echoes wait for. BusyBox's says nothing, and wakes
# only once a second, as GNU's does without -s where it has no inotify, such as in a container.
# No filter comes after either follower: it would buffer.
_FOLLOW = """case $(tail --version 2>/dev/null) in
*GNU*) { { (while echo; do :; done)
  exec tail -c +$((_rj_offset + 1)) -s 0.003 -f "$_rj_path" 2>&1 >&4; } | true; } 4>&1 ;;
*) { dd bs=1 skip="$_rj_offset" count=0 && while cat; do sleep 0.02 || sleep 1; done; } <"$_rj_path" ;;
esac 2>/dev/null
"""

_WRITE = """umask 077
_rj_all=$_rj_folder/$$.stdin
_rj_cut() {
  if [ "$2" -gt 0 ]; then tail -c "+$1" "$_rj_all" 2>/dev/null | head -c "$2"; fi >"$_rj_folder/$3"
}
_rj_said=$({ cat >"$_rj_all" && _rj_measure "$_rj_all" &&
  [ "$_rj_size" = "$_rj_total" ] && %s:; } 2>&1) || _rj_failed=1
rm -f "$_rj_all"
# A failure with no cause is input that was cut short, and gives no answer.
[ -n "$_rj_failed" ] && [ -z "$_rj_said" ] || printf 'runjournal:%%s\\n' "$_rj_said"
"""


def journal_read_strategy(shell: Shell) -> Strategy:
    """Never start a follower that cannot be killed."""
    can = shell.capabilities
    return "follow" if can.background_processes and can.killable_processes else "poll"


def is_direct(shell: Shell, path: str) -> bool:
    # A relative path starts from the shell's folder, which need not be ours.
    return shell.capabilities.host_filesystem and os.path.isabs(path)


async def read_range(
    shell: Shell, path: str, offset: int, limit: int, *, wait: bool = False
) -> tuple[int, bytes] | None:
    """The file's size and up to `limit` bytes from `offset`, which counts from the end if negative.

    None if there is no such file. With `wait`, a shell waits a while for there to be any.
    """
    if is_direct(shell, path):
        try:
            with open(path, "rb", buffering=0) as file:
                size = os.fstat(file.fileno()).st_size
                offset = offset if offset >= 0 else max(0, size + offset)
                return size, os.pread(file.fileno(), max(0, min(limit, size - offset)), offset)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise SandboxUnreachable(f"cannot read {path}: {error.strerror}") from error
    exact = shell.capabilities.exact_bytes
    body = _READ % ("" if exact else "| base64")
    text = script("size", body=body, path=path, offset=offset, limit=limit, patience=_PATIENCE * wait)
    answer = await ask(shell, text)
    try:
        header = answer[:64].partition(b"\n")[0]
        size, count = map(int, header.split())
        data = answer[len(header) + 1 : -1]
        if not exact:
            data = binascii.a2b_base64(data.replace(b"\n", b"").replace(b"\r", b""), strict_mode=True)
        if len(data) != max(count, 0) or not answer.endswith(b"."):
            raise ValueError("the frame is cut off")
    except ValueError as error:
        raise SandboxUnreachable(f"a read of {path} came back garbled: {error}") from error
    return None if size < 0 else (size, data)


async def read_file(shell: Shell, path: str, limit: int = 64 * MIB) -> bytes | None:
    """The first `limit` bytes of a file that no longer changes, or None if there is none."""
    data = bytearray()
    while found := await read_range(shell, path, len(data), min(_POLL_BYTES, limit - len(data))):
        data += found[1]
        if len(data) >= min(found[0], limit):
            return bytes(data)
    return None


async def make_folder(shell: Shell, folder: str) -> None:
    if is_direct(shell, folder):
        try:
            # The mode is only for the last folder of a path.
            os.makedirs(os.path.dirname(folder), 0o700, exist_ok=True)
            return os.makedirs(folder, 0o700, exist_ok=True)
        except OSError as error:
            trouble = error.strerror
    else:
        body = 'printf "runjournal:%s\\n" "$(umask 077; mkdir -p "$_rj_folder" 2>&1)"'
        trouble = (await ask(shell, script(body=body, folder=folder))).decode(errors="replace")
    if trouble:
        raise StartFailed(f"cannot write to {folder}: {trouble}")


async def write_files(shell: Shell, folder: str, files: dict[str, bytes]) -> str | None:
    """Write private files, in order, into a folder that exists. Returns why not, if it is refused."""
    if is_direct(shell, folder):
        try:
            for name, data in files.items():
                with open(
                    f"{folder}/{name}", "wb", opener=lambda path, flags: os.open(path, flags, 0o600)
                ) as file:
                    file.write(data)
        except OSError as error:
            return error.strerror
        return None
    # A shell cannot read an exact count of bytes from a pipe, so they are cut from one file.
    cuts, offset = "", 1
    for name, data in files.items():
        cuts += f"_rj_cut {offset} {len(data)} {quote(name)} && "
        offset += len(data)
    text = script("size", body=_WRITE % cuts, folder=folder, total=offset - 1)
    return (await ask(shell, text, b"".join(files.values()))).decode(errors="replace") or None


def read_chunks(
    shell: Shell,
    path: str,
    offset: int,
    strategy: Strategy | None = None,
    poll_interval: float = POLL_INTERVAL_S,
) -> AsyncGenerator[bytes, None]:
    """The bytes of a growing file from `offset`, without end. An empty chunk says that it is quiet."""
    if (strategy or journal_read_strategy(shell)) == "poll":
        if shell.capabilities.metered:
            return _with_beats(_poll(shell, path, offset, _BUSY_POLL_S))
        return _poll(shell, path, offset, poll_interval)
    if is_direct(shell, path):
        return _follow_directly(path, offset)
    return _follow(shell, path, offset)


def missing(path: str) -> JournalDamaged:
    return JournalDamaged(f"the journal {path} is missing")


async def _poll(shell: Shell, path: str, offset: int, interval_s: float) -> AsyncGenerator[bytes, None]:
    heard_at = time.monotonic()
    while found := await read_range(shell, path, offset, _POLL_BYTES, wait=shell.capabilities.metered):
        size, data = found
        offset, heard_at = offset + len(data), time.monotonic() if data else heard_at
        yield data
        # A line is never late by more than a fifth of the silence before it.
        pause_s = min(max((time.monotonic() - heard_at) / 5, _BUSY_POLL_S), interval_s)
        await asyncio.sleep(pause_s if offset >= size else 0)
    raise missing(path)


async def _follow_directly(path: str, offset: int) -> AsyncGenerator[bytes, None]:
    try:
        with open(path, "rb", buffering=0) as file, closing(FileWatch(path)) as watch:
            behind, quiet = False, 0
            while True:
                # A large buffer takes ten times as long to get as a line takes to read.
                size = _DIRECT_BYTES if behind else _GLANCE_BYTES
                data = os.pread(file.fileno(), size, offset)
                offset, behind, quiet = offset + len(data), len(data) == size, 0 if data else quiet + 1
                yield data
                # A backlog must not keep the loop from other work, and a long silence should cost little.
                await (asyncio.sleep(0) if behind else watch.wait(QUIET_S if quiet < 8 else 4 * QUIET_S))
    except FileNotFoundError:
        raise missing(path) from None
    except OSError as error:
        raise SandboxUnreachable(f"cannot read {path}: {error.strerror}") from error


async def _follow(shell: Shell, path: str, offset: int) -> AsyncGenerator[bytes, None]:
    """A follower that ends is replaced. The read before each keeps a journal moving where none lasts."""
    while found := await read_range(shell, path, offset, _POLL_BYTES):
        size, data = found
        offset += len(data)
        yield data
        if shell.capabilities.metered and len(data) == _POLL_BYTES:
            # A provider's stream is the slower way through a backlog.
            continue
        if offset <= size:
            stream = shell.stream(script(body=_FOLLOW, path=path, offset=offset))
            async with aclosing(_with_beats(stream)) as chunks:
                async for data in chunks:
                    offset += len(data)
                    yield data
        await asyncio.sleep(QUIET_S)
    raise missing(path)


async def _with_beats(stream: AsyncGenerator[bytes, None]) -> AsyncGenerator[bytes, None]:
    """The same chunks, and an empty one now and then while it waits."""
    async with aclosing(stream):
        while True:
            read = asyncio.ensure_future(anext(stream, None))
            try:
                while not (await asyncio.wait([read], timeout=QUIET_S))[0]:
                    yield b""
            finally:
                if read.cancel():
                    await asyncio.wait([read])
            if (data := read.result()) is None:
                return
            yield data
