"""The options that say how runs are made, which `run`, `exec` and `serve` share."""

import json
import shlex
from dataclasses import dataclass, field
from typing import Annotated, Any

from cyclopts import Parameter

from runjournal.agents import Acp, Agent, ClaudeCode, Codex, Gemini, GrokBuild, OpenCode
from runjournal.cli.common import MirrorUrl, StoreUrl, parse_duration, read_input
from runjournal.cli.sandboxes import KINDS, parse_sandbox
from runjournal.errors import InvalidRequest
from runjournal.host.settings import Settings
from runjournal.sandboxes import Mount
from runjournal.talk import Permissions

AGENTS: dict[str, type[ClaudeCode | Codex | GrokBuild | Gemini | OpenCode]] = {
    "claude": ClaudeCode,
    "codex": Codex,
    "grok": GrokBuild,
    "gemini": Gemini,
    "opencode": OpenCode,
}

Format = Annotated[
    str, Parameter(help="How the command's stdout is read: text, ag-ui, claude, codex or grok.")
]
Names = Annotated[list[str], Parameter(show_default=False)]


@Parameter(name="*")
@dataclass(kw_only=True)
class AgentOptions:
    agent: Annotated[
        str, Parameter(help=f"{', '.join(AGENTS)}, or acp:COMMAND for any other that speaks ACP.")
    ] = "claude"
    model: Annotated[str | None, Parameter(help="The model, by the agent's name for it.")] = None
    permissions: Annotated[
        Permissions | None,
        Parameter(
            help="For tools that need approval. Default: ask, or allow in an isolated sandbox on a copy."
        ),
    ] = None
    mcp_config: Annotated[
        str | None, Parameter(help="A JSON file whose mcpServers the agent is to have.")
    ] = None
    agent_arg: Annotated[
        Names, Parameter(help="One more argument for the agent's CLI, as --agent-arg=WORD. Repeatable.")
    ] = field(default_factory=list)

    def build(self) -> Agent:
        settings: dict[str, Any] = {
            "model": self.model,
            "permissions": self.permissions,
            "extra_args": self.agent_arg,
        }
        settings["mcp_servers"] = {} if self.mcp_config is None else _read_mcp_config(self.mcp_config)
        if self.agent in AGENTS:
            return AGENTS[self.agent](**settings)
        try:
            command = shlex.split(self.agent[4:]) if self.agent.startswith("acp:") else []
        except ValueError as error:
            raise InvalidRequest(f"cannot read the command in --agent: {error}") from None
        if not command:
            raise InvalidRequest(f"--agent is {', '.join(AGENTS)} or acp:COMMAND, not {self.agent!r}")
        return Acp(command, **settings)


def _read_mcp_config(path: str) -> Any:
    try:
        config = json.loads(read_input(path))
    except (ValueError, RecursionError) as error:
        raise InvalidRequest(f"{path} is not valid JSON: {error}") from None
    if not isinstance(config, dict) or "mcpServers" not in config:
        raise InvalidRequest(f'{path} has no "mcpServers" object')
    return config["mcpServers"]


@Parameter(name="*")
@dataclass(kw_only=True)
class RunOptions:
    timeout: Annotated[str | None, Parameter(help="Stop a run after this long, such as 30m.")] = None
    idle_timeout: Annotated[
        str | None, Parameter(help="Stop it after this much silence. Default: 1h for an agent; 0 is off.")
    ] = None
    unwatched_timeout: Annotated[
        str | None, Parameter(help="Stop it after this long with no viewer on any host.")
    ] = None
    env: Annotated[Names, Parameter(help="NAME=VALUE, or NAME to pass on. Repeatable.")] = field(
        default_factory=list
    )
    secret: Annotated[Names, Parameter(help="The NAME of a variable to pass on and mask. Repeatable.")] = (
        field(default_factory=list)
    )
    workspace: Annotated[
        str | None,
        Parameter(
            help="A folder, or a git URL with any #REF. Default: this folder; with `serve`, an empty one."
        ),
    ] = None
    mount: Annotated[
        str | None, Parameter(help="A folder for the sandbox to work in itself, not a copy: PATH or PATH:ro.")
    ] = None
    setup: Annotated[
        Names, Parameter(help="A shell command to run in a new workspace first. Repeatable.")
    ] = field(default_factory=list)
    rm: Annotated[bool, Parameter(help="Destroy the sandbox and its copy once the patch is stored.")] = False
    sandbox: Annotated[
        str | None,
        Parameter(help=f"{KINDS}. Default: the thread's, or local."),
    ] = None
    sandbox_option: Annotated[
        Names, Parameter(help="NAME=VALUE, such as memory=2g or network=none. Repeatable.")
    ] = field(default_factory=list)
    keep_journal: Annotated[bool, Parameter(help="Keep the journal after the end, for `verify`.")] = False
    no_diff: Annotated[bool, Parameter(help="Take no patch of a git workspace.")] = False
    store: StoreUrl = None
    mirror: MirrorUrl = None

    def settings(self) -> Settings:
        if self.mount is not None and self.workspace is not None:
            raise InvalidRequest("give --workspace or --mount, not both")
        mount = self.mount and Mount(self.mount.removesuffix(":ro"), read_only=self.mount.endswith(":ro"))
        return Settings(
            sandbox=parse_sandbox(self.sandbox, self.sandbox_option),
            workspace=mount or self.workspace,
            setup=self.setup,
            rm=self.rm,
            env={
                name: value if given else None for name, given, value in (v.partition("=") for v in self.env)
            },
            secrets=self.secret,
            timeout=parse_duration("--timeout", self.timeout),
            idle_timeout=parse_duration("--idle-timeout", self.idle_timeout),
            unwatched_timeout=parse_duration("--unwatched-timeout", self.unwatched_timeout),
            keep_journal=self.keep_journal,
            diff=not self.no_diff,
        )
