"""Commands that start a run."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated

from cyclopts import Parameter

from runjournal.agents import Agent, Command
from runjournal.cli.common import Json, exit_status, read_input, read_prompt
from runjournal.cli.options import AgentOptions, Format, RunOptions
from runjournal.cli.session import Session
from runjournal.cli.terminal import complain, say
from runjournal.cli.watching import follow
from runjournal.errors import InvalidRequest, StoreUnreachable, UnknownRun
from runjournal.host import Host, Run
from runjournal.host.placing import HERE, is_this_machine
from runjournal.host.settings import Settings
from runjournal.sandboxes import sandbox_at
from runjournal.stores import store_from_url
from runjournal.workspaces import is_git_url


@Parameter(name="*")
@dataclass(kw_only=True)
class Options(RunOptions):
    id: Annotated[
        str | None, Parameter(help="The run's id. The same id and request again joins that run.")
    ] = None
    thread: Annotated[str | None, Parameter(help="The thread to add the run to.")] = None
    continue_: Annotated[bool, Parameter(name="--continue", help="Add it to this folder's last thread.")] = (
        False
    )
    detach: Annotated[bool, Parameter(help="Print the run's id and return once it has started.")] = False
    json: Json = False


def run(
    prompt: Annotated[str, Parameter(help='What to do. "-" reads it from stdin.')],
    /,
    *,
    agent_options: AgentOptions | None = None,
    options: Options | None = None,
) -> int:
    """Run an agent on a prompt. Ctrl-C cancels it; anything else that ends this command does not."""
    agent = (agent_options or AgentOptions()).build()
    return asyncio.run(_start(read_prompt(prompt), agent, options or Options()))


def execute(
    command: Annotated[list[str], Parameter(name="CMD", help="The command and its arguments, after `--`.")],
    /,
    *,
    format: Format = "text",
    stdin: Annotated[str | None, Parameter(help='A file for its stdin, or "-". Default: empty.')] = None,
    options: Options | None = None,
) -> int:
    """Run any command. Ctrl-C cancels it; anything else that ends this command does not."""
    data = b"" if stdin is None else read_input(stdin)
    return asyncio.run(_start(data, Command(command, format=format), options or Options()))


async def _start(prompt: str | bytes, agent: Agent, options: Options) -> int:
    settings = options.settings()
    settings["agent"] = agent
    if options.detach and not store_from_url(options.store).durable:
        raise InvalidRequest("--detach needs a store that outlives this command")
    session = Session(options.store, options.mirror)
    interrupted = asyncio.Event()
    session.on_interrupt = interrupted.set

    async def cancel_when_interrupted(run: Run) -> None:
        await interrupted.wait()
        while True:
            try:
                await run.cancel(wait=False)
                return
            except StoreUnreachable as error:
                complain(f"cannot cancel yet: {error}")
                await asyncio.sleep(1)

    async def work() -> int:
        thread_id = await _thread(session.host, agent, options)
        await _default_place(session.host, thread_id, settings)
        run = session.run = await session.host.start(
            prompt, run_id=options.id, thread_id=thread_id, **settings
        )
        if run.joined:
            info = run.info
            began = f"{info.created_at.astimezone():%Y-%m-%d %H:%M} in {info.workspace}"
            complain(f"joining run {run.id}, which began {began} and is {info.status}; nothing new starts")
            if options.mirror and not info.mirror_url:
                complain("it was started with no mirror, and is not mirrored")
        cancel = asyncio.create_task(cancel_when_interrupted(run))
        try:
            if options.detach:
                return await _detach(run)
            status = await follow(session, run, None, json=options.json)
            # The run is over, so Ctrl-C has only this wait to end.
            session.on_interrupt = None
            if run.info.mirror_url and not await run.mirrored():
                complain(
                    "the mirror does not have the whole run; `runjournal sweep --mirror URL` tries again"
                )
            return status
        finally:
            cancel.cancel()

    return await session.hold(work)


async def _thread(host: Host, agent: Agent, options: Options) -> str | None:
    if not options.continue_:
        return options.thread
    if options.thread is not None:
        raise InvalidRequest("give --thread or --continue, not both")
    if options.id is not None:
        # A repeated command joins its run, although the folder's last thread may have changed.
        with suppress(UnknownRun):
            return (await host.get(options.id)).thread_id
    folder = options.workspace or (options.mount or ".").removesuffix(":ro")
    for last in await host.runs(workspace="." if is_git_url(folder) else folder, agent=agent, limit=1):
        return last.thread_id
    raise InvalidRequest(f"there is no earlier {agent.name} run in this folder to continue")


async def _default_place(host: Host, thread_id: str | None, settings: Settings) -> None:
    """A thread goes on in its sandbox, and any sandbox but this machine begins with a copy of this folder."""
    last = await host.runs(thread_id=thread_id, limit=1) if thread_id else []
    place = last[0].place if last else None
    if place and not settings["sandbox"]:
        settings["sandbox"] = sandbox_at(place)
    sandbox = settings["sandbox"]
    if sandbox and not is_this_machine(sandbox) and not settings["workspace"]:
        mounted = place and not place.own and sandbox.reaches(place) and place.kind != "local"
        settings["workspace"] = None if mounted and not last[0].info.sandbox_removed else HERE


async def _detach(run: Run) -> int:
    info = await run.started()
    say(run.id)
    if info.error and info.error.code == "start-failed":
        complain(info.error.message)
        return exit_status(info)
    return 0
