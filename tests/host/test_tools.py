"""The host's own tools, as a scripted agent calls them."""

import asyncio
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest

from runjournal import Caller, Host, Tool, ToolError, idempotent
from runjournal.agents import Gemini
from runjournal.errors import InvalidSetting
from runjournal.host import driver, duties
from tests.support.hosting import sh
from tests.support.processes import Gate, eventually, processes_of
from tests.support.puppets import puppet

pytestmark = pytest.mark.anyio


@dataclass
class Point:
    x: int
    y: int = 0


def move(point: Point, by: int = 1, *, caller: Caller) -> dict[str, object]:
    """Move a point."""
    return {"x": point.x + by, "for": caller.owner}


async def results(run):
    await run.ended()
    return [(m.content, m.error is not None) for m in await run.transcript() if m.role == "tool"]


def test_a_function_is_described_by_its_types():
    spec = Tool(move).spec
    assert (spec.name, spec.description) == ("move", "Move a point.")
    assert spec.schema["properties"] == {
        "point": {"$ref": "#/$defs/Point"},
        "by": {"type": "integer", "default": 1},
    }
    assert (spec.schema["required"], list(spec.schema["$defs"])) == (["point"], ["Point"])
    assert list(Tool(partial(move, by=2), name="jump").spec.schema["properties"]) == ["point"]


def untyped(x): ...
def variadic(*xs: int): ...
def opaque(x: asyncio.Lock): ...


@pytest.mark.parametrize(
    "tools", [[untyped], [variadic], [opaque], [lambda: 1], [move, move], move, ["move"]]
)
def test_what_cannot_be_a_tool_is_refused_at_once(tools):
    with pytest.raises(InvalidSetting):
        Host(tools=tools)


async def test_calls_and_their_failures_reach_the_agent_and_a_replay_agrees():
    async def refuse() -> None:
        raise ToolError("No such ticket.")

    def crash() -> None:
        raise OSError("postgresql://user:password@db")

    troubles = []
    steps = ['move {"point": {"x": 1}}', 'move {"point": 1}', "refuse", "crash", "absent"]
    async with Host(agent=puppet(), tools=[move, refuse, crash], on_trouble=troubles.append) as host:
        run = await host.start("\n".join(f"call {step}" for step in steps), owner="o", keep_journal=True)
        assert await results(run) == [
            ('{"x":2,"for":"o"}', False),
            ("Not run. The arguments are not valid: Expected `object`, got `int` - at `$.point`", True),
            ("No such ticket.", True),
            ("The tool failed with OSError.", True),
            ("There is no such tool.", True),
        ]
        assert (await run.verify()).pending == 0
    assert [type(error) for error in troubles] == [OSError]


async def test_a_secret_passes_through_a_call_and_is_not_stored(home):
    given = []

    def check(token: str) -> str:
        given.append(token)
        return f"{token} is valid"

    async with Host(agent=puppet(), tools=[check], secrets={"TOKEN": "hunter2-hunter2"}) as host:
        run = await host.start('call check {"token": "hunter2-hunter2"}')
        assert (await results(run), given) == ([("*** is valid", False)], ["hunter2-hunter2"])
        assert not [
            path for path in home.glob("runs.db*") if path.is_file() and b"hunter2" in path.read_bytes()
        ]


@pytest.mark.parametrize("repeatable", [False, True])
async def test_a_call_that_a_takeover_cuts_is_repeated_only_if_that_is_safe(monkeypatch, repeatable):
    monkeypatch.setattr(driver, "_CALL_GRACE_S", 0)
    calls, begun = [], asyncio.Event()

    async def charge(caller: Caller) -> str:
        calls.append(caller.call_id)
        if not begun.is_set():
            begun.set()
            await asyncio.Future()
        return "charged"

    tools = [idempotent(charge) if repeatable else charge]
    async with Host(agent=puppet(), tools=tools) as first:
        await first.start("call charge", run_id="r")
        await begun.wait()
    async with Host(tools=tools) as second:
        [(text, failed)] = await results(await second.get("r"))
    if repeatable:
        assert (text, failed, calls) == ("charged", False, calls[:1] * 2)
    else:
        assert ("its outcome is unknown" in text, failed, len(calls)) == (True, True, 1)


async def test_a_host_that_shuts_down_lets_a_short_call_finish():
    begun = asyncio.Event()

    async def charge() -> str:
        begun.set()
        while first.is_open:
            await asyncio.sleep(0.01)
        return "charged"

    async with Host(agent=puppet(), tools=[charge]) as first:
        await first.start("call charge", run_id="r")
        await begun.wait()
    async with Host(tools=[charge]) as second:
        assert await results(await second.get("r")) == [("charged", False)]


async def test_a_host_that_lacks_the_tool_leaves_the_call_to_one_that_has_it(monkeypatch):
    async with Host(agent=puppet(), tools=[move]) as first:
        for name in ("served", "unserved"):
            await first.start(f'gate {name}\ncall move {{"point": {{"x": 1}}}}', run_id=name)
            await eventually(Gate(name).reached)
    async with Host() as lacking:
        Gate("served").open()
        run = await lacking.get("served")
        while (await run.refresh()).events < 5 or (await lacking.stats()).driving > 1:
            await asyncio.sleep(0.01)
        async with Host(tools=[move]):
            assert await results(run) == [('{"x":2,"for":""}', False)]
        monkeypatch.setattr(duties, "TOOL_WAIT_S", 0.1)
        Gate("unserved").open()
        assert await results(await lacking.get("unserved")) == [("Not run. No host has this tool now.", True)]


async def test_an_agent_that_cannot_carry_tools_refuses_at_the_start():
    async with Host(tools=[move]) as host:
        for agent in (Gemini(), sh("true")):
            with pytest.raises(InvalidSetting, match="cannot call host tools"):
                await host.start("hello", agent=agent)
        with pytest.raises(InvalidSetting, match="some of its host's"):
            await host.start("hello", tools=[Tool(move, name="other")])
        assert await host.runs() == []
        assert (await (await host.start(agent=sh("true"), tools=[])).ended()).status == "completed"


@pytest.mark.parametrize("tools", [[], ["charge"]], ids=["lacking it", "with it"])
@pytest.mark.parametrize("fate", ["cancelled", "failed"])
async def test_no_call_is_begun_for_a_run_that_is_cancelled_or_whose_agent_is_dead(home, tools, fate):
    calls = []

    def charge() -> None:
        calls.append(1)

    async with Host(agent=puppet(), tools=[charge], adopt=False) as first:
        run = await first.start("gate gate\ncall charge", run_id="r")
        await eventually(Gate().reached)
    Gate().open()
    await eventually(lambda: b"sdk_call" in Path(run.journal().journal).read_bytes())
    if fate == "failed":
        next(p for p in processes_of(home) if p.cmdline()[-1].endswith("puppet.py")).kill()
        await eventually(lambda: not processes_of(home))
    async with Host(tools=[charge] * len(tools), adopt=False) as second:
        run = await second.get("r")
        assert (await (run.cancel() if fate == "cancelled" else run.ended())).status == fate
    assert calls == []


async def test_a_tool_that_exits_or_awaits_what_was_cancelled_has_failed():
    async def cancelled() -> None:
        raise asyncio.CancelledError

    def exits() -> None:
        raise SystemExit

    async with Host(agent=puppet(), tools=[cancelled, exits], on_trouble=lambda _: None) as host:
        run = await host.start("call cancelled\ncall exits")
        assert await results(run) == [("The tool failed with RuntimeError.", True)] * 2
