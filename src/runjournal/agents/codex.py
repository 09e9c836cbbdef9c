"""Codex, over `codex app-server`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from runjournal.agents.coding import CodingAgent
from runjournal.agents.protocol import Launch, Turn


@dataclass(frozen=True, kw_only=True)
class Codex(CodingAgent):
    """`config` overrides keys of its config.toml, such as `{"model_reasoning_effort": "high"}`."""

    name = label = "codex"
    credentials = ("CODEX_API_KEY", "OPENAI_API_KEY")
    install_hint = "Install it with `npm install -g @openai/codex`"
    login_hint = "Run `codex login`, or set CODEX_API_KEY"
    carries_tools = True

    config: Mapping[str, Any] = field(default_factory=dict)
    executable: str = "codex"

    def launch(self, turn: Turn) -> Launch:
        key = self.api_key or turn.env.get("CODEX_API_KEY")
        # Otherwise a login with the key would replace the user's own on disk.
        in_memory = ["-c", 'cli_auth_credentials_store="ephemeral"'] if key else []
        argv = [self.executable, "app-server", *in_memory, *self.extra_args]
        return self.two_way(turn, argv, "codex-app-server", api_key=key, config=dict(self.config))
