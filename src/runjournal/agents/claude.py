"""Claude Code, over its two-way stream-json."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from runjournal.agents.coding import CodingAgent, mcp_variable
from runjournal.agents.protocol import Launch, Turn
from runjournal.errors import InvalidSetting
from runjournal.formats.claude_lines import LOGIN_HINT
from runjournal.formats.mcp import SERVER

_TOOLS_THAT_ASK = "Bash,Edit,Write,Read,NotebookEdit,WebFetch,WebSearch,Agent,Skill,Monitor"


@dataclass(frozen=True, kw_only=True)
class ClaudeCode(CodingAgent):
    name = "claude"
    label = "claude-code"
    credentials = (
        "ANTHROPIC_API_KEY",
        "ANTHROPIC_AUTH_TOKEN",
        "ANTHROPIC_FOUNDRY_API_KEY",
        "AWS_BEARER_TOKEN_BEDROCK",
        "CLAUDE_CODE_OAUTH_TOKEN",
    )
    install_hint = "Install it with `npm install -g @anthropic-ai/claude-code`"
    login_hint = LOGIN_HINT
    carries_tools = True

    max_turns: int | None = None
    output_schema: Mapping[str, Any] | None = None
    executable: str = "claude"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.output_schema or {}, Mapping):
            raise InvalidSetting("output_schema is a JSON Schema as a dict")

    def launch(self, turn: Turn) -> Launch:
        argv = [self.executable, "--print", "--input-format", "stream-json", "--output-format", "stream-json"]
        argv += ["--verbose", "--include-partial-messages", "--forward-subagent-text"]
        config, env = self._mcp_config()
        allowed = [f"mcp__{SERVER}"]
        match self.permissions_in(turn):
            case "ask":
                mode = "manual"
            case "deny":
                mode = "dontAsk"
            case _ if turn.isolated or (turn.local and os.geteuid() != 0):
                mode = "bypassPermissions"
                env |= {"IS_SANDBOX": "1"} if turn.isolated else {}
            case _:
                # The CLI gives root that mode only in a sandbox, and this is none. A host allows the rest.
                mode = "manual"
                allowed.append(_TOOLS_THAT_ASK)
        options = {
            "permission-mode": mode,
            "permission-prompt-tool": "stdio",
            "allowedTools": ",".join(allowed if turn.tools else allowed[1:]) or None,
            "model": self.model,
            "max-turns": self.max_turns,
            "json-schema": None if self.output_schema is None else json.dumps(self.output_schema),
            "mcp-config": json.dumps({"mcpServers": config}) if config else None,
            "resume": turn.session,
        }
        # With "=", a value that begins with a dash stays a value.
        argv += [f"--{name}={value}" for name, value in options.items() if value is not None]
        return self.two_way(turn, [*argv, *self.extra_args], "claude-control", env)

    def _mcp_config(self) -> tuple[dict[str, Any], dict[str, str]]:
        """It goes into the argv, so its values are variables, which the CLI expands."""
        env: dict[str, str] = {}

        def hidden(value: str, *place: object) -> str:
            env[mcp_variable(*place)] = value
            return f"${{{mcp_variable(*place)}}}"

        config: dict[str, Any] = {}
        for name, server in self.servers().items():
            pairs = {key: hidden(value, name, key) for key, value in (server.headers or server.env).items()}
            if server.url:
                config[name] = {"type": "http", "url": hidden(server.url, name), "headers": pairs}
            else:
                config[name] = {"command": server.command, "args": server.args, "env": pairs}
        return config, env
