"""Another machine, over SSH, as the user's own SSH configuration, keys and agent reach it."""

import asyncio
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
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

_CAPABILITIES = Capabilities(
    background_processes=True, killable_processes=True, durable_filesystem=True, exact_bytes=True
)
# The rest of OpenSSH's default of 10 are for channels that are still closing.
_CHANNELS = 8


class Ssh(Remote):
    """`target` is `[ssh://][USER@]HOST[:PORT]`, where HOST may be a name in the SSH configuration.

    `options` go to `asyncssh.connect`, and only `username` and `port` are stored.
    The host's key must be known already.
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
        # They say which machine and whose files, so they are part of the address.
        login = {name: options[name] for name in ("username", "port") if name in options}
        super().__init__({"target": url.netloc, "login": json.dumps(login)}, root)

    @classmethod
    def at(cls, place: Place) -> "Ssh":
        return cls(place.address["target"], root=place.address["root"], **json.loads(place.address["login"]))

    def shell(self) -> Shell:
        key, name = (
            (self._host, repr(self._options), os.environ.get("HOME")),
            f"ssh://{self._address['target']}",
        )
        links = shared(("ssh", *key), lambda: _Links(self._host, self._options))
        return shared(("ssh shell", *key), lambda: SessionShell(name, links.start, _CAPABILITIES))


@dataclass(eq=False)
class _Link:
    connection: asyncssh.SSHClientConnection
    channels: int = 0
    most: int = _CHANNELS


class _Links:
    """As few connections as will carry the channels."""

    def __init__(self, host: str, options: dict[str, Any]) -> None:
        self._host = host
        self._options = {"connect_timeout": 15, "keepalive_interval": 5, "agent_forwarding": False, **options}
        self._links: list[_Link] = []
        # A server drops clients when many log in at once.
        self._turn = asyncio.Lock()
        self._failure: SandboxUnreachable | None = None

    async def start(self) -> "_Channel":
        while True:
            link, new = await self._with_room()
            try:
                with _errors():
                    # The configuration's SendEnv and RequestTTY are for people.
                    process = await link.connection.create_process(
                        "exec sh", encoding=None, request_pty=False, send_env=[]
                    )
                return _Channel(process, self, link)
            except BaseException as error:
                if refused := isinstance(error, _Refused):
                    # This server allows fewer, or is still closing some.
                    link.most = min(link.most, link.channels - 1)
                self.ended(link)
                if new or not refused:
                    raise

    def ended(self, link: _Link) -> None:
        link.channels -= 1
        if not link.channels and link in self._links and (len(self._links) > 1 or not link.most):
            self._links.remove(link)
            link.connection.close()

    async def aclose(self) -> None:
        for link in self._links:
            link.connection.close()
        closed = asyncio.gather(*(link.connection.wait_closed() for link in self._links))
        with suppress(TimeoutError):
            await asyncio.wait_for(closed, 1)

    async def _with_room(self) -> tuple[_Link, bool]:
        """Takes room for a channel, and says whether the link is new."""
        earlier = self._failure
        async with self._turn:
            self._links = [link for link in self._links if not link.connection.is_closed()]
            link = found = next((link for link in self._links if link.channels < link.most), None)
            if link is None:
                # Those who waited for a login that failed do not each repeat it.
                if self._failure is not earlier:
                    raise SandboxUnreachable(str(self._failure))
                try:
                    self._links.append(link := _Link(await _log_in(self._host, self._options)))
                except SandboxUnreachable as error:
                    self._failure = error
                    raise
            link.channels += 1
            return link, found is None


async def _log_in(host: str, given: dict[str, Any]) -> asyncssh.SSHClientConnection:
    listed: list[bool] = []

    def look_up(name: str, address: str, port: int | None) -> Any:
        found = asyncssh.match_known_hosts(known_hosts or b"", name, address, port)
        listed.append(any(found))
        return found

    with _errors():
        known_hosts, keys = await asyncio.to_thread(_files, host, given)
        try:
            return await asyncssh.connect(host, **{"known_hosts": look_up, **keys, **given})
        except asyncssh.HostKeyNotVerifiable:
            if not listed:
                raise
            raise SandboxUnreachable(
                "its host key has changed, and is not the one in known_hosts; find out why before trusting it"
                if listed[-1]
                else "its host key is not known; connect once with `ssh`, and check the key that it shows"
            ) from None


def _files(host: str, given: dict[str, Any]) -> tuple[list[str], dict[str, Any]]:
    """The files of known hosts, and the options for keys, as OpenSSH reads the configuration.

    Left to itself asyncssh checks no host at `UserKnownHostsFile none`, and fails at a key that is not there.
    """
    keyless = {"config": (), **given, "client_keys": None, "agent_identities": None}
    config: Any = asyncssh.SSHClientConnectionOptions(host=host, **keyless).config

    def existing(setting: str, *default: str) -> list[str]:
        return list(filter(os.path.isfile, map(os.path.expanduser, config.get(setting, default))))

    known_hosts = existing("UserKnownHostsFile", "~/.ssh/known_hosts")
    known_hosts += existing("GlobalKnownHostsFile", "/etc/ssh/ssh_known_hosts")
    if len(keys := existing("IdentityFile")) == len(config.get("IdentityFile", ())):
        return known_hosts, {}
    if not keys and config.get("IdentitiesOnly"):
        return known_hosts, {"client_keys": None}
    return known_hosts, {"client_keys": keys, "ignore_encrypted": True}


class _Refused(SandboxUnreachable):
    pass


class _Channel:
    def __init__(self, process: "asyncssh.SSHClientProcess[bytes]", links: _Links, link: _Link) -> None:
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
    except asyncssh.ChannelOpenError as error:
        raise _Refused(f"it refuses to open a session ({error.reason})") from None
    except TimeoutError:
        raise SandboxUnreachable("it does not answer") from None
    except ConnectionError as error:
        # asyncio's own words leave the cause out.
        raise SandboxUnreachable(
            os.strerror(error.errno) if error.errno else "the connection is lost"
        ) from None
    except (asyncssh.Error, OSError, ValueError) as error:
        raise SandboxUnreachable(str(error) or type(error).__name__) from None
