"""What every sandbox must do, and that it does what it declares."""

import asyncio
import os
import shlex
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager
from pathlib import Path
from typing import Any

import pytest
from msgspec.structs import replace

from runjournal import Host, Run
from runjournal.agents import Acp, Command
from runjournal.events import TextMessageContent
from runjournal.records import Place
from runjournal.sandboxes import Copy, Empty, Output, Progress, Sandbox, Shell, connections

_PATIENCE_S = 60
ALL_BYTES = bytes(range(256))

# An ACP agent that needs nothing but `sh`. It asks once, and says back the answer.
ASKS = r"""say() { printf '%s\n' "$1"; }
read -r _; say '{"id":1,"result":{}}'; read -r _; say '{"id":2,"result":{"sessionId":"s"}}'; read -r _
say '{"id":9,"method":"session/request_permission","params":{"toolCall":{"toolCallId":"c"},"options":[]}}'
read -r _; say '{"id":3,"result":{"stopReason":"end_turn"}}'; cat"""


class _Polled:
    """The same sandbox, declaring nothing that would let a host follow a journal."""

    def __init__(self, inner: Any) -> None:
        self._inner = inner

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    @property
    def capabilities(self) -> Any:
        return replace(self._inner.capabilities, killable_processes=False, host_filesystem=False)

    def stream(self, script: str) -> AsyncGenerator[bytes, None]:
        raise AssertionError("a sandbox that cannot kill a follower was asked for one")

    async def acquire(self, place: Place, run: str, progress: Progress, *, fresh: bool) -> Any:
        return _Polled(await self._inner.acquire(place, run, progress, fresh=fresh))

    async def connect(self, place: Place) -> Any:
        return _Polled(await self._inner.connect(place))


async def _quiet(text: str) -> None: ...


@asynccontextmanager
async def acquired(sandbox: Sandbox) -> AsyncIterator[tuple[Place, Shell]]:
    place = await sandbox.place(Empty(), None)
    try:
        yield place, await sandbox.acquire(place, "run", _quiet, fresh=True)
    finally:
        await sandbox.release(place, "run", destroy=True)


@asynccontextmanager
async def hosted(sandbox: Sandbox, folder: Path, *, last: bool = True) -> AsyncIterator[Host]:
    """The `last` host removes every run, and with them their places."""
    troubles: list[Exception] = []
    async with Host(
        store=folder / "runs.db", sandbox=sandbox, workspace=Empty(), on_trouble=troubles.append
    ) as host:
        try:
            yield host
        finally:
            for run in await host.runs() if last else ():
                await run.cancel()
                await run.remove()
    assert troubles == []


def sh(script: str) -> Command:
    return Command(["sh", "-c", script])


async def first_text(run: Run) -> TextMessageContent:
    async with aclosing(run.events()) as events:
        return await anext(event async for event in events if isinstance(event, TextMessageContent))


async def until(shell: Shell, condition: str) -> None:
    while (await shell.run(condition)).exit_code:
        await asyncio.sleep(0.02)


def beating(place: Place) -> tuple[str, str]:
    """A script that works for as long as it lives, and a condition that holds once it has stopped."""
    beat = shlex.quote(f"{place.workdir}/beat")
    return f"while :; do : >{beat}; sleep 0.02 || sleep 1; done", f"rm -f {beat}; sleep 1; [ ! -e {beat} ]"


def case(check: Callable[[Sandbox, Path], Awaitable[None]], modes: tuple[str, ...] = ("as declared",)) -> Any:
    @pytest.mark.parametrize("mode", modes)
    def test(self: "SandboxContract", sandbox: Any, tmp_path: Path, mode: str) -> None:
        async def main() -> None:
            async with connections(), asyncio.timeout(_PATIENCE_S):
                await check(_Polled(sandbox) if mode == "polled" else sandbox, tmp_path)

        asyncio.run(main())

    return test


def in_both_modes(check: Callable[[Sandbox, Path], Awaitable[None]]) -> Any:
    return case(check, ("as declared", "polled"))


class SandboxContract:
    """Give the subclass a pytest fixture `sandbox`. All that the suite makes there, it destroys."""

    @case
    @staticmethod
    async def test_a_script_gets_and_gives_exact_bytes(sandbox: Sandbox, folder: Path) -> None:
        async with acquired(sandbox) as (_, shell):
            data, awkward = ALL_BYTES * 8000, 'it\'s "$(x)" `y` \\ %s \n 한'
            assert await shell.run("cat; echo no >&2; exit 3", data) == Output(3, data, b"no\n")
            assert await shell.run("cat") == Output(0, b"")
            assert await shell.run("echo unread", b"echo ran\n" * 100_000) == Output(0, b"unread\n")
            assert (await shell.run(f"printf %s {shlex.quote(awkward)}")).stdout == awkward.encode()
            outputs = await asyncio.gather(*(shell.run(f"echo {n}") for n in range(24)))
            assert [int(output.stdout) for output in outputs] == list(range(24))

    @case
    @staticmethod
    async def test_what_it_declares_of_followers_is_true(sandbox: Sandbox, folder: Path) -> None:
        async with acquired(sandbox) as (place, shell):
            if shell.capabilities.background_processes and shell.capabilities.killable_processes:
                given = [data async for data in shell.stream("echo no >&2; printf 'a\\0\\377'")]
                assert b"".join(given) == b"a\0\xff"
                script, stopped = beating(place)
                async with aclosing(shell.stream(f"trap '' TERM; ({script}) & echo up; wait")) as stream:
                    assert await anext(stream) == b"up\n"
                    await until(shell, f"! {{ {stopped}; }}")
                await until(shell, stopped)

    @case
    @staticmethod
    async def test_what_it_declares_of_files_is_true(sandbox: Sandbox, folder: Path) -> None:
        async with acquired(sandbox) as (place, shell):
            assert sandbox.reaches(place) and not sandbox.reaches(replace(place, kind="another"))
            assert await sandbox.place(None, place) == place != await sandbox.place(Empty(), None)
            path, token = f"{place.workdir}/file", os.urandom(8).hex()
            await shell.run(f"echo {token} >{shlex.quote(path)}")
            if shell.capabilities.host_filesystem:
                assert Path(path).read_text() == f"{token}\n"
            await sandbox.release(place, "run", destroy=False)
            shell = await sandbox.acquire(place, "next", _quiet, fresh=False)
            if shell.capabilities.durable_filesystem:
                assert (await shell.run(f"cat {shlex.quote(path)}")).stdout == f"{token}\n".encode()
            await sandbox.release(place, "next", destroy=True)

    @case
    @staticmethod
    async def test_what_it_declares_of_isolation_is_true(sandbox: Sandbox, folder: Path) -> None:
        (private := folder / "private").write_text("the host's")
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("HOSTS_OWN", "the host's")
            async with hosted(sandbox, folder) as host:
                agent = sh(f"env; cat {shlex.quote(str(private))} /proc/{os.getpid()}/environ; true")
                text = (await (await host.start(agent=agent, env={"GIVEN": "yes"})).wait()).text
        assert "GIVEN=yes\n" in text and not (sandbox.isolated and "the host's" in text)

    @in_both_modes
    @staticmethod
    async def test_a_run_gives_its_exact_output_and_exit_code(sandbox: Sandbox, folder: Path) -> None:
        text = "".join(f"{n} 한글 😀 \r\n" for n in range(50_000)) + "no end"
        async with hosted(sandbox, folder) as host:
            result = await (await host.start(text, agent=sh("cat; echo why >&2; exit 3"))).wait()
        assert (result.text == text, result.exit_code) == (True, 3)
        assert result.error and result.error.message.endswith("why")

    @in_both_modes
    @staticmethod
    async def test_the_agent_outlives_its_host_and_the_next_gives_the_rest(
        sandbox: Sandbox, folder: Path
    ) -> None:
        async with hosted(sandbox, folder, last=False) as host:
            run = await host.start(
                agent=sh("echo one; until [ -e go ]; do sleep 0.02 || sleep 1; done; echo two")
            )
            seen = await first_text(run)
        await (await sandbox.connect(run.place)).run(f": >{shlex.quote(run.place.workdir)}/go")
        async with hosted(sandbox, folder) as host:
            run = await host.get(run.id)
            rest = [
                event.delta async for event in run.events(seen.id) if isinstance(event, TextMessageContent)
            ]
            assert (rest, run.status, run.info.epoch) == (["two\n"], "completed", 2)

    @in_both_modes
    @staticmethod
    async def test_an_answer_reaches_a_two_way_agent(sandbox: Sandbox, folder: Path) -> None:
        async with hosted(sandbox, folder) as host:
            run = await host.start("go", agent=Acp(["sh", "-c", ASKS], permissions="ask"))
            await run.approve(*await run.waiting())
            assert (await run.ended()).status == "completed"

    @in_both_modes
    @staticmethod
    async def test_a_cancel_stops_all_that_the_agent_began(sandbox: Sandbox, folder: Path) -> None:
        async with hosted(sandbox, folder) as host:
            script = "(while :; do : >beat; sleep 0.02 || sleep 1; done) & echo up; wait"
            await first_text(run := await host.start(agent=sh(script), thread_id="t"))
            assert (await run.cancel()).status == "cancelled"
            after = await host.start(agent=sh("rm -f beat; sleep 1; ls"), thread_id="t")
            assert ((await after.wait()).text, after.status) == ("", "completed")

    @case
    @staticmethod
    async def test_a_thread_keeps_its_copy_and_a_late_release_spares_its_next_run(
        sandbox: Sandbox, folder: Path
    ) -> None:
        (source := folder / "source").mkdir()
        (source / "é file").write_text("copied\n")
        settings: dict[str, Any] = {
            "thread_id": "t",
            "workspace": Copy(source),
            "setup": ["echo set up >>log"],
        }
        async with hosted(sandbox, folder) as host:
            first = await host.start(agent=sh("echo first >>log"), **settings)
            await first.ended()
            second = await host.start(
                agent=sh("cat é* log; until [ -e go ]; do sleep 0.02 || sleep 1; done"), **settings
            )
            await first_text(second)
            await sandbox.release(first.place, first.journal().dir.rpartition("/")[2], destroy=False)
            await (await sandbox.connect(first.place)).run(f": >{shlex.quote(first.place.workdir)}/go")
            result = await second.wait()
        assert (result.status, result.text, os.listdir(source)) == (
            "completed",
            "copied\nset up\nfirst\n",
            ["é file"],
        )

    @in_both_modes
    @staticmethod
    async def test_a_place_that_is_destroyed_ends_its_threads_next_run_as_lost(
        sandbox: Sandbox, folder: Path
    ) -> None:
        async with hosted(sandbox, folder) as host:
            first = await host.start(agent=sh("touch made"), thread_id="t")
            while not (await first.refresh()).ended_at or first.info.cleanup_owed:
                await asyncio.sleep(0.02)
            for _ in range(2):
                await sandbox.release(first.place, "run", destroy=True)
            lost, anew = [await (await host.start(agent=sh("ls"), thread_id="t")).wait() for _ in range(2)]
        assert (lost.error and lost.error.code, anew.status, anew.text) == ("sandbox-lost", "completed", "")
