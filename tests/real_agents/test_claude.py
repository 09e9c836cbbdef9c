"""What only the pinned Claude Code does, for a scripted model."""

import json
from pathlib import Path

import pytest

from tests.real_agents.model import Call, Pause, Say
from tests.real_agents.rigs import KEY, only
from tests.real_agents.transcripts import (
    Containing,
    asks,
    assert_replies_billed,
    called,
    subagent_events,
    transcript,
)
from tests.real_agents.watching import assert_not_stored, assert_nothing_left, finish
from tests.support.agui import customs
from tests.support.cli import chunks, parse_lines, read_until
from tests.support.processes import Gate
from tests.support.tools import TOOLS

pytestmark = only("claude")

ALLOW = ("--permissions", "allow")


@pytest.fixture
def model(rig):
    return rig.model


@pytest.fixture
def cli(rig):
    return rig.cli


def test_a_denial_is_shown_to_people(rig, cli, model, calc):
    model.script("Fix add", [rig.read("read", calc)], [rig.edit("edit", calc, "-", "+")], [Say("I may not.")])
    for_people = cli("run", "--permissions", "deny", "Fix add")
    assert for_people.stdout == b"I may not.\n"
    assert b"! Edit was denied" in for_people.stderr


def test_a_killed_command_leaves_a_driver_that_ends_the_run(rig, cli, model, home):
    pause = Pause()
    model.script("Count", [Say("One, ", pause, "two.")])
    command = rig.spawn("--id", "count", "Count")
    read_until(command, lambda event: "delta" in event)
    command.kill()
    command.wait()
    pause.open()
    # It goes only once the run has ended.
    assert_nothing_left(home)
    assert transcript(chunks(cli.attach("count"))) == [("assistant", "One, two.")]


def test_a_background_shell_that_never_ends_is_stopped_and_the_result_kept(rig, model, home):
    serve = Call("serve", "Bash", command="sleep 600", run_in_background=True)
    model.script("Serve", [serve], [Say("It is up.")])
    # Otherwise the wait is ten minutes.
    events = rig.run(*ALLOW, "--idle-timeout", "3s", "Serve")
    assert transcript(events) == [
        called(serve),
        ("result", Containing("background")),
        ("assistant", "It is up."),
    ]
    assert_nothing_left(home)


def test_the_turn_after_a_background_shell_can_still_ask(rig, cli, model):
    gate = Gate()
    build, ship = (
        Call("build", "Bash", command=gate.sh, run_in_background=True),
        rig.shell("ship", "echo ok | tee x"),
    )
    model.script("Build", [build], [Say("Building.")], [ship], [Say("Shipped.")])
    host = rig.spawn("--id", "build", "Build")
    seen = read_until(host, asks)
    cli("approve", "build")
    seen += read_until(host, lambda event: event["type"] == "TEXT_MESSAGE_END")
    gate.open()
    seen += read_until(host, asks)
    cli("approve", "build")
    assert transcript(finish(host, seen)) == [
        called(build),
        ("result", Containing("background")),
        ("assistant", "Building."),
        called(ship),
        ("result", "ok"),
        ("assistant", "Shipped."),
    ]


@pytest.mark.parametrize("takeover", [False, True], ids=["one host", "a second host without the key"])
def test_the_key_reaches_no_event_and_no_file_of_the_store(rig, cli, model, calc, home, takeover):
    show = Call("show", "Bash", command="printenv ANTHROPIC_API_KEY | tee key.txt")
    mid_key = Pause()
    model.script("Show the key", [show], [Say(f"It is {KEY[:9]}", mid_key, f"{KEY[9:]}.")])

    host = rig.host("key", "Show the key", {"permissions": "allow"})
    seen = read_until(host, lambda event: event["type"] == "TEXT_MESSAGE_CONTENT")
    if takeover:
        host.kill()
        host.wait()
        del cli.env["ANTHROPIC_API_KEY"]
        host = cli.spawn("attach", "key", "--json", "--after", seen[-1]["id"])
    mid_key.open()
    seen += parse_lines(host.stdout.read())
    assert host.wait() == 0

    assert (model.requests[0].headers["x-api-key"], Path("key.txt").read_text()) == (KEY, f"{KEY}\n")
    assert transcript(chunks(seen)) == [called(show), ("result", "***"), ("assistant", "It is ***.")]
    assert KEY not in json.dumps(seen)
    assert_not_stored(home, KEY)
    assert b"secret" in cli("diff", "key", status=1).stderr


def delegate(**options):
    return Call(
        "delegate",
        "Agent",
        description="Count",
        prompt="Count up",
        subagent_type="general-purpose",
        **options,
    )


COUNT = Call("count", "Bash", command="seq 2")
COUNTING = [
    ("subagent", "assistant", "Counting."),
    ("subagent", *called(COUNT)),
    ("subagent", "result", "1\n2"),
    ("subagent", "assistant", "Two."),
]
COUNTER = [
    {
        "type": "SUBAGENT_STARTED",
        "subagentRunId": "sub-0",
        "name": "general-purpose",
        "description": "Count",
        "parentToolCallId": "delegate",
    },
    {"type": "SUBAGENT_FINISHED", "subagentRunId": "sub-0", "result": "Two."},
]


def test_the_work_of_a_subagent_is_marked_as_its_own(rig, model):
    call = delegate(run_in_background=False)
    model.script("Delegate", [call], [Say("It says two.")])
    model.script("Count up", [Say("Counting."), COUNT], [Say("Two.")])
    events = rig.run("--id", "sub", *ALLOW, "Delegate")

    # The client puts a result straight after its call.
    assert transcript(events) == [
        called(call),
        ("result", Containing("Two.")),
        *COUNTING,
        ("assistant", "It says two."),
    ]
    assert subagent_events(events) == COUNTER
    assert_replies_billed(events, 4)


def test_a_run_goes_on_past_its_first_result_while_a_subagent_works(cli, model, home):
    call, child = delegate(), Pause()
    model.script("Delegate", [call], [Say("It is counting.")], [Say("It says two.")])
    model.script("Count up", [Say(child, "Counting."), COUNT], [Say("Two.")])
    host = cli.spawn("run", "--json", "--id", "sub", *ALLOW, "Delegate")
    seen = read_until(host, lambda event: event["type"] == "TEXT_MESSAGE_END")
    assert cli.show("sub")["status"] == "running"
    child.open()
    events = chunks(seen + parse_lines(host.stdout.read()))

    assert host.wait() == 0
    assert transcript(events) == [
        called(call),
        ("result", Containing("in the background")),
        ("assistant", "It is counting."),
        *COUNTING,
        ("assistant", "It says two."),
    ]
    assert subagent_events(events) == COUNTER
    assert_replies_billed(events, 5)
    assert_nothing_left(home)


def run_from_python(rig, prompt, **settings):
    """The report and the events of a run of `ClaudeCode(**settings)`."""
    events = finish(rig.host("api", prompt, settings))
    return rig.cli.show("api"), events


def test_structured_output_is_the_result(rig, model):
    schema = {"type": "object", "properties": {"bugs": {"type": "integer"}}, "required": ["bugs"]}
    wrong, right = Call("wrong", "StructuredOutput", bugs="one"), Call("right", "StructuredOutput", bugs=1)
    model.script("Count the bugs", [wrong], [right])
    result, events = run_from_python(rig, "Count the bugs", output_schema=schema)

    assert (result["status"], result["output"], events[-1]["result"]) == (
        "completed",
        {"bugs": 1},
        {"bugs": 1},
    )
    assert transcript(events) == [
        called(wrong),
        ("failure", Containing("must be integer")),
        called(right),
        ("result", Containing("successfully")),
    ]


def test_reaching_max_turns_is_a_finish_that_says_so(rig, model):
    calls = [Call(f"echo{n}", "Bash", command=f"echo {n}") for n in range(3)]
    model.script("Count on", *([call] for call in calls))
    result, events = run_from_python(rig, "Count on", max_turns=2, permissions="allow")

    assert (result["status"], result["finish_reason"], result["exit_code"]) == ("completed", "max-turns", 1)
    assert transcript(events) == [called(calls[0]), ("result", "0"), called(calls[1]), ("result", "1")]
    assert (events[-1]["metadata"]["finishReason"], len(model.requests)) == ("max-turns", 2)


@pytest.mark.parametrize("root", [True, False], ids=["root", "ordinary user"])
def test_the_patch_applies_to_a_clone(rig, cli, model, calc, git, tmp_path, root):
    clone = tmp_path / "clone"
    git("clone", "--quiet", ".", clone)
    if not root:
        cli.drop_root()
    read, edit = rig.read("read", calc), rig.edit("edit", calc, "a - b", "a + b")
    write = Call("write", "Write", file_path=str(calc.with_name("노트 1.txt")), content="no newline")
    binary = Call("binary", "Bash", command=r"printf '\000\377' >data.bin; id -u")
    model.script("Fix add", [read], [edit], [write], [binary], [Say("Done.")])
    events = rig.run("--id", "fix", *ALLOW, "Fix add")

    assert transcript(events) == [
        called(read),
        ("result", Containing("return a - b")),
        called(edit),
        ("result", Containing("has been updated")),
        called(write),
        ("result", Containing("created")),
        called(binary),
        ("result", "0" if root else "1000"),
        ("assistant", "Done."),
    ]
    patch = cli("diff", "fix").stdout
    assert customs(events, "file.changed") == [{"path": ".", "diff": patch.decode()}]
    git("apply", input=patch, cwd=clone)
    assert {path.name: path.read_bytes() for path in clone.iterdir() if path.is_file()} == {
        "calc.py": b"def add(a, b):\n    return a + b\n",
        "data.bin": b"\x00\xff",
        "노트 1.txt": b"no newline",
    }


def test_doctor_names_the_version_and_the_login_but_not_the_key(cli):
    def report():
        done = cli("doctor")
        assert KEY.encode() not in done.stdout + done.stderr
        return dict(line.split(maxsplit=1) for line in done.stdout.decode().splitlines())

    pinned = json.loads((TOOLS / "package.json").read_text())["dependencies"]["@anthropic-ai/claude-code"]
    with_key = report()
    assert with_key["claude"] == f"{pinned} (Claude Code), at {Path.home()}/bin/claude"
    assert with_key["login"] == "an API key, from ANTHROPIC_API_KEY"
    del cli.env["ANTHROPIC_API_KEY"]
    assert report()["login"] == "none. Run `claude auth login`, or set ANTHROPIC_API_KEY"
