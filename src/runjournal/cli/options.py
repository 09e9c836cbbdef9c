"""The options that say how runs are made, which `run`, `exec` and `serve` share."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from cyclopts import Parameter

from runjournal.agents.claude import Permissions
from runjournal.cli.common import StoreUrl, parse_duration
from runjournal.host.request import Settings

AgentName = Annotated[Literal["claude"], Parameter(help="Which agent.")]
Model = Annotated[str | None, Parameter(help="The model, by the agent's name for it.")]
PermissionsOption = Annotated[
    Permissions,
    Parameter(help="For tools that need approval. A run cannot ask, so `ask` denies and says so."),
]
Format = Annotated[
    str, Parameter(help="How the command's stdout is read: text, ag-ui, claude, codex or grok.")
]
Names = Annotated[list[str], Parameter(show_default=False)]


@Parameter(name="*")
@dataclass(kw_only=True)
class RunOptions:
    timeout: Annotated[str | None, Parameter(help="Stop a run after this long, such as 30m.")] = None
    idle_timeout: Annotated[
        str | None, Parameter(help="Stop it after this much silence. Default: 1h for an agent; 0 is off.")
    ] = None
    env: Annotated[Names, Parameter(help="NAME=VALUE, or NAME to pass on. Repeatable.")] = field(
        default_factory=list
    )
    secret: Annotated[Names, Parameter(help="The NAME of a variable to pass on and mask. Repeatable.")] = (
        field(default_factory=list)
    )
    workspace: Annotated[
        str | None,
        Parameter(help="The folder to work in. Default: this one; with `serve`, one for each thread."),
    ] = None
    sandbox: Annotated[Literal["local"], Parameter(help="Where it runs.")] = "local"
    keep_journal: Annotated[bool, Parameter(help="Keep the journal after the end, for `verify`.")] = False
    no_diff: Annotated[bool, Parameter(help="Take no patch of a git workspace.")] = False
    store: StoreUrl = None

    def settings(self) -> Settings:
        return Settings(
            workspace=self.workspace,
            env={
                name: value if given else None for name, given, value in (v.partition("=") for v in self.env)
            },
            secrets=self.secret,
            timeout=parse_duration("--timeout", self.timeout),
            idle_timeout=parse_duration("--idle-timeout", self.idle_timeout),
            keep_journal=self.keep_journal,
            diff=not self.no_diff,
        )
