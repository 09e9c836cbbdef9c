"""Commands that answer and steer a working agent."""

from collections.abc import Awaitable, Callable
from typing import Annotated

from cyclopts import Parameter

from runjournal.cli.common import Owner, RunId, StoreUrl, gist, read_prompt
from runjournal.cli.options import Names
from runjournal.cli.session import Session
from runjournal.cli.terminal import one_line, say
from runjournal.errors import InvalidRequest
from runjournal.host import Run

ApprovalId = Annotated[
    str | None, Parameter(name="APPROVAL", help="Its id, as `show` lists it. Default: the only open one.")
]


async def approve(
    run_id: RunId,
    approval: ApprovalId = None,
    /,
    *,
    answer: Annotated[
        Names | None, Parameter(help="An option's number, or text. One for each question.")
    ] = None,
    owner: Owner = "",
    store: StoreUrl = None,
) -> int:
    """Let a waiting agent run its tool, or answer its questions."""

    async def act(run: Run) -> str:
        from runjournal.cli.asking import chosen

        given = _checked(approval, "--answer")
        asked = [each.questions for each in await run.approvals() if given in (None, each.id)]
        if len(asked) == 1 and len(asked[0]) != len(answer or ()):
            raise InvalidRequest(f"that approval has {len(asked[0])} questions; give --answer once for each")
        answers = list(map(chosen, asked[0], answer or ())) if len(asked) == 1 else answer or ()
        done = await run.approve(given, answers=answers)
        return (
            f"answered {done.id}" if done.questions else f"approved {done.id}: {done.tool} {gist(done.input)}"
        )

    return await _tell(run_id, owner, store, act)


async def deny(
    run_id: RunId,
    approval: ApprovalId = None,
    /,
    *,
    reason: Annotated[str, Parameter(help="What to tell the agent.", show_default=False)] = "",
    owner: Owner = "",
    store: StoreUrl = None,
) -> int:
    """Refuse a waiting agent its tool, or decline its questions."""

    async def act(run: Run) -> str:
        done = await run.deny(_checked(approval, "--reason"), reason=reason)
        return f"denied {done.id}: {done.tool} {gist(done.input)}"

    return await _tell(run_id, owner, store, act)


async def send(
    run_id: RunId,
    text: Annotated[str, Parameter(help='The message. "-" reads it from stdin.')],
    /,
    *,
    owner: Owner = "",
    store: StoreUrl = None,
) -> int:
    """Send a message to a working agent."""
    text = read_prompt(text)

    async def act(run: Run) -> str:
        await run.send(text)
        return "sent"

    return await _tell(run_id, owner, store, act)


def _checked(approval: str | None, option: str) -> str | None:
    if approval is not None and not approval.isdecimal():
        raise InvalidRequest(f"an approval's id is a number; for text, use {option}")
    return approval


async def _tell(run_id: str, owner: str, store: str | None, act: Callable[[Run], Awaitable[str]]) -> int:
    session = Session(store)

    async def work() -> int:
        say(f"{run_id}: {one_line(await act(await session.host.get(run_id, owner=owner)), 200)}")
        return 0

    return await session.hold(work)
