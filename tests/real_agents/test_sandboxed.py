"""The real Claude Code CLI, isolated on a copy of the workspace."""

import signal
import subprocess
from pathlib import Path

import pytest

from tests.real_agents.model import Pause, Say
from tests.real_agents.offline import loopback_only
from tests.real_agents.rigs import KEY, Claude
from tests.real_agents.transcripts import asks, conversation, delta, session_of
from tests.real_agents.watching import assert_not_stored, finish
from tests.support.agui import assert_valid
from tests.support.cli import read_until
from tests.support.processes import until
from tests.support.tools import need_program

OLD, NEW = "    return a - b", "    return a + b"


@pytest.fixture(params=["bubblewrap", "docker"])
def sandboxed(request):
    """A rig, and the options that put its CLI in the sandbox."""
    docker = request.getfixturevalue("docker") if request.param == "docker" else None
    # A container on the host's network is in its daemon's namespace, so the model is served there.
    with loopback_only(of=docker and docker.process.pid) as network, Claude(network) as rig:
        if docker:
            files = {"/usr/local/bin/claude": str(rig.programs()["claude"])}
            image = docker.image("claude", ["git", "bash"], files)
            rig.cli.env["DOCKER_HOST"] = docker.url
            options = ["--sandbox", f"docker:{image}", "--sandbox-option", "network=host"]
        else:
            need_program("bwrap")
            options = ["--sandbox", "bubblewrap"]
        yield rig, [*options, *(f"--env={name}" for name in rig.configure(rig.model.url))]


def test_a_copy_is_fixed_unasked_with_no_host_alive_and_the_thread_goes_on(sandboxed, calc, git, home):
    (rig, options), broken, first_answer, last_answer = sandboxed, calc.read_text(), Pause(), Pause()
    # The CLI is found through a link in this same folder.
    (private := Path.home() / "private").write_text("mine")
    rig.model.script(
        "Fix add",
        [Say("I will ", first_answer, "read it."), rig.read("read", "calc.py")],
        [rig.edit("edit", "calc.py", OLD, NEW)],
        [rig.shell("look", f"echo new >notes; cat {private} {calc} 2>/dev/null; echo looked")],
        [Say("Fixed ", last_answer, "it.")],
    )
    first = rig.spawn("--id", "fix", *options, "Fix add")
    seen = read_until(first, delta("I will "))
    first.kill()
    assert first.wait() == -signal.SIGKILL
    first_answer.open()
    until(last_answer.reached)

    second = rig.cli.spawn("attach", "fix", "--json", "--after", seen[-1]["id"])
    last_answer.open()
    events = finish(second, seen)
    assert_valid(events)
    assert not any(map(asks, events))
    results = {event["toolCallId"]: event for event in events if event["type"] == "TOOL_CALL_RESULT"}
    assert [result for result in results.values() if "metadata" in result] == []
    assert results["look"]["content"] == "looked"
    assert (rig.cli.show("fix")["epoch"], len(rig.model.requests)) == (2, 4)

    assert calc.read_text() == broken
    git("apply", input=rig.cli("diff", "fix").stdout, stderr=subprocess.STDOUT)
    assert (calc.read_text(), Path("notes").read_text()) == (broken.replace(OLD, NEW), "new\n")

    rig.model.script("And now?", [rig.shell("notes", "cat notes")], [Say("Done.")])
    more = rig.run("--id", "more", "--continue", *options, "And now?")
    assert session_of(more) == session_of(events)
    assert ("assistant", "Fixed it.") in conversation(rig.model.requests[-1])
    assert [event["content"] for event in more if event["type"] == "TOOL_CALL_RESULT"] == ["new"]
    assert rig.cli("diff", "more").stdout == b""
    assert_not_stored(home, KEY)
