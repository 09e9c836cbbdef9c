"""`Exec` behind real prefixes, and behind unruly ones."""

import shlex
import signal
import time
from itertools import pairwise
from pathlib import Path

import pytest

from runjournal import Host
from runjournal.errors import InvalidSetting, SandboxUnreachable
from runjournal.journal import journal_read_strategy
from runjournal.sandboxes import Copy, Exec, connections, sandbox_at
from runjournal.sandboxes.sessions import SessionShell
from tests.support.agui import assert_valid, text_of
from tests.support.cli import chunks, read_until
from tests.support.hosting import events_of, first, sh
from tests.support.processes import Gate, eventually, processes_of
from tests.support.tools import need_program

FOLLOWED = {"background_processes": True, "killable_processes": True}
MODES = pytest.mark.parametrize("declared", [{}, FOLLOWED], ids=["polled", "followed"])
NUMBERS = "".join(f"{n}\n" for n in range(1, 3001))


def prefix(script):
    return ["sh", "-c", script, "prefix"]


@MODES
@pytest.mark.parametrize(
    "script",
    [
        'exec env "$@"',
        'exec "$@" 2>&1',
        'printf "Defaulted container\\nrunjournal:"; echo warning >&2; "$@"; echo Goodbye',
        'echo >>~/calls; [ $(wc -l <~/calls) -gt 3 ] || { echo "try again" >&2; exit 1; }; exec "$@"',
    ],
    ids=["env", "merges stderr", "prints a banner", "fails three times"],
)
async def test_a_run_is_exact_behind_a_prefix(script, declared):
    Path("file").write_text("copied\n")
    command, sandbox = sh("cat file -; echo aside >&2; sleep 0.1; seq 3000"), Exec(prefix(script), **declared)
    async with Host(agent=command, sandbox=sandbox, workspace=Copy()) as host:
        events = await events_of(await host.start("prompt\n"))
    assert (text_of(events), events[-1]["type"]) == (f"copied\nprompt\n{NUMBERS}", "RUN_FINISHED")


@MODES
async def test_a_prefix_that_kills_each_call_and_says_so_fails_no_run(declared):
    gate, ended = Gate(), Path.home() / "ended"
    ended.touch()
    script = f'{need_program("timeout")} -s KILL 1 "$@"; echo "command terminated"; echo >>~/ended'
    command = sh(f"echo before; {gate.sh}; seq 3000")
    async with Host(agent=command, sandbox=Exec(prefix(script), **declared), on_trouble=id) as host:
        await first(run := await host.start(), "TEXT_MESSAGE_CONTENT")
        await eventually(lambda: len(ended.read_text()) >= 3)
        gate.open()
        events = await events_of(run)
    assert (text_of(events), events[-1]["type"]) == (f"before\n{NUMBERS}", "RUN_FINISHED")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (prefix('exec "$@" </dev/null'), "does the prefix pass stdin on"),
        (prefix('echo "Defaulted container" >&2; exec "$@" </dev/null'), "does the prefix pass stdin on"),
        (prefix("echo no such pod >&2; exit 1"), "no such pod"),
        (prefix("echo no such pod; exit 1"), "no such pod"),
        (["no-such-program"], "cannot start no-such-program"),
    ],
)
async def test_a_prefix_that_cannot_work_says_why(words, cause, home):
    async with Host(agent=sh("true"), sandbox=Exec(words)) as host:
        with pytest.raises(SandboxUnreachable, match=cause):
            await host.start()
        assert await host.runs() == []
    assert processes_of(home) == []


@pytest.mark.parametrize("words", ["kubectl exec", [], ["env", None], ["env", "a\0"]])
def test_a_prefix_is_a_list_of_words(words):
    with pytest.raises(InvalidSetting, match="list of words"):
        Exec(words)


@pytest.mark.parametrize(
    ("declared", "strategy"), [({}, "poll"), ({"background_processes": True}, "poll"), (FOLLOWED, "follow")]
)
async def test_it_is_what_was_declared_to_a_later_host_too(declared, strategy, tmp_path):
    async with connections():
        sandbox = Exec(["env"], root=str(tmp_path / "root"), isolated=bool(declared), **declared)
        for each in (sandbox, sandbox_at(await sandbox.place(None, None))):
            place = await each.place(None, None)
            assert journal_read_strategy(await each.connect(place)) == strategy
            assert (each.isolated, place.journal_dir) == (bool(declared), f"{tmp_path}/root/journals")


async def test_polls_slow_down_when_it_is_quiet(monkeypatch):
    polls, run_script = [], SessionShell.run

    async def counted(self, script, stdin=b""):
        polls.extend([time.monotonic()] * ("base64" in script))
        return await run_script(self, script, stdin)

    monkeypatch.setattr(SessionShell, "run", counted)
    monkeypatch.delattr(SessionShell, "stream")
    async with Host(agent=sh("echo once; sleep 600"), sandbox=Exec(["env"])) as host:
        await first(run := await host.start(), "TEXT_MESSAGE_CONTENT")
        polls.clear()
        await eventually(lambda: polls and polls[-1] - polls[0] > 2)
        # At the pace of a busy run there would be a hundred.
        assert len(polls) < 35 and max(b - a for a, b in pairwise(polls)) > 0.25
        assert (await run.cancel()).status == "cancelled"


def test_behind_docker_exec_a_run_outlives_its_host_and_a_new_container_is_not_the_old(docker, cli):
    def create():
        docker("run", "-d", "--init", "--network=none", "--name=box", docker.image("busybox"), "sleep", "600")

    def start(run_id):
        words = shlex.join([need_program("docker"), "exec", "-i", "box"])
        script = "cat file; until [ -e /tmp/open ]; do sleep 0.02; done; rm /tmp/open; echo after"
        host = cli.spawn(
            "exec", "--id", run_id, "--json", f"--sandbox=exec:{words}", "--", "sh", "-c", script
        )
        seen = read_until(host, lambda event: "delta" in event)
        host.kill()
        assert host.wait() == -signal.SIGKILL
        return seen

    create()
    Path("file").write_text("copied\n")
    seen = start("r")
    docker("exec", "box", "touch", "/tmp/open")
    assert_valid(events := chunks(seen + cli.attach("r", "--after", seen[-1]["id"])))
    assert text_of(events) == "copied\nafter\n"

    start("s")
    docker.remove_containers()
    create()
    events = chunks(cli.attach("s", status=1))
    assert (text_of(events), events[-1]["code"]) == ("copied\n", "sandbox-lost")
