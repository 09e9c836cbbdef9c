"""Each stated limit, at it and just past it, in a process whose memory and processor time are capped."""

import json
import os
import resource
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from runjournal import limits
from runjournal.limits import MIB
from tests.support.agui import customs, text_of
from tests.support.cli import chunks, parse_lines, read_until
from tests.support.processes import Gate, until
from tests.support.puppets import install_puppet
from tests.support.translating import SUCCESS, ndjson, tool_use, whole

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
PAST = pytest.mark.parametrize("past", [0, 1], ids=["at", "past"])


@pytest.fixture(autouse=True)
def one_arena(home, monkeypatch):
    # Otherwise each thread reserves 64 MiB of addresses, which the cap counts.
    monkeypatch.setenv("MALLOC_ARENA_MAX", "1")


def cap(mib):
    def apply():
        resource.setrlimit(resource.RLIMIT_AS, (mib * MIB, mib * MIB))
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

    return {"preexec_fn": apply}


@pytest.fixture
def events(cli):
    def of_script(script, *options, mib=200, status=0):
        args = ("exec", "--id", "r", "--json", *options, "--", "sh", "-c", script)
        done = cli(*args, status=status, **cap(mib))
        assert max(map(len, done.stdout.split(b"\n"))) <= limits.EVENT_BYTES
        return chunks(parse_lines(done.stdout))

    return of_script


def cat(output):
    Path("output").write_bytes(output)
    return "cat output"


@PAST
def test_ids(cli, past):
    name = "한" * 85 + "x" * (1 + past)
    for option in ("--id", "--thread"):
        done = cli("exec", option, name, "--", "true", status=2 * past, **cap(200))
        assert (b"at most 256 bytes" in done.stderr) == past


def test_stdin(cli):
    count = partial(cli, "exec", "--stdin", **cap(200))
    assert count("-", "--", "wc", "-c", input=bytes(limits.PROMPT_BYTES)).stdout == b"8388608\n"
    for endless in ("-", "/dev/zero"):
        done = count(endless, "--", "wc", input=bytes(limits.PROMPT_BYTES + 1), status=2)
        assert b"at most 8 MiB" in done.stderr


@PAST
def test_a_line(events, past):
    size = limits.LINE_BYTES + past
    found = events(f"head -c {size} /dev/zero | tr '\\0' x; echo; echo next", mib=320 if past else 700)
    assert text_of(found) == ("" if past else "x" * size + "\n") + "next\n"
    assert customs(found, "journal.skipped") == [{"bytes": size, "limit": limits.LINE_BYTES}] * past


def test_a_line_larger_than_the_memory(events):
    found = events(f"truncate -s {512 * MIB} /dev/stdout; echo; echo next", mib=260)
    assert (text_of(found), customs(found, "journal.skipped")[0]["bytes"]) == ("next\n", 512 * MIB)


def test_many_lines_add_up_to_no_limit(events):
    found = events("seq -f %0999.0f 50000", mib=140)
    assert [event["delta"] for event in found[2:-2]] == [f"{n:0999}\n" for n in range(1, 50_001)]


@pytest.mark.parametrize("char", ["\x00", "\x85"], ids=ascii)
def test_an_event_of_characters_that_need_escaping(events, char):
    text = char * (limits.EVENT_BYTES // len(char.encode()))
    assert text_of(events(cat(text.encode()), mib=450)) == text


def test_an_unknown_line_of_backslashes(events):
    found = events(cat(ndjson({"new": "\\" * 6 * MIB}, SUCCESS)), "--format", "claude", mib=260)
    assert [cut["type"] for cut in customs(found, "event.cut")] == ["RAW"]


@PAST
def test_structured_output(events, past):
    output = "x" * (limits.OUTPUT_BYTES - len('""') + past)
    last = events(cat(ndjson({**SUCCESS, "structured_output": output})), "--format", "claude", status=past)[
        -1
    ]
    assert (
        last.get("result", last.get("message")) == [output, "the agent's result is larger than 4 MiB"][past]
    )


@PAST
def test_nesting(events, past):
    line = '{"a":' * (limits.JSON_DEPTH + past) + "1" + "}" * (limits.JSON_DEPTH + past)
    _, found, _ = events(cat(ndjson(line.encode(), SUCCESS)), "--format", "claude")
    assert found.get("event", found.get("value")) == ({"text": line} if past else json.loads(line))


@PAST
def test_open_calls(events, past):
    calls = [whole(tool_use(f"c{n}")) for n in range(limits.OPEN_ITEMS + past)]
    found = events(cat(ndjson(*calls, SUCCESS)), "--format", "claude")
    assert [event["toolCallId"] for event in found if "More than" in event.get("content", "")] == [
        "c0"
    ] * past


@PAST
def test_a_message(cli, events, past):
    text = ("x" * 1023 + "\n") * (limits.MESSAGE_CHARS // 1024)
    assert text_of(events(cat(b"y" * past + text.encode()))) == "y" * past + text
    shown = json.loads(cli("show", "r", "--json", **cap(200)).stdout)["text"]
    assert shown == "[the first 1 characters are cut]\n" * past + text


@PAST
def test_stderr(cli, events, past):
    found = events(f"printf %0{limits.STDERR_BYTES + past}d 1 >&2")
    assert customs(found, "agent.stderr") == [
        {"text": "1".zfill(limits.STDERR_BYTES), **({"cut": True} if past else {})}
    ]
    assert (b"the start of stderr is cut" in cli("attach", "r").stderr) == bool(past)


@pytest.mark.parametrize("file", ["/dev/stdout", "/dev/stderr"])
def test_a_journal_past_its_limit(events, file):
    found = events(f"truncate -s {limits.JOURNAL_BYTES + 1} {file}; exec sleep 600", mib=260, status=1)
    assert found[-1]["code"] == "limit-exceeded"


def test_a_journal_just_within_its_limit(events):
    assert events(f"truncate -s {limits.JOURNAL_BYTES - 100} /dev/stderr")[-1]["type"] == "RUN_FINISHED"


def test_a_workspace_past_its_limit(cli):
    for name in "ab":
        Path(name).touch()
        os.truncate(name, limits.WORKSPACE_BYTES // 2 + 1)

    # Not a byte of it need be copied to know.
    def small_disk():
        cap(200)["preexec_fn"]()
        resource.setrlimit(resource.RLIMIT_FSIZE, (16 * MIB, 16 * MIB))

    done = cli("exec", "--sandbox", "exec:env", "--", "true", status=1, preexec_fn=small_disk)
    assert b"at most 4 GiB" in done.stderr


@PAST
def test_a_patch(cli, events, past):
    subprocess.run(["git", "init", "-q"], check=True)
    size = limits.PATCH_BYTES - (0 if past else 100_000)
    events(f"yes $(printf %0999d 0) | head -c {size} >new", mib=500)
    assert ("larger than 64 MiB" in (cli.show("r")["diff_error"] or "")) == past
    assert (len(cli("diff", "r", status=None, **cap(500)).stdout) > size) != past


def test_a_body_and_its_prompt(serve):
    post = serve("--", "wc", "-c", **cap(450)).http.post
    for prompt, body, answer in [
        (limits.PROMPT_BYTES, limits.BODY_BYTES, '"8388608\\n"'),
        (limits.PROMPT_BYTES + 1, limits.BODY_BYTES, "at most 8 MiB"),
        (1, limits.BODY_BYTES + 1, "at most 32 MiB"),
    ]:
        content = json.dumps({"messages": [{"role": "user", "content": "x" * prompt}]}).ljust(body)
        assert answer in post("/chat", content=content).text


def test_a_reason_and_the_messages_that_wait(serve):
    install_puppet()
    gate, http = Gate(), serve("--agent", "grok", **cap(450)).http
    http.post("/runs", json={"id": "r", "prompt": "ask one\ngate gate"})
    until(lambda: http.get("/runs/r").json()["approvals"])
    sent = [http.post("/runs/r/messages", json={"text": "more"}) for _ in range(limits.OPEN_ITEMS + 1)]
    assert [each.status_code for each in sent] == [200] * limits.OPEN_ITEMS + [409]
    for past, status in ((1, 413), (0, 200)):
        denial = {"approved": False, "reason": "x" * (limits.ANSWER_BYTES + past)}
        assert http.post("/runs/r/approvals/1", json=denial).status_code == status
    until(gate.reached)


@PAST
def test_an_approvals_input(cli, past):
    install_puppet()
    name = "x" * (limits.APPROVAL_BYTES - len('{"command":"do "}') + past)
    Path("prompt").write_text(f"ask {name}")
    with open("prompt") as prompt:
        host = cli.spawn("run", "--json", "--agent", "grok", "-", stdin=prompt, **cap(260))
    shown = read_until(host, lambda event: event.get("name") == "approval.requested")[-1]["chunk"]["value"]
    if past:
        assert shown["input"].endswith("[cut: an approval shows at most 1 MiB]")
    else:
        assert shown["input"] == {"command": f"do {name}"}


WITH_A_TOOL = """
import asyncio, sys
from runjournal import Host
from runjournal.agents import GrokBuild

def repeat(count: int = 1, pad: str = "") -> str:
    return "x" * count

async def main():
    async with Host(agent=GrokBuild(), tools=[repeat]) as host:
        async for event in (await host.start(sys.stdin.read())).events():
            if event.type == "TOOL_CALL_RESULT":
                print(event.content.strip("x") or len(event.content))

asyncio.run(main())
"""


def test_a_host_tools_arguments_and_result():
    install_puppet()
    calls = [{"pad": "x" * (limits.APPROVAL_BYTES - len('{"pad":""}') + past)} for past in (0, 1)]
    calls += [{"count": limits.OUTPUT_BYTES + past} for past in (0, 1)]
    prompt = "\n".join(f"call repeat {json.dumps(call)}" for call in calls)
    assert subprocess.check_output(
        [sys.executable, "-c", WITH_A_TOOL], input=prompt, text=True, **cap(320)
    ) == (
        "1\nNot run. The limit is 256 calls at once, with 1 MiB of arguments each.\n"
        "4194304\nIt ran, but its result is larger than 4 MiB.\n"
    )
