"""The pinned Claude Code, doing real work for a scripted model."""

import json
import signal
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.real_agents.anthropic import AnthropicModel
from tests.real_agents.model import INPUT_TOKENS, OUTPUT_TOKENS, Call, Pause, Say, Think
from tests.real_agents.offline import OfflineCli
from tests.real_agents.transcripts import Containing, called, transcript
from tests.support.agui import customs
from tests.support.cli import chunks, parse_lines, read_until
from tests.support.processes import Gate, journal_files, processes_of, until
from tests.support.tools import TOOLS, need_package

KEY = "dummy-key-5f1c09e7b3a84d26"
ALLOW = ("--agent", "claude", "--permissions", "allow")


@pytest.fixture
def model(network):
    with AnthropicModel(network.listener) as model:
        yield model


@pytest.fixture
def cli(network, model):
    env = {
        "ANTHROPIC_API_KEY": KEY,
        "ANTHROPIC_BASE_URL": model.url,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "DISABLE_AUTOUPDATER": "1",
    }
    programs = {"claude": need_package("@anthropic-ai/claude-code-linux-*/claude")}
    with OfflineCli(network, programs, env) as cli:
        yield cli


def run(cli, *args, status=0):
    return chunks(parse_lines(cli("run", "--json", *args, status=status).stdout))


def delta(text):
    return lambda event: event.get("delta") == text


def session_of(events):
    [announced] = customs(events, "claude-code.session-id")
    return announced["sessionId"]


def conversation(request):
    """What the user and the model have said, without the CLI's own prompting."""
    return [(role, text) for role, text in request.texts if role != "system" and not text.startswith("<")]


def assert_replies_billed(events, count):
    [usage] = events[-1]["usage"]
    assert (usage["inputTokens"], usage["outputTokens"]) == (count * INPUT_TOKENS, count * OUTPUT_TOKENS)


def commands_of(home):
    commands = []
    for process in processes_of(home):
        with suppress(psutil.Error):
            commands.append(process.cmdline())
    return commands


def assert_nothing_left(home):
    assert (processes_of(home), journal_files(home)) == ([], [])


def read_and_edit(calc):
    return (
        Call("read", "Read", file_path=str(calc)),
        Call("edit", "Edit", file_path=str(calc), old_string="a - b", new_string="a + b"),
    )


def test_the_agent_outlives_a_killed_host_and_the_next_delivers_the_rest(cli, model, calc, home):
    broken, (read, edit) = calc.read_text(), read_and_edit(calc)
    first_answer, last_answer = Pause(), Pause()
    model.script(
        "Fix add",
        [Think("It may ", "subtract."), Say("I will ", first_answer, "read it."), read],
        [edit],
        [Say("Fixed: ", last_answer, "더하기 ✓")],
    )
    args = ("--id", "fix", *ALLOW, "Fix add")

    first = cli.spawn("run", "--json", *args)
    seen = read_until(first, delta("I will "))
    first.kill()
    assert first.wait() == -signal.SIGKILL
    assert (calc.read_text(), len(model.requests)) == (broken, 1)

    first_answer.open()
    until(last_answer.reached)
    assert (calc.read_text(), len(model.requests)) == (broken.replace("-", "+"), 3)
    assert [argv for argv in commands_of(home) if "runjournal" in argv] == []

    second = cli.spawn("attach", "fix", "--json", "--after", seen[-1]["id"])
    seen += read_until(second, delta("Fixed: "))
    last_answer.open()
    seen += parse_lines(second.stdout.read())
    assert second.wait() == 0
    assert_nothing_left(home)

    assert seen == cli.attach("fix")
    assert len({line["id"] for line in seen}) == len(seen)
    assert (cli.show("fix")["epoch"], len(model.requests)) == (2, 3)
    events = chunks(seen)
    assert transcript(events) == [
        ("reasoning", "It may subtract."),
        ("assistant", "I will read it."),
        called(read),
        ("result", Containing("return a - b")),
        called(edit),
        ("result", Containing("has been updated")),
        ("assistant", "Fixed: 더하기 ✓"),
    ]
    assert_replies_billed(events, 3)

    cli("rm", "fix")
    calc.write_text(broken)
    undisturbed = run(cli, *args)
    assert session_of(undisturbed) != session_of(events)
    assert json.loads(json.dumps(events).replace(session_of(events), session_of(undisturbed))) == undisturbed


@pytest.mark.parametrize("follow_up", [("--thread", "chat"), ("--continue",)], ids=["thread", "continue"])
def test_a_follow_up_resumes_the_conversation_and_is_billed_alone(cli, model, follow_up):
    model.script("Remember 41", [Say("Noted.")])
    model.script("Add one", [Say("42.")])
    first = run(cli, "--thread", "chat", "Remember 41")
    second = run(cli, *follow_up, "Add one")

    assert [conversation(request) for request in model.requests] == [
        [("user", "Remember 41")],
        [("user", "Remember 41"), ("assistant", "Noted."), ("user", "Add one")],
    ]
    assert (transcript(first), transcript(second)) == ([("assistant", "Noted.")], [("assistant", "42.")])
    assert (second[0]["threadId"], session_of(second)) == ("chat", session_of(first))
    assert_replies_billed(second, 1)
    assert second[-1]["metadata"]["costUsd"] == first[-1]["metadata"]["costUsd"] > 0


def test_a_thread_whose_session_file_is_gone_fails_once_then_starts_afresh(cli, model):
    model.script("Remember 41", [Say("Noted.")])
    model.script("Add one", [Say("To what?")])
    session = session_of(run(cli, "--thread", "chat", "Remember 41"))
    [saved] = Path.home().glob(f".claude/projects/*/{session}.jsonl")
    saved.unlink()

    failed = run(cli, "--thread", "chat", "Add one", status=1)
    assert transcript(failed) == []
    assert (failed[-1]["code"], failed[-1]["message"]) == (
        "agent-failed",
        f"No conversation found with session ID: {session}. The thread's next run starts a new conversation.",
    )

    afresh = run(cli, "--thread", "chat", "Add one")
    assert transcript(afresh) == [("assistant", "To what?")]
    assert session_of(afresh) != session
    assert [conversation(request) for request in model.requests[1:]] == [[("user", "Add one")]]


@pytest.mark.parametrize("permissions", [(), ("--permissions", "deny")], ids=["default", "deny"])
def test_an_edit_is_denied_and_the_run_says_so(cli, model, calc, permissions):
    broken, (read, edit) = calc.read_text(), read_and_edit(calc)
    model.script("Fix add", [read], [edit], [Say("I may not.")])

    for_people = cli("run", "--id", "fix", *permissions, "Fix add")
    assert for_people.stdout == b"I may not.\n"
    assert b"! Edit was denied" in for_people.stderr and b"--permissions allow" in for_people.stderr

    events = chunks(cli.attach("fix"))
    assert transcript(events) == [
        called(read),
        ("result", Containing("return a - b")),
        called(edit),
        ("failure", Containing("denied")),
        ("assistant", "I may not."),
    ]
    denial = {"toolCallId": "edit", "tool": "Edit", "text": Containing("denied")}
    assert customs(events, "permission.denied") == [denial]
    assert (calc.read_text(), cli("diff", "fix").stdout) == (broken, b"")


@pytest.mark.parametrize("takeover", [False, True], ids=["one host", "a second host without the key"])
def test_the_key_reaches_no_event_and_no_file_of_the_store(cli, model, calc, home, takeover):
    show = Call("show", "Bash", command="printenv ANTHROPIC_API_KEY | tee key.txt")
    mid_key = Pause()
    model.script("Show the key", [show], [Say(f"It is {KEY[:9]}", mid_key, f"{KEY[9:]}.")])

    host = cli.spawn("run", "--json", "--id", "key", *ALLOW, "Show the key")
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
    files = [path for path in home.rglob("*") if path.is_file()]
    assert home / "runs.db" in files
    assert [path for path in files if KEY.encode() in path.read_bytes()] == []
    assert b"secret" in cli("diff", "key", status=1).stderr


def test_a_cancel_during_a_tool_leaves_no_process(cli, model, home):
    gate = Gate()
    # The tool's shell has a session of its own, and this child leaves even that.
    wait = Call("wait", "Bash", command=f"setsid nohup sleep 600 >/dev/null 2>&1 & {gate.sh}")
    model.script("Wait", [Say("Waiting."), wait])
    host = cli.spawn("run", "--json", "--id", "wait", *ALLOW, "Wait")
    until(gate.reached)
    until(lambda: ["sleep", "600"] in commands_of(home))

    assert cli("cancel", "wait").stdout == b"wait: cancelled\n"
    events = chunks(parse_lines(host.stdout.read()))
    assert host.wait() == 130
    assert_nothing_left(home)
    # The agent may or may not report the death of its tool before its own.
    stopped = Containing("Exit code", "No result. The run was cancelled.")
    assert transcript(events) == [("assistant", "Waiting."), called(wait), ("failure", stopped)]
    assert (events[-1]["outcome"], len(model.requests)) == ({"type": "cancelled"}, 1)


def delegate(**options):
    return Call(
        "delegate",
        "Agent",
        description="Count",
        prompt="Count up",
        subagent_type="general-purpose",
        **options,
    )


def subagent_events(events):
    return [event for event in events if event["type"].startswith("SUBAGENT_")]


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


def test_the_work_of_a_subagent_is_marked_as_its_own(cli, model):
    call = delegate(run_in_background=False)
    model.script("Delegate", [call], [Say("It says two.")])
    model.script("Count up", [Say("Counting."), COUNT], [Say("Two.")])
    events = run(cli, "--id", "sub", *ALLOW, "Delegate")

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


def run_from_python(cli, prompt, **settings):
    """The result and the events of a run of `ClaudeCode(**settings)`."""
    done = cli.python(f"""
import asyncio, msgspec
from runjournal import Host
from runjournal.agents import ClaudeCode

async def main():
    async with Host(agent=ClaudeCode(**{settings!r})) as host:
        run = await host.start({prompt!r}, run_id="api")
        print(msgspec.json.encode(await run.wait()).decode())

asyncio.run(main())
""")
    return json.loads(done.stdout), chunks(cli.attach("api"))


def test_structured_output_is_the_result(cli, model):
    schema = {"type": "object", "properties": {"bugs": {"type": "integer"}}, "required": ["bugs"]}
    wrong, right = Call("wrong", "StructuredOutput", bugs="one"), Call("right", "StructuredOutput", bugs=1)
    model.script("Count the bugs", [wrong], [right])
    result, events = run_from_python(cli, "Count the bugs", output_schema=schema)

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


def test_reaching_max_turns_is_a_finish_that_says_so(cli, model):
    calls = [Call(f"echo{n}", "Bash", command=f"echo {n}") for n in range(3)]
    model.script("Count on", *([call] for call in calls))
    result, events = run_from_python(cli, "Count on", max_turns=2, permissions="allow")

    assert (result["status"], result["finish_reason"], result["exit_code"]) == ("completed", "max-turns", 1)
    assert transcript(events) == [called(calls[0]), ("result", "0"), called(calls[1]), ("result", "1")]
    assert (events[-1]["metadata"]["finishReason"], len(model.requests)) == ("max-turns", 2)


@pytest.mark.parametrize("root", [True, False], ids=["root", "ordinary user"])
def test_the_patch_applies_to_a_clone(cli, model, calc, git, tmp_path, root):
    clone = tmp_path / "clone"
    git("clone", "--quiet", ".", clone)
    if not root:
        cli.drop_root()
    read, edit = read_and_edit(calc)
    write = Call("write", "Write", file_path=str(calc.with_name("노트 1.txt")), content="no newline")
    binary = Call("binary", "Bash", command=r"printf '\000\377' >data.bin; id -u")
    model.script("Fix add", [read], [edit], [write], [binary], [Say("Done.")])
    events = run(cli, "--id", "fix", *ALLOW, "Fix add")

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


def test_a_run_with_no_login_fails_without_retrying(cli, model, home):
    del cli.env["ANTHROPIC_API_KEY"]
    for_people = cli("run", "--id", "hello", "Hello", status=1)
    events = chunks(cli.attach("hello", status=1))

    assert b"Not logged in" in for_people.stderr
    assert (events[-1]["code"], events[-1]["message"]) == ("agent-failed", Containing("Not logged in"))
    assert (transcript(events), customs(events, "agent.retry"), model.requests) == ([], [], [])
    assert_nothing_left(home)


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
