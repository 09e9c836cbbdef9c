"""What a host needs from an agent: how to launch it."""

from typing import Protocol

from msgspec import Struct

from runjournal.talk import Brief, ToolSpec


class Turn(Struct, frozen=True, kw_only=True):
    """What an agent may need to know of the run that it is launched for."""

    isolated: bool
    # What it can change is a copy, or nothing.
    disposable: bool = False
    # It runs on this machine, as this user.
    local: bool = False
    # The conversation of the thread's last run by the same agent.
    session: str | None = None
    # The host's tools. A run is refused unless they are in the brief.
    tools: list[ToolSpec] = []
    # The variables of the host and of the run, secrets among them.
    env: dict[str, str] = {}

    def __repr__(self) -> str:
        return "Turn(…)"


class Launch(Struct, frozen=True, kw_only=True):
    """With no `brief`, the prompt is the command's whole stdin. All of this but `secrets` is stored."""

    argv: list[str]
    format: str
    # It makes the agent two-way, and `format` the name of a protocol.
    brief: Brief | None = None
    env: dict[str, str] = {}
    # A value of None takes the variable from the host's environment, if it is set there. "" withholds it.
    secrets: dict[str, str | None] = {}
    idle_timeout_s: float | None = None
    needs_prompt: bool = False
    # Whether the end of its stderr is an event even when it succeeds.
    reports_stderr: bool = False
    install_hint: str = ""


class Agent(Protocol):
    @property
    def name(self) -> str: ...

    def launch(self, turn: Turn) -> Launch:
        """Raises InvalidRequest if it cannot work in such a run."""
