"""Prompts, input and output as editors and other systems save them."""

from pathlib import Path

import pytest

from tests.formats.conversing import RECORDINGS, Player, replay
from tests.support.puppets import install_puppet, stdin_read
from tests.support.translating import ndjson, run_events

FORMATS = Path(__file__).parents[1] / "formats"
TEXT = "Fuë 한글\r\n世界 👩‍🔧"


def from_windows(lines):
    return b"\xef\xbb\xbf" + lines.replace(b"\n", b"\r\n").rstrip()


def test_a_prompt_loses_its_bom_and_nothing_else(cli):
    install_puppet()
    cli("run", "--agent", "grok", "-", input=TEXT.encode("utf-8-sig"))
    assert stdin_read()[-1]["params"]["prompt"] == [{"type": "text", "text": TEXT}]


def test_a_commands_stdin_is_not_decoded(cli):
    cli("exec", "--stdin", "-", "--", "sh", "-c", "cat >got", input=TEXT.encode("utf-16"))
    assert Path("got").read_bytes() == TEXT.encode("utf-16")


@pytest.mark.parametrize("format", ["claude", "codex", "grok", "ag-ui"])
def test_output_with_a_bom_and_crlf_and_no_last_newline(format):
    output = (FORMATS / f"{format.replace('ag-ui', 'claude')}_recordings/unicode.ndjson").read_bytes()
    if format == "ag-ui":
        output = ndjson(*run_events("claude", output))
    assert run_events(format, from_windows(output)) == run_events(format, output)


@pytest.mark.parametrize("name", ["claude_work", "codex_work", "gemini_work", "grok_work"])
def test_a_conversation_with_a_bom_and_crlf(name):
    head, *steps = RECORDINGS[name]
    steps = [{"agent": from_windows(ndjson(s["agent"])) + b"\r"} if "agent" in s else s for s in steps]
    player, plain = Player(**head).play(steps), replay(name)
    assert (player.end(), player.sent()) == (plain.end(), plain.sent())
