"""Claude Code, run once for each prompt."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from runjournal.agents.protocol import Launch, Turn
from runjournal.errors import InvalidSetting

Permissions = Literal["ask", "allow", "deny"]

INSTALL_HINT = "Install it with `npm install -g @anthropic-ai/claude-code`"

# Its tools inherit these, and can print them.
_CREDENTIALS = (
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "ANTHROPIC_FOUNDRY_API_KEY",
    "AWS_BEARER_TOKEN_BEDROCK",
    "CLAUDE_CODE_OAUTH_TOKEN",
)
_TOOLS_THAT_ASK = "Bash,Edit,Write,Read,NotebookEdit,WebFetch,WebSearch,Agent,Skill,Monitor"


@dataclass(frozen=True, kw_only=True)
class ClaudeCode:
    """With no `api_key` it uses the host's key or login.

    `permissions` defaults to `allow` in an isolated sandbox and `ask` elsewhere. There is no one
    to ask in a one-way run, so `ask` denies, and a `permission.denied` event says so.
    """

    name = "claude"

    model: str | None = None
    permissions: Permissions | None = None
    api_key: str | None = field(default=None, repr=False)
    max_turns: int | None = None
    output_schema: Mapping[str, Any] | None = None
    executable: str = "claude"
    extra_args: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.permissions not in (None, *get_args(Permissions)):
            raise InvalidSetting(f"permissions is ask, allow or deny, not {self.permissions!r}")
        if self.api_key is not None and not self.api_key.strip():
            raise InvalidSetting("api_key is empty; pass None to use the host's own key or login")
        if isinstance(self.extra_args, str) or not isinstance(self.output_schema or {}, Mapping):
            raise InvalidSetting("extra_args is a list of words, and output_schema a JSON Schema as a dict")

    def launch(self, turn: Turn) -> Launch:
        argv = [self.executable, "--print", "--output-format", "stream-json", "--verbose"]
        argv += ["--include-partial-messages", "--forward-subagent-text"]
        env = {}
        match self.permissions or ("allow" if turn.isolated else "ask"):
            case "ask":
                argv += ["--permission-mode", "manual", "--permission-prompts", "none"]
            case "deny":
                argv += ["--permission-mode", "dontAsk"]
            case _ if turn.isolated or os.geteuid() != 0:
                argv += ["--permission-mode", "bypassPermissions"]
                env = {"IS_SANDBOX": "1"} if turn.isolated else {}
            case _:
                # The CLI gives root that mode only in a sandbox, and this is none.
                argv += ["--permission-mode", "dontAsk", f"--allowedTools={_TOOLS_THAT_ASK}"]
        schema = None if self.output_schema is None else json.dumps(self.output_schema)
        options = {
            "model": self.model,
            "max-turns": self.max_turns,
            "json-schema": schema,
            "resume": turn.session,
        }
        # With "=", a value that begins with a dash stays a value.
        argv += [f"--{name}={value}" for name, value in options.items() if value is not None]
        # Given a key, it must not find the host's own credentials, which it might prefer.
        secrets = dict.fromkeys(_CREDENTIALS, "" if self.api_key else None) | {
            "ANTHROPIC_API_KEY": self.api_key
        }
        return Launch(
            argv=[*argv, *self.extra_args],
            format="claude",
            env=env,
            secrets=secrets,
            idle_timeout_s=3600,
            needs_prompt=True,
            install_hint=INSTALL_HINT,
        )
