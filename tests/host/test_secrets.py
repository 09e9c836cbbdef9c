import os
import subprocess
from pathlib import Path

import pytest

from runjournal import Host
from runjournal.agents import ClaudeCode
from runjournal.errors import InvalidSetting
from tests.support.agui import customs, text_of
from tests.support.hosting import events_of, first, printing, sh
from tests.support.processes import Gate
from tests.support.stored import places_with
from tests.support.translating import SUCCESS, text_delta

KEY = "sk-test-0123456789"


@pytest.fixture(autouse=True)
def the_store_never_holds_the_key(home):
    yield
    assert places_with(home, KEY[:12]) == []


async def test_a_secret_is_masked_in_output_errors_prompt_and_command():
    agent = sh(f'echo "$KEY {KEY} $COPY $(cat)" | tee got; echo "bad $KEY" >&2; exit 1')
    async with Host(agent=agent, secrets={"KEY": KEY}, env={"COPY": KEY}) as host:
        result = await (await host.start(KEY)).wait()
    assert Path("got").read_text() == f"{KEY} {KEY} {KEY} {KEY}\n"
    assert (result.text, result.error.message) == (
        "*** *** *** ***\n",
        "the command exited with code 1\nbad ***",
    )


async def test_a_host_without_the_secret_masks_it_across_the_takeover():
    gate = Gate()
    Path("a").write_text(printing(text_delta(f"it is {KEY[:14]}")))
    Path("b").write_text(printing(text_delta(f"{KEY[14:]}."), SUCCESS))
    async with Host(agent=sh(f". ./a; {gate.sh}; . ./b", "claude")) as host:
        await first(await host.start(run_id="r", secrets={"KEY": KEY}), "TEXT_MESSAGE_CONTENT")
    gate.open()
    async with Host() as host:
        assert text_of(await events_of(await host.get("r"))) == "it is ***."


@pytest.mark.parametrize(
    ("first_host", "run", "next_host", "launches"),
    [
        (["KEY"], None, None, True),
        ({"KEY": KEY}, None, {"KEY": KEY}, True),
        ({"KEY": KEY}, None, None, False),
        (None, {"KEY": KEY}, {"KEY": "another tenant's"}, False),
    ],
)
async def test_a_queued_run_launches_elsewhere_only_with_its_own_secrets(
    monkeypatch, first_host, run, next_host, launches
):
    monkeypatch.setenv("KEY", KEY)
    gate = Gate()
    async with Host(max_running=1, secrets=first_host) as host:
        await host.start(run_id="busy", agent=sh(gate.sh))
        await host.start(run_id="r", agent=sh('echo "$KEY" >got'), secrets=run)
    gate.open()
    async with Host(secrets=next_host) as host:
        result, _ = [await (await host.get(run_id)).wait() for run_id in ("r", "busy")]
    if launches:
        assert (result.status, Path("got").read_text()) == ("completed", f"{KEY}\n")
    else:
        assert (result.error.code, result.error.message[-9:], os.listdir()) == (
            "start-failed",
            "lacks KEY",
            [],
        )


async def test_an_agent_inherits_the_callers_environment_but_not_the_hosts_own(monkeypatch):
    for name, value in {"MINE": "1", "RUNJOURNAL_TOKEN": "token", "RUNJOURNAL_STORE": "memory:"}.items():
        monkeypatch.setenv(name, value)
    async with Host(agent=sh('echo "$MINE,$RUNJOURNAL_TOKEN,$RUNJOURNAL_STORE"')) as host:
        assert (await (await host.start()).wait()).text == "1,,\n"


@pytest.mark.parametrize("prefix", ["", "\\000"], ids=["text", "binary"])
async def test_a_patch_that_holds_a_secret_is_not_stored(prefix):
    subprocess.run(["git", "init", "-q"], check=True)
    async with Host(agent=sh(f'printf "{prefix}$KEY" >leak', "ag-ui"), secrets={"KEY": KEY}) as host:
        run = await host.start()
        events, result = await events_of(run), await run.wait()
    assert (result.status, result.diff, customs(events, "file.changed")) == ("completed", None, [])
    assert "holds a secret" in result.diff_error


async def test_an_agent_with_its_own_key_gets_none_of_the_hosts(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "the operator's")
    fake = Path("claude").absolute()
    fake.write_text('#!/bin/sh\necho "$ANTHROPIC_API_KEY,${ANTHROPIC_AUTH_TOKEN-unset}" >got')
    fake.chmod(0o755)
    async with Host(agent=ClaudeCode(executable=str(fake), api_key=KEY)) as host:
        await (await host.start("prompt")).ended()
    assert Path("got").read_text() == f"{KEY},unset\n"
    with pytest.raises(InvalidSetting):
        ClaudeCode(api_key="")


async def test_a_host_does_not_lend_its_own_secrets_to_a_run_that_it_launches_for_another(monkeypatch):
    fake = Path("claude").absolute()
    fake.write_text('#!/bin/sh\necho "[$ANTHROPIC_API_KEY$PASSWORD]"')
    fake.chmod(0o755)
    gate = Gate()
    async with Host(max_running=1) as host:
        await host.start(run_id="busy", agent=sh(gate.sh))
        await host.start("prompt", run_id="r", agent=ClaudeCode(executable=str(fake)))
    gate.open()
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    monkeypatch.setenv("PASSWORD", KEY)
    async with Host(secrets=["PASSWORD"]) as host:
        assert customs(await events_of(await host.get("r")), "agent.output") == [{"text": "[]"}]


async def test_a_variable_that_is_named_like_a_credential_is_a_secret(monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", f"{KEY}-passed-on")
    env = {"MY_API_KEY": KEY, "GITHUB_TOKEN": None, "SORT_KEY": "name", "GIT_AUTHOR_NAME": "Some Body"}
    async with Host(agent=sh("echo $MY_API_KEY $GITHUB_TOKEN $SORT_KEY $GIT_AUTHOR_NAME"), env=env) as host:
        assert (await (await host.start()).wait()).text == "*** *** name Some Body\n"
