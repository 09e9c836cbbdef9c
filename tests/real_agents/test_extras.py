"""What only some agents' protocols have, and what only one agent needs."""

import json
from pathlib import Path

import pytest

from tests.real_agents.model import Call, Pause, Say
from tests.real_agents.rigs import KEY, only
from tests.real_agents.transcripts import (
    Containing,
    Including,
    asks,
    assert_replies_billed,
    delta,
    subagent_events,
    transcript,
)
from tests.real_agents.watching import assert_not_stored, assert_nothing_left, finish
from tests.support.agui import customs
from tests.support.cli import read_until


def without_calls(events):
    """The transcript's messages and results."""
    return [entry for entry in transcript(events) if not isinstance(entry[-1], dict)]


@only("claude", "codex", "grok")
def test_a_host_tool_runs_unasked_in_a_run_and_in_its_follow_up(rig):
    for ticket, permissions in ((7, "ask"), (8, "deny")):
        name, prompt = f"look{ticket}", f"Look up {ticket}"
        direct, over_mcp = (
            Call(name, "look_up", ticket=ticket),
            rig.mcp_call(name, "host", "look_up", ticket=ticket),
        )
        rig.model.script(prompt, [direct if rig.name == "codex" else over_mcp], [Say("Seen.")])
        events = finish(rig.host(name, prompt, {"permissions": permissions}, tools=True, thread_id="chat"))

        title = f"Ticket {ticket}: add subtracts"
        assert without_calls(events) == [("result", title), ("assistant", "Seen.")]
        assert title in json.dumps(rig.model.requests[-1].body)
    assert Path.home().joinpath("looked-up").read_text() == "7\n8\n"


@only("claude", "codex", "grok")
def test_a_question_is_asked_even_where_all_is_allowed_and_takes_any_answer(rig):
    options = [{"label": "Red", "description": "Warm"}, {"label": "Blue", "description": "Cool"}]
    tool, more, settings = {
        "claude": ("AskUserQuestion", {"multiSelect": False}, {}),
        "codex": (
            "request_user_input",
            {"id": "q"},
            {"config": {"features.default_mode_request_user_input": True}},
        ),
        "grok": ("ask_user_question", {}, {}),
    }[rig.name]
    question = {"question": "Which?", "header": "Colour", "options": options, **more}
    rig.model.script("Paint", [Call("ask", tool, questions=[question])], [Say("Thanks.")])
    host = rig.host("paint", "Paint", {"permissions": "allow", **settings})
    seen = read_until(host, asks)
    rig.cli("approve", "paint", "--answer", "Mauve")
    events = finish(host, seen)

    [asked] = customs(events, "approval.requested")
    assert (asked["tool"], asked["questions"]) == (
        tool,
        [{"text": "Which?", "options": options, "multiple": False}],
    )
    # Codex has no item for the call.
    result = [] if rig.name == "codex" else [("result", Containing('"Which?"="Mauve"'))]
    assert without_calls(events) == [*result, ("assistant", "Thanks.")]
    assert "Mauve" in json.dumps(rig.model.requests[-1].body)


@only("codex", "grok")
def test_a_subagent_outlasts_its_parents_turn_and_can_ask(rig, home):
    grok, child, parent = rig.name == "grok", Pause(), Pause()
    spawn = Call("spawn", "multi_agent_v1.spawn_agent", message="Count up")
    if grok:
        spawn = Call("spawn", "spawn_subagent", prompt="Count up", description="Count up", background=True)
    rig.model.script("Delegate", [spawn], [Say(parent, "It is counting.")], [Say("It says two.")])
    rig.model.script(
        "Count up", [Say(child, "Counting."), rig.shell("count", "seq 2 | tee n")], [Say("Two.")]
    )

    host, seen = rig.host("sub", "Delegate"), []
    if grok:
        seen += read_until(host, asks)
        rig.cli("approve", "sub")
    # The approval is open when the parent's turn ends.
    child.open()
    seen += read_until(host, asks)
    parent.open()
    seen += read_until(host, delta("It is counting."))
    seen += read_until(host, lambda event: event["type"] == "TEXT_MESSAGE_END")
    rig.cli("approve", "sub")
    events = finish(host, seen)

    assert without_calls(events) == [
        ("result", Containing("status", "in background")),
        ("subagent", "assistant", "Counting."),
        ("subagent", "result", "1\n2\n"),
        ("assistant", "It is counting."),
        ("subagent", "assistant", "Two."),
        # Only Grok wakes to read the result.
        *([("assistant", "It says two.")] if grok else []),
    ]
    assert subagent_events(events) == [
        Including(type="SUBAGENT_STARTED", description="Count up"),
        Including(type="SUBAGENT_FINISHED"),
    ]
    assert_replies_billed(events, 5 if grok else 4)
    assert_nothing_left(home)


@only("codex")
def test_codex_with_its_own_provider_uses_the_key_and_leaves_the_users_login(rig, home):
    config, login = Path.home() / ".codex/config.toml", Path.home() / ".codex/auth.json"
    own_provider = f'openai_base_url = "{rig.model.url}/v1"'
    config.write_text(config.read_text().replace('model_provider = "scripted"', own_provider))
    login.write_text(saved := json.dumps({"OPENAI_API_KEY": "dummy-login-of-the-user"}))
    rig.model.script("Hello", [Say("Hi.")])

    assert transcript(rig.run("Hello")) == [("assistant", "Hi.")]
    assert login.read_text() == saved
    assert_not_stored(home, KEY)
    del rig.cli.env[rig.key_variable]
    rig.run("Hello")
    keys = [request.headers["authorization"] for request in rig.model.requests]
    assert keys == [f"Bearer {KEY}", "Bearer dummy-login-of-the-user"]


@only("opencode")
@pytest.mark.parametrize("permissions", ["ask", "allow"])
def test_opencode_reads_its_workspace_unasked_and_keeps_the_users_denials(rig, permissions):
    config = Path.home() / ".config/opencode/opencode.json"
    rules = {"bash": "deny", "read": {"*private*": "deny"}}
    config.write_text(json.dumps({**json.loads(config.read_text()), "permission": rules}))
    paths = [Path.cwd() / "inside", Path.home() / "outside", Path.cwd() / ".env", Path.cwd() / "private"]
    for path in paths:
        path.write_text(f"in {path.name}")
    calls = [*(rig.read(path.name, path) for path in paths), rig.shell("touch", "touch ran")]
    rig.model.script("Look", *([call] for call in calls), [Say("Done.")])

    host, seen = rig.spawn("--id", "look", "--permissions", permissions, "Look"), []
    for path in paths[1:3] if permissions == "ask" else ():
        seen += read_until(host, asks)
        assert str(path) in seen[-1]["chunk"]["value"]["input"].values()
        rig.cli("approve", "look")

    assert without_calls(finish(host, seen)) == [
        *(("result", f"in {path.name}") for path in paths[:3]),
        ("failure", Containing("a rule which prevents")),
        ("result", Containing("unavailable tool 'bash'")),
        ("assistant", "Done."),
    ]
    # A sub-agent could not ask, so it has none unless all is allowed.
    tools = [tool["name"] for tool in rig.model.requests[0].body["tools"]]
    assert ("task" in tools, Path("ran").exists()) == (permissions == "allow", False)
