"""Messages to a working agent, and the ends of a conversation."""

import asyncio
from contextlib import aclosing
from pathlib import Path

import pytest

from runjournal import Host
from runjournal.agents import Acp
from runjournal.errors import InvalidRequest, NotListening, SandboxUnreachable, StoreUnreachable, TooLarge
from runjournal.host import follower, inbox
from runjournal.limits import PROMPT_BYTES
from runjournal.stores import SQLiteStore
from tests.support.hosting import events_of, sh
from tests.support.processes import Gate, eventually, journal_files, processes_of
from tests.support.puppet import COMMAND
from tests.support.puppets import puppet, stdin_read

pytestmark = pytest.mark.anyio


def prompts():
    return [m["params"]["prompt"][0]["text"] for m in stdin_read() if m.get("method") == "session/prompt"]


async def said(run):
    return [(message.role, message.content) for message in await run.transcript()]


async def test_messages_reach_the_agent_in_order_and_once_through_any_host():
    gate = Gate()
    async with Host(agent=Acp(COMMAND), keep_journal=True) as first:
        run = await first.start("gate gate", run_id="r")
        await run.send("one", message_id="m")
        await eventually(gate.reached)
    async with Host(adopt=False) as second:
        run = await second.get("r")
        await run.send("one", message_id="m")
        await run.send("two")
        gate.open()
        await events_of(run)
        assert prompts() == ["gate gate", "one", "two"]
        assert await said(run) == [
            *[("user", text) for text in prompts()],
            ("assistant", "one"),
            ("assistant", "two"),
        ]
        assert (run.info.usage.input_tokens, (await run.verify()).pending) == (300, 0)


async def test_a_message_that_races_the_end_of_the_turn_is_delivered_or_refused(home):
    class Racing(SQLiteStore):
        async def commit(self, commit):
            if commit.closes_inbox_at == 1:
                await self.append(commit.key, b'{"type":"message","text":"just in time"}', None)
            status = await super().commit(commit)
            if commit.closes_inbox_at:
                with pytest.raises(NotListening, match="start a new run in its thread 't'"):
                    await run.send("too late")
                refused.set()
            return status

    store, refused = Racing(None), asyncio.Event()
    await store.open()
    async with Host(agent=puppet(), store=store) as host:
        run = await host.start("first", thread_id="t")
        assert (await run.wait()).text == "just in time"
    await store.aclose()
    assert (refused.is_set(), prompts()) == (True, ["first", "just in time"])


async def test_a_message_that_cannot_be_delivered_is_refused():
    async with Host(agent=puppet()) as host:
        run = await host.start("gate gate")
        for bad, error in (
            ("", InvalidRequest),
            (" \n", InvalidRequest),
            ("x" * (PROMPT_BYTES + 1), TooLarge),
        ):
            with pytest.raises(error):
                await run.send(bad)
        with pytest.raises(NotListening, match="is a command"):
            await (await host.start(agent=sh("sleep 60"))).send("hello")
        Gate().open()
        before = await events_of(run)
        with pytest.raises(NotListening, match="has ended"):
            await run.send("hello")
        assert (await events_of(run), prompts()) == (before, ["gate gate"])


async def test_any_text_arrives_as_it_was_written_and_no_secret_is_stored(home):
    secret = 'sk-"quoted"\\-0123456789abcdef'
    awkward = f"{secret} \ufdd0s0; \ufdd0t0; \u2028 \x00 $(x) '\" \\u0000 한글"
    prompt = f"gate gate\nsay {awkward} {'x' * 300_000}"
    async with Host(agent=puppet(), secrets={"TOKEN": secret}) as first:
        await (await first.start(prompt, run_id="r")).started()
    async with Host() as second:
        run = await second.get("r")
        await run.send(awkward)
        Gate().open()
        await run.ended()
        shown = [text for role, text in await said(run) if role == "user"]
        stored = b"".join(path.read_bytes() for path in home.glob("runs.db*") if path.is_file())
    assert prompts() == [prompt, awkward]
    assert shown == [text.replace(secret, "***") for text in prompts()]
    assert b"0123456789abcdef" not in stored


async def test_a_cancel_asks_first_and_keeps_what_the_turn_cost(home):
    async with Host(agent=puppet()) as host:
        run = await host.start("gate gate")
        await eventually(Gate().reached)
        await run.send("never")
        info = await run.cancel()
    assert (info.status, info.usage.input_tokens) == ("cancelled", 100)
    assert [line["method"] for line in stdin_read()[2:]] == ["session/prompt", "session/cancel"]
    assert (processes_of(home), journal_files(home)) == ([], [])


async def test_an_agent_that_ignores_the_request_is_killed(home, monkeypatch):
    monkeypatch.setattr(follower, "HALT_S", 0.1)
    async with Host(agent=puppet()) as host:
        run = await host.start("deaf\ngate gate")
        await eventually(Gate().reached)
        assert (await run.cancel()).status == "cancelled"
    assert (processes_of(home), journal_files(home)) == ([], [])


async def test_an_agent_that_exits_during_its_turn_has_failed(home):
    async with Host(agent=puppet()) as host:
        result = await (await host.start("exit 0")).wait()
    assert (result.error.message, processes_of(home)) == ("grok exited without reporting a result", [])


async def test_a_turn_that_ended_in_time_is_not_a_timeout_for_lack_of_a_host(home):
    gate = Gate()
    async with Host(agent=puppet(), timeout=3) as first:
        await first.start("gate gate\nsay done", run_id="r")
        await eventually(gate.reached)
    gate.open()
    await eventually(lambda: not processes_of(home))
    assert list(Path(home).glob("journals/*/*.timeout"))
    async with Host() as second:
        result = await (await second.get("r")).wait()
    assert (result.status, result.text) == ("completed", "done")


async def test_a_text_that_only_begins_like_a_secret_arrives_whole():
    prompt = "say https://api.example.com/docs"
    async with Host(
        agent=puppet(), secrets={"HOOK": "https://api.example.com/hook/1", "KEY": f"{Path.cwd()}/k"}
    ) as host:
        await (await host.start(prompt)).ended()
    assert (prompts(), stdin_read()[1]["params"]["cwd"]) == ([prompt], str(Path.cwd()))


async def test_a_host_that_cannot_look_up_a_secret_refuses_only_a_text_that_may_hold_it():
    secret = "sk-0123456789abcdefghijklmn"
    async with Host(agent=puppet(), max_running=1) as full, Host(adopt=False) as other:
        await full.start("gate gate")
        for name, value in (("long", secret), ("short", "hunter2")):
            await full.start("hello", run_id=name, secrets={"KEY": value})
        for name, text in (("long", f"use {secret}."), ("short", "anything")):
            with pytest.raises(SandboxUnreachable, match="may hold a secret"):
                await (await other.get(name)).send(text)
        await (run := await other.get("long")).send("an ordinary message, longer than a secret")
        Gate().open()
        assert (await run.wait()).text == "an ordinary message, longer than a secret"


async def test_a_cancel_ends_a_run_whose_inbox_cannot_be_written(monkeypatch, home):
    async def full(*_):
        raise SandboxUnreachable("no space left")

    async with Host(agent=puppet(), on_trouble=lambda _: None) as host:
        run = await host.start("ask build")
        await run.waiting()
        monkeypatch.setattr(inbox, "deliver", full)
        await run.approve()
        assert (await run.cancel()).status == "cancelled"
    assert processes_of(home) == []


async def test_a_cancel_whose_request_to_stop_lost_its_reply_still_ends_the_run():
    class Lossy(SQLiteStore):
        async def append(self, key, data, name):
            await super().append(key, data, name)
            # The turn ends, which would close the inbox, with this entry never taken.
            Gate().open()
            await eventually(
                lambda: any(b"end_turn" in path.read_bytes() for path in Path("..").glob("**/*.ndjson"))
            )
            raise StoreUnreachable("no reply")

    async with aclosing(Lossy(None)) as store:
        await store.open()
        async with Host(agent=puppet(), store=store, on_trouble=lambda _: None) as host:
            run = await host.start("gate gate")
            await eventually(Gate().reached)
            assert (await run.cancel()).status == "cancelled"
