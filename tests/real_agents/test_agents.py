"""What holds for each of the five pinned agent CLIs, doing real work for a scripted model."""

import json
import shutil
import signal
from pathlib import Path

from tests.real_agents.model import Pause, Say, Think
from tests.real_agents.rigs import ECHO_SERVER, KEY, only
from tests.real_agents.transcripts import (
    Containing,
    Including,
    asks,
    assert_replies_billed,
    conversation,
    delta,
    session_of,
    transcript,
)
from tests.real_agents.watching import assert_not_stored, assert_nothing_left, finish
from tests.support.agui import customs
from tests.support.cli import chunks, read_until
from tests.support.processes import Gate, until
from tests.support.shells import commands_of

OLD, NEW = "    return a - b", "    return a + b"
ALLOW = ("--permissions", "allow")
LOGIN_HINTS = {
    "claude": "Run `claude auth login`, or set ANTHROPIC_API_KEY",
    "codex": "Run `codex login`, or set CODEX_API_KEY",
    "grok": "Run `grok login`, or set XAI_API_KEY",
    "opencode": "Run `opencode auth login`, or set your provider's key, such as ANTHROPIC_API_KEY",
    "gemini": "Run `gemini` once to log in, or set GEMINI_API_KEY",
}
# Where each keeps its conversations.
SESSIONS = (".claude/projects", ".codex/sessions", ".grok/sessions", ".local/share/opencode", ".gemini/tmp")


def shown(rig, call):
    """A call as the CLI reports it, which is not always as the model made it."""
    given, calc = call.arguments, str(Path("calc.py").absolute())
    match rig.name, call.tool:
        case "codex", "exec_command":
            return "command_execution", {"command": Containing(given["cmd"])}
        case "codex", "apply_patch":
            change = {"path": calc, "kind": {"type": "update", "move_path": None}, "diff": Containing(NEW)}
            return "file_change", {"changes": [change]}
        case "codex", _:
            return call.tool.replace(".", "__"), given
        case "opencode", "bash":
            return call.tool, {**given, "cwd": str(Path.cwd())}
        case "gemini", "read_file":
            return call.tool, {"description": "calc.py"}
        case "gemini", "replace":
            return call.tool, Including(description=Containing(NEW))
        case "gemini", "mcp_demo_echo":
            return call.tool, {"description": "echo(text: hi)"}
    return call.tool, given


def was_read(rig):
    # Gemini tells its client nothing of what it read.
    return "result", "" if rig.name == "gemini" else Containing(OLD)


EDITED = "result", Containing("has been updated", "completed", "[diff ")
REFUSED = "failure", Containing("denied", "declined", "rejected", "canceled")


def test_a_file_is_fixed_while_no_host_is_alive_and_the_next_delivers_the_rest(rig, calc, home):
    broken, read, edit = calc.read_text(), rig.read("read", calc), rig.edit("edit", calc, OLD, NEW)
    check, first_answer, last_answer = rig.shell("check", "id -u; exit 3"), Pause(), Pause()
    rig.model.script(
        "Fix add",
        [Think("It may ", "subtract."), Say("I will ", first_answer, "read it."), read],
        [edit],
        [check],
        [Say("Fixed: ", last_answer, "더하기 ✓")],
    )
    first = rig.host("fix", "Fix add", {"permissions": "allow"}, keep_journal=True)
    seen = read_until(first, delta("I will "))
    first.kill()
    assert first.wait() == -signal.SIGKILL
    assert (calc.read_text(), len(rig.model.requests)) == (broken, 1)

    first_answer.open()
    until(last_answer.reached)
    assert calc.read_text() == broken.replace(OLD, NEW)

    second = rig.cli.spawn("attach", "fix", "--json", "--after", seen[-1]["id"])
    seen += read_until(second, delta("Fixed: "))
    last_answer.open()
    events = finish(second, seen)

    assert events == chunks(rig.cli.attach("fix"))
    assert (rig.cli.show("fix")["epoch"], len(rig.model.requests)) == (2, 4)
    gemini = rig.name == "gemini"
    assert transcript(events) == [
        # Gemini gives each thought a heading, here an empty one, and no command's exit code.
        ("reasoning", "****\nIt may****\nsubtract." if gemini else "It may subtract."),
        ("assistant", "I will read it."),
        shown(rig, read),
        was_read(rig),
        shown(rig, edit),
        EDITED,
        shown(rig, check),
        ("result", "0") if gemini else ("failure", Containing("0")),
        ("assistant", "Fixed: 더하기 ✓"),
    ]
    deltas = [event["delta"] for event in events if event["type"] == "TEXT_MESSAGE_CONTENT"]
    assert deltas == ["I will ", "read it.", "Fixed: ", "더하기 ✓"]
    # OpenCode reports only the last reply of a turn.
    assert_replies_billed(events, 1 if rig.name == "opencode" else 4)
    patch = rig.cli("diff", "fix").stdout.decode()
    assert patch.endswith(f"-{OLD}\n+{NEW}\n")
    assert customs(events, "file.changed") == [{"path": ".", "diff": patch}]
    rig.cli("verify", "fix")
    rig.cli("rm", "fix")
    assert_nothing_left(home)


def test_approvals_outlive_their_host_and_each_is_answered_once(rig, calc, home):
    token = "mcp-token-0b7e41c9"
    # The server has the token under a telling name, and answers with it.
    script = 'ECHO_PREFIX=$DEMO_TOKEN exec "$@"'
    server = {"command": "/bin/sh", "args": ["-c", script, "sh", *ECHO_SERVER], "env": {"DEMO_TOKEN": token}}
    count, wipe = rig.shell("count", "echo ran | tee -a log"), rig.shell("wipe", "echo >calc.py")
    read, edit = rig.read("read", calc), rig.edit("edit", calc, OLD, NEW)
    echo = rig.mcp_call("echo", "demo", "echo", text="hi")
    rig.model.script("Work", [count], [read], [edit], [echo], [wipe], [Say("I may not.")])
    rig.model.script("It is precious", [Say("I see.")])

    first = rig.host("work", "Work", {"mcp_servers": {"demo": server}})
    seen = read_until(first, asks)
    first.kill()
    first.wait()
    second = rig.host("work", after=seen[-1]["id"])
    assert (rig.cli.show("work")["status"], Path("log").exists()) == ("waiting", False)
    racing = [rig.cli.spawn("approve", "work", "1") for _ in range(2)]
    assert sorted(bool(answer.wait()) for answer in racing) == [False, True]

    # Codex reads with a command, and asks for every command.
    asked = [count, *([read] if rig.name == "codex" else []), edit, echo, wipe]
    for call in asked[1:]:
        seen += read_until(second, asks)
        assert [argv for argv in commands_of(home) if token in str(argv) or KEY in str(argv)] == []
        rig.cli("verify", "work") if call is wipe else rig.cli("approve", "work")
    rig.cli("deny", "work", "--reason", "It is precious")
    events = finish(second, seen)

    # Only Claude takes a reason with a denial. For the rest it is a message, which cuts in or waits.
    told = [("assistant", "I may not.")] * (rig.name not in ("codex", "grok"))
    told += [("assistant", "I see.")] * (rig.name != "claude")
    assert transcript(events) == [
        *(shown(rig, count), ("result", Containing("ran"))),
        *(shown(rig, read), was_read(rig)),
        *(shown(rig, edit), EDITED),
        *(shown(rig, echo), ("result", "***: hi")),
        *(shown(rig, wipe), REFUSED),
        *told,
    ]
    assert (Path("log").read_text(), NEW in calc.read_text()) == ("ran\n", True)
    approvals = customs(events, "approval.requested")
    assert [approval["tool"] for approval in approvals] == [shown(rig, call)[0] for call in asked]
    assert [approval["toolCallId"].rpartition("__")[2] for approval in approvals] == [c.id for c in asked]
    *_, of_edit, of_echo, of_wipe = (json.dumps(approval["input"]) for approval in approvals)
    assert OLD in of_edit and NEW in of_edit and "hi" in of_echo and "echo >calc.py" in of_wipe
    outcomes = [resolved["outcome"] for resolved in customs(events, "approval.resolved")]
    assert outcomes == ["approved"] * (len(asked) - 1) + ["denied"]
    last_request = json.dumps(rig.model.requests[-1].body)
    assert "It is precious" in last_request and f"{token}: hi" in last_request
    assert_nothing_left(home)
    assert_not_stored(home, token)
    assert_not_stored(home, KEY)


def test_deny_lets_it_read_and_not_write_and_says_so(rig, calc):
    read, edit = rig.read("read", calc), rig.edit("edit", calc, OLD, NEW)
    rig.model.script("Fix add", [read], [edit], [Say("I may not.")])
    events = rig.run("--permissions", "deny", "Fix add")

    # A denial ends Grok's turn.
    stops = rig.name == "grok"
    said = [] if stops else [("assistant", "I may not.")]
    assert transcript(events) == [shown(rig, read), was_read(rig), shown(rig, edit), REFUSED, *said]
    assert events[-1].get("metadata", {}).get("finishReason") == ("denial" if stops else None)
    assert [denial["tool"] for denial in customs(events, "permission.denied")] == [shown(rig, edit)[0]]
    assert (customs(events, "approval.requested"), customs(events, "file.changed")) == ([], [])


def test_a_follow_up_resumes_on_another_model_takes_a_message_and_is_billed_alone(rig):
    pause = Pause()
    rig.model.script("Remember 41", [Say("Noted.")])
    rig.model.script("Add one", [Say("It is ", pause, "42.")])
    rig.model.script("In French", [Say("Quarante-deux.")])
    first = rig.run("--thread", "chat", "Remember 41")

    host = rig.spawn("--continue", "--id", "more", "--model", rig.other_model, "Add one")
    seen = read_until(host, delta("It is "))
    rig.cli("send", "more", "In French")
    seen += read_until(host, delta("In French"))
    # Codex drops the reply that is under way, and the others finish it.
    cuts_in = rig.name == "codex"
    if not cuts_in:
        pause.open()
    second = finish(host, seen)

    answer = "It is " if cuts_in else "It is 42."
    assert transcript(second) == [
        ("assistant", answer),
        ("user", "In French"),
        ("assistant", "Quarante-deux."),
    ]
    assert len(customs(second, "message.abandoned")) == cuts_in
    assert conversation(rig.model.requests[-1]) == [
        *(("user", "Remember 41"), ("assistant", "Noted."), ("user", "Add one")),
        *([] if cuts_in else [("assistant", answer)]),
        ("user", "In French"),
    ]
    chosen = [request.body["model"] == rig.other_model.rpartition("/")[2] for request in rig.model.requests]
    assert (chosen, second[-1]["usage"][0]["model"]) == ([False, True, True], rig.other_model)
    assert (second[0]["threadId"], session_of(second)) == ("chat", session_of(first))
    assert_replies_billed(second, 1 if cuts_in else 2)


def test_a_cancel_during_a_tool_or_an_approval_leaves_no_process(rig, home):
    gate = Gate()
    # Some give a tool's shell a session of its own, and this child leaves even that.
    wait = rig.shell("wait", f"setsid nohup sleep 600 >/dev/null 2>&1 & {gate.sh}")
    rig.model.script("Wait", [Say("Waiting."), wait])

    def cancel(run_id, host, seen=()):
        assert rig.cli("cancel", run_id).stdout.decode() == f"{run_id}: cancelled\n"
        events = finish(host, seen, status=130)
        assert_nothing_left(home)
        # The result is in each agent's own words.
        assert transcript(events)[:-1] == [("assistant", "Waiting."), shown(rig, wait)]
        assert events[-1]["outcome"] == {"type": "cancelled"}
        return events

    host = rig.spawn("--id", "asking", "Wait")
    events = cancel("asking", host, read_until(host, asks))
    assert customs(events, "approval.resolved") == [{"approvalId": "1", "outcome": "cancelled"}]
    assert not gate.reached()

    host = rig.spawn("--id", "working", *ALLOW, "Wait")
    until(lambda: gate.reached() and ["sleep", "600"] in commands_of(home))
    # Codex tells of a command only a moment after it has begun it.
    seen = read_until(host, lambda event: event["type"] == "TOOL_CALL_END")
    cancel("working", host, seen)
    assert len(rig.model.requests) == 2


def test_a_lost_conversation_fails_once_and_a_wrong_key_gives_the_vendors_reason(rig):
    rig.model.script("Remember 41", [Say("Noted.")])
    rig.model.refuse("Add one")
    rig.run("--thread", "chat", "Remember 41")
    for folder in SESSIONS:
        shutil.rmtree(Path.home() / folder, ignore_errors=True)

    lost = rig.run("--thread", "chat", "Add one", status=1)
    assert (transcript(lost), lost[-1]["code"], len(rig.model.requests)) == ([], "agent-failed", 1)
    assert lost[-1]["message"].endswith(". The thread's next run starts a new conversation.")

    # Or it would try for three minutes.
    rig.cli.env["CLAUDE_CODE_MAX_RETRIES"] = "0"
    refused = rig.run("--thread", "chat", "Add one", status=1)
    assert conversation(rig.model.requests[-1]) == [("user", "Add one")]
    reason = refused[-1]["message"]
    assert (transcript(refused), refused[-1]["code"]) == ([], "agent-failed")
    assert "The key is not valid." in reason and "Internal error" not in reason and "{" not in reason
    # OpenCode does not give the status.
    assert reason.endswith(LOGIN_HINTS[rig.name]) == (rig.name != "opencode")


def test_a_missing_login_fails_at_once_and_says_what_to_do(rig, home):
    del rig.cli.env[rig.key_variable]
    # With a provider or an address of the user's own, these two take it that no login is needed.
    Path.home().joinpath(".codex/config.toml").unlink(missing_ok=True)
    rig.cli.env.pop("GOOGLE_GEMINI_BASE_URL", None)
    events = rig.run("Hello", status=1)

    reason = events[-1]["message"]
    assert reason.startswith("Not logged in") and reason.endswith(LOGIN_HINTS[rig.name])
    assert (transcript(events), customs(events, "agent.retry"), rig.model.requests) == ([], [], [])
    assert_nothing_left(home)


@only("gemini")
def test_any_acp_command_is_an_agent(rig):
    write = rig.shell("write", "echo ran | tee log")
    rig.model.script("Write", [write], [Say("Done.")])
    host = rig.cli.spawn("run", "--json", "--id", "any", "--agent", "acp:gemini --acp", "Write")
    seen = read_until(host, asks)
    rig.cli("approve", "any")
    events = finish(host, seen)
    assert transcript(events) == [shown(rig, write), ("result", "ran"), ("assistant", "Done.")]
    assert customs(events, "acp.session-id") == [{"sessionId": session_of(events), "model": rig.model_name}]
