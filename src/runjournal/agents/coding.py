"""The settings that every coding agent has."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any, ClassVar, get_args
from urllib.parse import parse_qsl, urlsplit

import msgspec

from runjournal.agents.protocol import Launch, Turn
from runjournal.errors import InvalidSetting
from runjournal.formats.mcp import SERVER
from runjournal.limits import SECRET_CHARS
from runjournal.talk import Brief, McpServer, Permissions

_CREDENTIAL = re.compile(r"auth|cookie|credential|key|passw|secret|token", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class CodingAgent:
    """With no `api_key` it uses the host's key or login.

    `permissions` defaults to `allow` in an isolated sandbox on a copy, and else `ask`. `mcp_servers` has the
    shape of `mcpServers` in an MCP configuration file.
    """

    # As in the event `<label>.session-id`.
    label: ClassVar[str]
    # The variables from which it may take a credential. Its tools inherit them. `api_key` sets the first.
    credentials: ClassVar[Sequence[str]] = ()
    install_hint: ClassVar[str] = ""
    login_hint: ClassVar[str] = ""
    carries_tools: ClassVar[bool] = False

    model: str | None = None
    permissions: Permissions | None = None
    api_key: str | None = field(default=None, repr=False)
    mcp_servers: Mapping[str, Mapping[str, Any] | McpServer] = field(default_factory=dict, repr=False)
    extra_args: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.permissions not in (None, *get_args(Permissions)):
            raise InvalidSetting(f"permissions is ask, allow or deny, not {self.permissions!r}")
        if self.api_key is not None and not self.api_key.strip():
            raise InvalidSetting("api_key is empty; pass None to use the host's own key or login")
        if self.api_key and not self.credentials:
            raise InvalidSetting("this agent has no one variable for a key; name it in the run's `secrets`")
        if isinstance(self.extra_args, str):
            raise InvalidSetting("extra_args is a list of words")
        self.servers()

    def permissions_in(self, turn: Turn) -> Permissions:
        return self.permissions or ("allow" if turn.isolated and turn.disposable else "ask")

    def servers(self) -> dict[str, McpServer]:
        try:
            servers = msgspec.convert(msgspec.to_builtins(self.mcp_servers), dict[str, McpServer])
        except (ValueError, TypeError) as error:
            raise InvalidSetting(f"the MCP servers are not valid: {error}") from None
        for name, server in servers.items():
            if name == SERVER or not re.fullmatch(r"[A-Za-z0-9_-]{1,48}", name):
                raise InvalidSetting(
                    f"an MCP server's name has letters, digits, _ and -, and is not {SERVER!r}"
                )
            if bool(server.command) == bool(server.url) or (server.env if server.url else server.headers):
                raise InvalidSetting(
                    f"the MCP server {name} needs a command (with args, env) or a url (with headers)"
                )
        return servers

    def two_way(
        self, turn: Turn, argv: list[str], protocol: str, env: dict[str, str] | None = None, **options: Any
    ) -> Launch:
        # Given a key, it must not find the host's own credentials, which it might prefer.
        secrets: dict[str, str | None] = dict.fromkeys(self.credentials, "" if self.api_key else None)
        secrets |= dict.fromkeys(self.credentials[:1], self.api_key)
        servers = self.servers()
        brief = Brief(
            label=self.label,
            permissions=self.permissions_in(turn),
            model=self.model,
            session=turn.session,
            mcp_servers=servers,
            tools=turn.tools if self.carries_tools else [],
            login_hint=self.login_hint,
            options=options,
        )
        return Launch(
            argv=argv,
            format=protocol,
            brief=brief,
            env=env or {},
            secrets=secrets | mcp_secrets(servers),
            idle_timeout_s=3600,
            needs_prompt=True,
            install_hint=self.install_hint,
        )


def mcp_secrets(servers: Mapping[str, McpServer]) -> dict[str, str]:
    """The values that look like credentials, each under a variable that names its place and no other."""
    found = {}
    for server in servers.values():
        values = {**server.env, **{name: value.rpartition(" ")[2] for name, value in server.headers.items()}}
        url = urlsplit(server.url or "")
        values |= dict(parse_qsl(url.query)) | {"password": url.password or ""}
        values |= {f"{name} password": _password(value) for name, value in server.env.items()}
        for name, value in values.items():
            if _CREDENTIAL.search(name) and len(value) >= SECRET_CHARS:
                found[mcp_variable(url.hostname, url.path, server.command, server.args, name)] = value
    return found


def mcp_variable(*place: object) -> str:
    return f"RUNJOURNAL_MCP_{sha256(msgspec.json.encode(place)).hexdigest()[:12].upper()}"


def _password(value: str) -> str:
    """As in a database's URL."""
    found = re.match(r"[\w+]+://[^:/@]*:([^@]+)@", value)
    return found[1] if found else ""
