"""Any agent that speaks the Agent Client Protocol, and three that do."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field

from runjournal.agents.coding import CodingAgent
from runjournal.agents.protocol import Launch, Turn
from runjournal.errors import InvalidSetting

# OpenCode's rules. A name ends in a wildcard so that it does not replace the user's rule for the same tool.
_OPENCODE_ALLOWS: dict[str, object] = dict.fromkeys(("rea?", "external_director?", "doom_loo?"), "allow")
_OPENCODE_ASKS: dict[str, object] = {
    "*": "ask",
    "rea?": {"*": "allow", "*.env": "ask", "*.env.*": "ask", "*.env.example": "allow"},
    **dict.fromkeys(("glo?", "gre?", "todowrit?"), "allow"),
}


@dataclass(frozen=True)
class Acp(CodingAgent):
    """`command` speaks ACP on its stdio. A thread's run resumes only the conversation of the same `name`.

    Permissions apply to what the agent asks for, so set it to ask.
    """

    label = "acp"
    login_hint = "Log in with the agent's own command, or give it its key"

    command: Sequence[str | os.PathLike[str]]
    _: KW_ONLY
    name: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.command, str) or not self.command:
            raise InvalidSetting("an ACP command is a list of words, such as ['my-agent', '--acp']")
        object.__setattr__(self, "name", self.name or os.path.basename(self.command[0]))

    def launch(self, turn: Turn) -> Launch:
        return self.two_way(turn, self.argv(), "acp")

    def argv(self, *words: str) -> list[str]:
        return [*(os.fspath(word) for word in self.command), *self.extra_args, *words]


@dataclass(frozen=True, kw_only=True)
class _Known(Acp):
    executable: str = ""
    command: Sequence[str | os.PathLike[str]] = field(default=(), init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "command", [self.executable or self.name])
        super().__post_init__()

    def argv(self, *words: str) -> list[str]:
        return [self.executable or self.name, *words]


@dataclass(frozen=True, kw_only=True)
class GrokBuild(_Known):
    name: str = field(default="grok", init=False)
    label = "grok-build"
    credentials = ("XAI_API_KEY", "GROK_CODE_XAI_API_KEY")
    install_hint = "Install it with `npm install -g @xai-official/grok`"
    login_hint = "Run `grok login`, or set XAI_API_KEY"
    carries_tools = True

    def launch(self, turn: Turn) -> Launch:
        # With a leader the work would be done by a shared process, which a cancel cannot stop.
        return self.two_way(turn, self.argv("agent", "--no-leader", *self.extra_args, "stdio"), "grok-acp")


@dataclass(frozen=True, kw_only=True)
class Gemini(_Known):
    name: str = field(default="gemini", init=False)
    label = "gemini"
    credentials = ("GEMINI_API_KEY", "GOOGLE_API_KEY")
    install_hint = "Install it with `npm install -g @google/gemini-cli`"
    login_hint = "Run `gemini` once to log in, or set GEMINI_API_KEY"

    def launch(self, turn: Turn) -> Launch:
        allow = self.permissions_in(turn) == "allow"
        mode = ["yolo" if allow else "default"]
        # In a folder that it does not trust, it asks whatever its mode, and starts no MCP server.
        mode += ["--skip-trust"] if allow or any(server.command for server in self.servers().values()) else []
        return self.two_way(turn, self.argv("--acp", "--approval-mode", *mode, *self.extra_args), "acp")


@dataclass(frozen=True, kw_only=True)
class OpenCode(_Known):
    """It takes each provider's key from that provider's variable, so it has no `api_key`."""

    name: str = field(default="opencode", init=False)
    label = "opencode"
    credentials = (
        *("OPENCODE_API_KEY", "ANTHROPIC_API_KEY", "OPENAI_API_KEY", "OPENROUTER_API_KEY", "XAI_API_KEY"),
        *(
            "GEMINI_API_KEY",
            "GOOGLE_GENERATIVE_AI_API_KEY",
            "GROQ_API_KEY",
            "DEEPSEEK_API_KEY",
            "MISTRAL_API_KEY",
        ),
    )
    install_hint = "Install it with `npm install -g opencode-ai`"
    login_hint = "Run `opencode auth login`, or set your provider's key, such as ANTHROPIC_API_KEY"

    def __post_init__(self) -> None:
        if self.api_key is not None:
            raise InvalidSetting(
                "OpenCode has no one key; give it as secrets={'ANTHROPIC_API_KEY': …} or the like"
            )
        super().__post_init__()

    def launch(self, turn: Turn) -> Launch:
        allow = self.permissions_in(turn) == "allow"
        # What a sub-agent asks never reaches an ACP client, so it would wait for ever.
        rules: dict[str, object] = {} if allow else {"*": "ask", "tas?": "deny"}
        env = {}
        # The user's own may hold a key, so it is not to be copied into the run's record.
        if "OPENCODE_CONFIG_CONTENT" not in turn.env:
            # The last rule that matches wins, and only the names in `tools` go before the user's own rules.
            first = _OPENCODE_ALLOWS if allow else _OPENCODE_ASKS
            config = {"tools": dict.fromkeys(first, True), "experimental": {"continue_loop_on_deny": True}}
            env["OPENCODE_CONFIG_CONTENT"] = json.dumps(config)
            rules = first | rules
        with suppress(ValueError, TypeError):
            rules |= json.loads(turn.env.get("OPENCODE_PERMISSION", "{}"))
        env["OPENCODE_PERMISSION"] = json.dumps(rules)
        return self.two_way(turn, self.argv("acp", *self.extra_args), "acp", env, asks_early=True)
