"""Another machine, over SSH, as the user's own SSH configuration, keys and agent reach it."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import unquote, urlsplit

import asyncssh

from runjournal.errors import InvalidSetting, SandboxUnreachable
from runjournal.limits import KIB
from runjournal.records import Place
from runjournal.sandboxes.connections import shared
from runjournal.sandboxes.protocol import Capabilities, Shell
from runjournal.sandboxes.remote import Remote
from runjournal.sandboxes.sessions import SessionShell

_CAPABILITIES = Capabilities(background_processes=True, killable_processes=True, durable_filesystem=True)
# The rest of OpenSSH's default of 10 are for channels that are still closing.
_CHANNELS = 8


class Ssh(Remote):
    """`target` is `[ssh://][USER@]HOST[:PORT]`, where HOST may be a name in the SSH configuration.

    `options` go to `asyncssh.connect`, and are not stored. The host's key must be known already.
    """

    kind = "ssh"

    def __init__(self, target: str, *, root: str | None = None, **options: Any) -> None:
        try:
            url = urlsplit(target if target.startswith("ssh://") else f"ssh://{target}")
            given = {"username": url.username and unquote(url.username), "port": url.port}
        except ValueError:
            url = urlsplit("")
        if (
            not url.hostname
            or url.hostname.startswith("-")
            or url.password is not None
            or url.path.strip("/")
        ):
            raise InvalidSetting(
                "an SSH sandbox is ssh://USER@HOST:PORT, with no password or path; use a key"
            )
        # Names in a configuration keep their case.
        host = url.netloc.rpartition("@")[2]
        self._host = url.hostname if host.startswith("[") else host.partition(":")[0]
        self._options = {name: value for name, value in given.items() if value} | options
        super().__init__({"target": url.netloc}, root)

    @classmethod
    def at(cls, place: Place) -> "Ssh":
        return cls(place.address["target"])

    def shell(self) -> Shell:
        key, name = (
            (self._host, repr(self._options), os.environ.get("HOME")),
            f"ssh://{self._address['target']}",
        )
        links = shared(("ssh", *key), lambda: _Links(self._host, self._options))
        return shared(("ssh shell", *key), lambda: SessionShell(name, links.start, _CAPABILITIES))


class _Links:
    """As few connections as will carry the channels."""

    def __init__(self, host: str, options: dict[str, Any]) -> None:
        self._host = host
        self._options = {"connect_timeout": 15, "keepalive_interval": 5, "agent_forwarding": False, **options}
        self._channels: dict[asyncssh.SSHClientConnection, int] = {}
        self._most = _CHANNELS
        # A server drops clients when many log in at once.
        self._turn = asyncio.Lock()

    async def start(self) -> "_Channel":
        with _errors():
            async with self._turn:
                self._channels = {
                    link: count for link, count in self._channels.items() if not link.is_closed()
                }
                link = next((link for link, count in self._channels.items() if count < self._most), None)
                link = link or await asyncssh.connect(self._host, **self._options)
                self._channels[link] = self._channels.get(link, 0) + 1
            try:
                # The configuration's SendEnv and RequestTTY are for people.
                process = await link.create_process("exec sh", encoding=None, request_pty=False, send_env=[])
            except asyncssh.ChannelOpenError:
                # This server allows fewer, or is still closing some.
                self._most = self._channels.get(link, 1) - 1
                self.ended(link)
                if not self._most:
                    self._most = 1
                    link.close()
                    raise
                return await self.start()
            except BaseException:
                self.ended(link)
                raise
        return _Channel(process, self, link)

    def ended(self, link: asyncssh.SSHClientConnection) -> None:
        if link in self._channels:
            self._channels[link] -= 1
            if not self._channels[link] and len(self._channels) > 1:
                del self._channels[link]
                link.close()

    async def aclose(self) -> None:
        for link in self._channels:
            link.close()
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*(link.wait_closed() for link in self._channels)), 1)


class _Channel:
    def __init__(
        self, process: "asyncssh.SSHClientProcess[bytes]", links: _Links, link: asyncssh.SSHClientConnection
    ) -> None:
        self._process, self._links, self._link = process, links, link

    async def write(self, data: bytes) -> None:
        with _errors():
            self._process.stdin.write(data)
            await self._process.stdin.drain()

    async def read(self) -> bytes:
        with _errors():
            return await self._process.stdout.read(512 * KIB)

    async def last_words(self) -> str:
        with _errors():
            return os.fsdecode(await self._process.stderr.read(4 * KIB))

    async def aclose(self) -> None:
        self._process.close()
        self._links.ended(self._link)


@contextmanager
def _errors() -> Iterator[None]:
    try:
        yield
    except asyncssh.HostKeyNotVerifiable:
        raise SandboxUnreachable(
            "its host key is not the one in known_hosts, or is not there; check it by connecting with `ssh`"
        ) from None
    except asyncssh.PermissionDenied as error:
        raise SandboxUnreachable(
            f"no key of yours or of your SSH agent was accepted ({error.reason})"
        ) from None
    except (asyncssh.Error, OSError, ValueError) as error:
        raise SandboxUnreachable(str(error) or type(error).__name__) from None
