"""Lifetimes, lost replies, refusals and vanished sandboxes, which only a stand-in gives on cue."""

import asyncio
import logging
from contextlib import asynccontextmanager

import pytest
from msgspec.structs import replace

from runjournal import Host
from runjournal.errors import InvalidSetting, SandboxUnreachable
from runjournal.sandboxes import Mount, connections, rented, sandbox_at
from runjournal.testing.sandboxes import first_text
from tests.hosted.providers import KEYS, sandbox_for
from tests.sandboxes.boxes import WAIT
from tests.support.hosting import events_of, sh
from tests.support.processes import eventually

pytestmark = [pytest.mark.hosted, pytest.mark.anyio]

PAUSING = pytest.mark.parametrize("kind", ["e2b", "daytona"])
CREATE = {
    "e2b": r"POST /v2/sandboxes$",
    "daytona": r"POST \S*/sandboxes(\?|$)",
    "cloudflare": "PUT /sandboxes/",
}
GATED = sh(f"echo one; {WAIT}; echo two")


@asynccontextmanager
async def hosting(kind, *args, **options):
    troubles = []
    async with Host(sandbox=sandbox_for(kind, *args, **options), on_trouble=troubles.append) as host:
        yield host
    assert troubles == []


def go(provider, run):
    (box,) = provider.boxes()
    box.machine.path(f"{run.place.workdir}/go").touch()


def states(provider):
    return [box.state for box in provider.boxes()]


async def cleaned(run):
    result = await run.wait()
    while (await run.refresh()).cleanup_owed:
        await asyncio.sleep(0.02)
    return result


@PAUSING
async def test_it_is_labelled_has_a_lifetime_pauses_between_runs_and_goes_with_its_thread(kind, provider):
    async with hosting(kind, "my-template", lifetime=1800, labels={"team": "a"}) as host:
        await first_text(run := await host.start(agent=GATED, thread_id="t"))
        (box,) = provider.boxes()
        assert box.labels.items() >= {"team": "a", "runjournal": run.place.address["name"]}.items()
        assert 1700 < box.ends_at - provider.now() <= 1800
        go(provider, run)
        await cleaned(run)
        provider.advance(400 * 86400)
        assert states(provider) == ["paused"]
        second = await host.start(agent=sh("ls ../holds | wc -l"), thread_id="t")
        assert ((await cleaned(second)).text, states(provider)) == ("1\n", ["paused"])
        await run.remove()
        await second.remove()
    assert provider.boxes() == []


async def test_a_silent_run_outlasts_its_lifetime_while_it_has_a_host(kind, provider):
    async with hosting(kind, lifetime=2) as host:
        await first_text(run := await host.start(agent=GATED))
        seen, end = set(), provider.now() + 5
        await eventually(lambda: seen.update(states(provider)) or provider.now() > end)
        go(provider, run)
        assert ((await run.wait()).text, seen) == ("one\ntwo\n", {"running"})


@PAUSING
async def test_with_no_host_it_pauses_at_its_lifetime_and_the_next_host_goes_on(kind, provider):
    async with hosting(kind) as host:
        await first_text(run := await host.start(agent=GATED))
    provider.advance(3000)
    assert states(provider) == ["running"]
    provider.advance(700)
    await eventually(lambda: states(provider) == ["paused"])
    go(provider, run)
    async with hosting(kind) as host:
        assert (await (await host.get(run.id)).wait()).text == "one\ntwo\n"


@PAUSING
async def test_a_pause_in_the_middle_of_a_run_loses_nothing(kind, provider):
    async with hosting(kind) as host:
        await first_text(run := await host.start(agent=GATED))
        provider.advance(3700)
        go(provider, run)
        assert (await run.wait()).text == "one\ntwo\n"


@pytest.mark.parametrize("kind", ["cloudflare"])
async def test_with_no_host_a_container_stops_at_its_lifetime(kind, provider):
    async with hosting(kind, lifetime=2) as host:
        await first_text(run := await host.start(agent=GATED))
    await eventually(lambda: "running" not in states(provider))
    async with hosting(kind) as host:
        result = await (await host.get(run.id)).wait()
    assert (result.error.code, result.text) == ("sandbox-lost", "one\n")


async def test_a_sandbox_that_vanishes_ends_the_run_lost_with_its_events_kept(kind, provider):
    async with hosting(kind) as host:
        await first_text(run := await host.start(agent=GATED, thread_id="t"))
        await asyncio.to_thread(provider.do, provider.lose(*provider.boxes()))
        assert [(event["type"], event.get("delta", event.get("code"))) for event in await events_of(run)] == [
            ("RUN_STARTED", None),
            ("TEXT_MESSAGE_START", None),
            ("TEXT_MESSAGE_CONTENT", "one\n"),
            ("TEXT_MESSAGE_END", None),
            ("RUN_ERROR", "sandbox-lost"),
        ]
        assert (await (await host.start(agent=sh("echo anew"), thread_id="t")).wait()).text == "anew\n"


@pytest.mark.parametrize("done", [False, True], ids=["refused", "reply lost"])
async def test_a_failure_of_any_call_changes_nothing(kind, provider, monkeypatch, done):
    monkeypatch.setattr(rented, "_PAUSES_S", [0.01] * 30)
    for turn, status in enumerate([502, 503, 500] if done else [429, 502, 503]):
        provider.fail_some(status, done=done, seed=turn)
        async with hosting(kind) as host:
            agent = sh("echo x >>launches; cat launches -; sleep 0.2; echo end")
            run = await host.start("é\n" * 50_000, agent=agent, rm=True, diff=False)
            assert (await cleaned(run)).text == "x\n" + "é\n" * 50_000 + "end\n"
        assert provider.boxes() == []
    assert provider.failed > 5


async def test_a_rate_limit_is_waited_out_ever_longer(kind, provider):
    provider.fail("", 429, 429, 429, 429)
    async with hosting(kind) as host:
        assert (await (await host.start(agent=sh("echo hi"))).wait()).text == "hi\n"
    first, second, _, fourth, fifth = (call.at for call in provider.calls[:5])
    assert second - first >= 0.075 and fifth - fourth >= 0.6


async def test_a_create_whose_reply_is_lost_makes_one_sandbox(kind, provider):
    provider.fail(CREATE[kind], 504, done=True)
    async with hosting(kind) as host:
        run = await host.start(agent=sh("echo hi"))
        assert (await cleaned(run)).text == "hi\n"
        assert (provider.faults_left, len(provider.boxes())) == (0, 1)
        await run.remove()
    assert provider.boxes() == []


@PAUSING
async def test_a_sandbox_that_no_host_ever_hears_of_deletes_itself(kind, provider):
    async with hosting(kind) as host:
        sandbox = host.settings["sandbox"]
        await (await sandbox.connect(await sandbox.place(None, None))).create()
    assert len(provider.boxes()) == 1
    provider.advance(200)
    await eventually(lambda: "running" not in states(provider))
    provider.advance(3700)
    await eventually(lambda: provider.boxes() == [])


async def test_a_late_create_does_not_shorten_a_live_runs_time(kind, provider):
    async with hosting(kind) as host:
        await first_text(run := await host.start(agent=GATED))
    async with connections():
        await (await sandbox_for(kind).connect(run.place)).make()
    assert provider.boxes()[0].ends_at - provider.now() > 3500


@PAUSING
async def test_a_follower_whose_connection_dies_in_silence_is_replaced(kind, provider, monkeypatch):
    monkeypatch.setattr(rented, "SILENCE_S", 0.5)
    async with hosting(kind) as host:
        sandbox = host.settings["sandbox"]
        opened, kind_of_shell = asyncio.Event(), type(await sandbox.connect(await sandbox.place(None, None)))

        async def dead(self, script):
            opened.set()
            yield await asyncio.Future()

        monkeypatch.setattr(kind_of_shell, "follow", dead)
        run = await host.start(agent=GATED)
        await opened.wait()
        go(provider, run)
        assert (await run.wait()).text == "one\ntwo\n"


@PAUSING
async def test_a_search_that_misses_a_known_sandbox_is_no_proof(kind, provider, monkeypatch):
    async def nothing():
        return []

    async with hosting(kind) as host:
        await first_text(run := await host.start(agent=GATED))
        monkeypatch.setattr(await host.settings["sandbox"].connect(run.place), "search", nothing)
        provider.advance(3700)
        go(provider, run)
        await cleaned(run)
        await run.remove()
    assert (run.status, provider.boxes()) == ("completed", [])


@PAUSING
async def test_an_upload_whose_reply_is_lost_leaves_the_agent_no_nonce(kind, provider):
    provider.fail("(POST|PUT) .*/files", 502, done=True)
    async with hosting(kind) as host:
        result = await (await host.start(agent=sh("ls ../scratch"))).wait()
    assert (result.status, result.text, provider.faults_left) == ("completed", "", 0)


@pytest.mark.parametrize("kind", ["daytona"])
async def test_a_backlog_is_read_where_no_file_can_be_written(kind, provider):
    async with hosting(kind) as host:
        await first_text(run := await host.start(agent=sh(f"echo one; {WAIT}; rm -r ../scratch; seq 50000")))
    go(provider, run)
    async with hosting(kind) as host:
        assert (await (await host.get(run.id)).wait()).text.split() == ["one", *map(str, range(1, 50001))]


async def test_a_full_quota_fails_the_start_and_the_thread_can_try_again(kind, provider):
    provider.quota = 1
    async with hosting(kind) as host:
        await first_text(first := await host.start(agent=GATED, rm=True, diff=False))
        error = (await cleaned(await host.start(agent=sh("true"), thread_id="t"))).error
        assert (error.code, "the quota is used up" in error.message) == ("start-failed", True)
        go(provider, first)
        await cleaned(first)
        assert (await (await host.start(agent=sh("echo hi"), thread_id="t")).wait()).text == "hi\n"


@PAUSING
async def test_an_unknown_template_is_named(kind, provider):
    async with hosting(kind, "no-such") as host:
        error = (await cleaned(await host.start(agent=sh("true")))).error
    assert (error.code, "no-such" in error.message, provider.boxes()) == ("start-failed", True, [])


async def test_a_root_that_cannot_be_made_is_named(kind, provider):
    async with hosting(kind, root="/usr/nowhere") as host:
        error = (await cleaned(await host.start(agent=sh("true")))).error
    assert (error.code, "`root`" in error.message, provider.boxes()) == ("start-failed", True, [])


async def test_bad_settings_are_refused_before_anything_is_stored(kind, provider, monkeypatch):
    for options, said in [
        ({"lifetime": 0}, "lifetime"),
        ({"lifetime": "1h"}, "lifetime"),
        ({"root": "x"}, "root"),
    ]:
        with pytest.raises(InvalidSetting, match=said):
            sandbox_for(kind, **options)
    async with hosting(kind) as host:
        with pytest.raises(InvalidSetting, match="cannot mount"):
            await host.start(agent=sh("true"), workspace=Mount())
        for key, said in [
            ("", KEYS[kind]),
            ("a\nb", "holds a space"),
            (f"{provider.key[:-1]}f", "not accepted"),
        ]:
            monkeypatch.setenv(KEYS[kind], key)
            with pytest.raises(InvalidSetting, match=said) as raised:
                await host.start(agent=sh("true"), sandbox=sandbox_for(kind))
            assert not key or key not in str(raised.value)
        assert await host.runs() == []


@PAUSING
async def test_another_accounts_host_leaves_a_run_alone_until_it_is_told_that_the_key_is_new(kind, provider):
    async with hosting(kind) as host:
        sandbox = host.settings["sandbox"]
        place = await sandbox.place(None, None)
    assert sandbox_for(kind, api_key=f" {provider.key}\r\n").reaches(place)
    assert not sandbox_for(kind, api_key="another").reaches(place)
    assert sandbox_for(kind, api_key="another", account=sandbox.account).reaches(place)
    named = replace(place, address={**place.address, "account": "team"})
    assert not sandbox_at(named).reaches(named)


async def test_a_tenants_run_is_taken_over_by_a_host_that_can_ask_for_their_key(kind, provider, monkeypatch):
    monkeypatch.delenv(KEYS[kind])
    keys = {"tenant": {"token" if kind == "cloudflare" else "api_key": provider.key}}
    settings = {"sandbox_of": lambda owner: sandbox_for(kind, **keys[owner])}
    async with Host(**settings) as host:
        await first_text(run := await host.start(agent=GATED, owner="tenant"))
    go(provider, run)
    async with Host() as host:
        with pytest.raises(SandboxUnreachable, match=f"in the account .* set {KEYS[kind]}"):
            await (await host.get(run.id, owner="tenant")).verify()
    async with Host(**settings) as host:
        assert (await cleaned(await host.get(run.id, owner="tenant"))).text == "one\ntwo\n"
        assert (await host.prune(0), provider.boxes()) == (1, [])


@PAUSING
async def test_a_thread_never_moves_to_a_new_sandbox_unasked(kind, provider, monkeypatch):
    async with hosting(kind, "my-template") as host:
        await cleaned(await host.start(agent=sh("echo kept >file"), thread_id="t"))
        again = await host.start(agent=sh("cat file"), thread_id="t", sandbox=sandbox_for(kind))
        assert (await again.wait()).text == "kept\n"
        monkeypatch.setenv("RUNJOURNAL_ACCOUNT", "team")
        assert sandbox_for(kind, api_key="a-tenants").account != "team"
        with pytest.raises(InvalidSetting, match="not team"):
            await host.start(agent=sh("true"), thread_id="t", sandbox=sandbox_for(kind))


async def test_the_key_is_in_no_log_url_store_or_sandbox(kind, provider, home, caplog):
    caplog.set_level(logging.DEBUG)
    provider.fail("", 500, 429)
    async with hosting(kind) as host:
        text = (await (await host.start(agent=sh("env; cat /proc/*/environ; true"))).wait()).text
        shown = repr(host.settings) + repr(vars(host.settings["sandbox"]).get("_terms"))
    stored = b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file()).decode(
        errors="replace"
    )
    urls = "".join(call.line for call in provider.calls)
    assert "PATH=" in text and provider.key not in text + shown + stored + urls + caplog.text


async def test_a_flood_of_any_bytes_keeps_its_offsets(kind, provider):
    line = b"\xff\xf0\x9f\x98 \xed\x95\x9c\r\x00" * 40
    agent = sh(
        f"cat >line; echo one; {WAIT}; for n in $(seq 14); do cat line line >two; mv two line; done; cat line"
    )
    async with hosting(kind) as host:
        await first_text(run := await host.start(line + b"\n", agent=agent, keep_journal=True))
        go(provider, run)
        text = (await run.wait()).text
        assert (text == "one\n" + f"{line.decode(errors='replace')}\n" * 2**14, run.status) == (
            True,
            "completed",
        )
        await run.verify()


@pytest.mark.parametrize("kind", ["daytona"])
async def test_more_followers_than_the_sdks_usual_pool_leave_room_for_a_command(kind, provider):
    async with hosting(kind) as host:
        await first_text(run := await host.start(agent=GATED))
        shell = await host.settings["sandbox"].connect(run.place)
        streams = [shell.stream("echo up; sleep 100") for _ in range(105)]
        assert [await anext(stream) for stream in streams] == [b"up\n"] * 105
        assert (await shell.run("echo room")).stdout == b"room\n"
        for stream in streams:
            await stream.aclose()


def test_a_missing_extra_is_named(kind, cli, tmp_path, monkeypatch):
    package = "httpx" if kind == "cloudflare" else kind
    (tmp_path / f"{package}.py").write_text(f"raise ModuleNotFoundError(name={package!r})")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert f"extra `{kind}`" in cli("exec", f"--sandbox={kind}", "--", "true", status=2).stderr.decode()
