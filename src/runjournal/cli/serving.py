"""The command that serves runs over HTTP."""

import asyncio
import ipaddress
import os
import shutil
from typing import Annotated

from cyclopts import Parameter

from runjournal.agents import Command
from runjournal.cli.common import parse_duration
from runjournal.cli.options import AgentOptions, Format, Names, RunOptions
from runjournal.cli.terminal import say
from runjournal.errors import InvalidRequest, SandboxUnreachable
from runjournal.home import home_path
from runjournal.host import Host
from runjournal.host.observer import logger
from runjournal.host.request import Request
from runjournal.host.settings import OnBusy
from runjournal.sandboxes import connections


def serve(
    command: Annotated[
        Names | None,
        Parameter(name="CMD", help="After `--`: a command that gets each prompt on stdin."),
    ] = None,
    /,
    *,
    host: Annotated[str, Parameter(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Parameter(help="The port; 0 picks a free one.")] = 8420,
    token: Annotated[
        str | None,
        Parameter(help="What clients must send. Default: $RUNJOURNAL_TOKEN, or one in the state folder."),
    ] = None,
    origin: Annotated[Names | None, Parameter(help="Another site whose pages may call. Repeatable.")] = None,
    max_running: Annotated[int | None, Parameter(help="How many agents run at once. The rest wait.")] = None,
    on_busy: Annotated[
        OnBusy,
        Parameter(help="Whether a prompt for a busy thread is refused or replaces its run."),
    ] = "error",
    heartbeat: Annotated[str, Parameter(help="The time between heartbeats on a stream.")] = "15s",
    otel: Annotated[bool, Parameter(help="Make OpenTelemetry spans.")] = False,
    agent_options: AgentOptions | None = None,
    format: Format = "text",
    options: RunOptions | None = None,
) -> None:
    """Serve runs over HTTP to TanStack AI and AG-UI clients. When it stops, its agents work on."""
    from runjournal.server import bearer_token, create_app, logs, process

    options, agent_options = options or RunOptions(), agent_options or AgentOptions()
    if format != "text" and not command:
        raise InvalidRequest("--format is for a command; give one after `--`")
    if command and agent_options != AgentOptions():
        raise InvalidRequest(
            "--agent, --model, --permissions and the like are for an agent, not for a command"
        )
    logs.log_to_stderr()
    if command and not (options.workspace or options.mount) and options.sandbox in (None, "local"):
        command = _findable(command)
    settings = options.settings()
    settings["agent"] = Command(command, format=format) if command else agent_options.build()
    runs = Host(store=options.store, mirror=options.mirror, max_running=max_running, **settings)
    # A setting that every run would be refused for is refused now.
    asyncio.run(_try(Request("prompt", "thread", runs.settings, {})))
    token_file = home_path() / "token"
    given = (os.environ.get("RUNJOURNAL_TOKEN") or None) if token is None else token
    app = create_app(
        runs,
        auth=bearer_token(process.kept_token(token_file) if given is None else given),
        origins=origin or (),
        on_busy=on_busy,
        heartbeat=parse_duration("--heartbeat", heartbeat) or 0,
        tracing=otel,
    )

    with process.listen(host, port) as listener:

        def ready() -> None:
            address, bound, *_ = listener.getsockname()
            say(f"runjournal is serving on http://{f'[{address}]' if ':' in address else address}:{bound}")
            # A token that was given may be a shared secret, and a container's terminal is often a log.
            own = process.kept_token(token_file) if given is None else None
            say(f"The console is at {process.console_link(address, bound, own)}")
            if given is None:
                say(f"Clients send `Authorization: Bearer TOKEN`. The token is in {token_file}")
            if not ipaddress.ip_address(address).is_loopback:
                say("This is plain HTTP beyond this machine. Put a TLS proxy in front of it.")

        process.serve(app, listener, ready)


async def _try(request: Request) -> None:
    async with connections():
        try:
            await request.specs(None)
        except SandboxUnreachable as error:
            logger.warning("%s", error)


def _findable(command: list[str]) -> list[str]:
    """Each thread works in a folder of its own, where a relative path leads nowhere."""
    program, *arguments = command
    program = os.path.abspath(program) if "/" in program else program
    if not shutil.which(program):
        logger.warning("command not found, or not executable: %s", program)
    for number, argument in enumerate(arguments, 1):
        if not os.path.isabs(argument) and os.path.isfile(argument):
            logger.warning("argument %d is a file here, but runs work elsewhere; give its full path", number)
    return [program, *arguments]
