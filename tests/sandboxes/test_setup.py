"""From a new sandbox to its removal, with real hosts that are killed on the way."""

import json
import os
import shutil
from pathlib import Path

import pytest

from runjournal import Host
from runjournal.sandboxes import Copy
from tests.sandboxes.boxes import WAIT, output_of, repository, result_of
from tests.support.agui import assert_valid
from tests.support.cli import chunks, read_until
from tests.support.hosting import events_of, first, sh
from tests.support.processes import Gate, until


def text_of(lines):
    return "".join(event["delta"] for event in chunks(lines) if event["type"] == "TEXT_MESSAGE_CONTENT")


def test_hosts_are_killed_in_setup_and_at_work(cli, box):
    repository()
    setup, script = f"echo x >>setups; echo waiting; {WAIT}", f"echo x >>starts; echo up; {WAIT}; cat s*s"
    host = cli.spawn("exec", "--id=r", "--json", box.option, "--setup", setup, "--", "sh", "-c", script)
    seen = read_until(host, lambda event: event.get("name") == "setup.output")
    host.kill()
    box.sh("touch go")
    host = cli.spawn("attach", "r", "--json", "--after", seen[-1]["id"])
    seen += read_until(host, lambda event: event.get("delta") == "up\n")
    host.kill()
    assert box.busy()
    box.sh("touch go")
    seen += cli.attach("r", "--after", seen[-1]["id"])
    assert_valid(chunks(seen))
    assert text_of(seen) == "up\nx\nx\n"
    patch = cli("diff", "r").stdout
    assert b"b/starts" in patch and b"setups" not in patch
    until(lambda: not box.busy())
    cli("rm", "r")
    assert box.left() == []


def test_a_host_is_killed_while_it_copies(cli, box, tmp_path):
    repository()
    gate = Gate()
    programs, scratch = tmp_path / "bin", tmp_path / "scratch"
    programs.mkdir()
    scratch.mkdir()
    (programs / "git").write_text(
        f'#!/bin/sh\ncase "$*" in *fetch*) {gate.sh}; exit 1;; esac; exec {shutil.which("git")} "$@"'
    )
    (programs / "git").chmod(0o755)
    env = {**os.environ, "PATH": f"{programs}:{os.environ['PATH']}", "TMPDIR": str(scratch)}
    host = cli.spawn("exec", "--id=r", "--rm", box.option, "--", "cat", "a.txt", env=env)
    until(gate.reached)
    host.kill()
    host.wait()
    gate.open()
    assert cli("attach", "r", env={**os.environ, "TMPDIR": str(scratch)}).stdout == b"one\n"
    assert (box.left(), os.listdir(scratch)) == ([], [])


def test_other_commands_need_no_sandbox_option(cli, box):
    repository()
    cli("exec", "--id=r", "--detach", box.option, "--", "sh", "-c", "touch made ~/mine; sleep 900")
    box.sh("until [ -e made ]; do sleep 0.02; done")
    assert b'"running"' in cli("ls", "--json").stdout
    assert cli("cancel", "r").stdout == b"r: cancelled\n"
    assert not box.busy()
    assert cli("exec", "--continue", "--", "sh", "-c", "ls; ls ~").stdout == b"a.txt\nmade\nmine\n"
    assert not box.busy() and not Path("made").exists()
    cli("rm", "r")
    assert box.left()
    cli("prune", "--older-than=0s")
    assert box.left() == []
    # The thread goes on in a new copy.
    assert cli("exec", "--continue", "--", "ls").stdout == b"a.txt\n"


async def test_setup_shows_its_progress_and_runs_once(box):
    setup = ["echo one; echo $KEY >&2", "printf two; echo x >>~/setups"]
    settings = {"setup": setup, "secrets": {"KEY": "made-up-key"}, "keep_journal": True}
    async with Host(agent=sh("cat ~/setups"), sandbox=box.sandbox, **settings) as host:
        run = await host.start(thread_id="t")
        events = await events_of(run)
        assert [event["stepName"] for event in events if event["type"] == "STEP_STARTED"] == [
            f"setup: {command}" for command in setup
        ]
        said = [event["value"]["text"] for event in events if event.get("name") == "setup.output"]
        assert said[::2] == ["one", "two"] and "made-up-key" not in json.dumps(events)
        assert (await (await host.start(thread_id="t")).wait()).text == "x\n"
    async with Host() as host:
        assert (await (await host.get(run.id)).verify()).matched
    assert not box.busy()


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        (["--setup=echo no disk >&2; exit 7", "--setup=echo late", "--", "true"], 7, "code 7\nno disk"),
        (["--", "absent"], 127, "command not found: absent"),
        (["--workspace=absent", "--", "true"], 2, "'absent' is not a folder"),
        (["--mount=absent", "--", "true"], 2, "'absent' is not a folder"),
        (["--sandbox-option=colour=red", "--", "true"], 2, "not an option"),
    ],
    ids=["setup", "program", "workspace", "mount", "option"],
)
def test_a_run_that_cannot_start_says_why_and_leaves_nothing(cli, box, words, status, cause):
    done = cli("exec", box.option, *words, status=status)
    assert cause in done.stderr.decode() and b"late" not in done.stderr + done.stdout
    assert box.left() == []


async def test_a_cancel_in_setup_leaves_nothing(box):
    async with Host(agent=sh("echo late"), sandbox=box.sandbox, setup=["echo up; sleep 900"]) as host:
        run = await host.start()
        await first(run, "CUSTOM")
        assert (await run.cancel()).status == "cancelled"
        assert "late" not in json.dumps(await events_of(run))
    assert (box.left(), box.busy()) == ([], False)


async def test_a_later_setup_that_fails_keeps_the_threads_work(box):
    settings = {"sandbox": box.sandbox, "workspace": Copy(), "thread_id": "t"}
    await output_of("touch made", **settings)
    assert (await result_of("true", setup=["false"], **settings)).error.code == "start-failed"
    assert await output_of("ls", **settings) == "made\n"


async def test_a_cancel_gives_time_to_stop_and_reaches_an_orphan(box):
    orphan = "(env -i setsid sh -c 'trap \"\" HUP; while :; do sleep 9; done' &)"
    script = f"{orphan}; trap 'sleep 0.3; echo saved; exit' TERM; echo up; sleep 900 & wait"
    async with Host(agent=sh(script), sandbox=box.sandbox) as host:
        run = await host.start()
        await first(run, "TEXT_MESSAGE_CONTENT")
        await run.cancel()
        result = await run.wait()
    assert (result.status, result.text, box.busy()) == ("cancelled", "up\nsaved\n", False)
