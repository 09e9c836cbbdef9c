"""Approving, denying and steering from the command line, and the driver that a command leaves behind."""

import fcntl
import json
import os
import pty
import signal
import termios
from pathlib import Path

import pytest

from runjournal import Approval
from runjournal.cli.asking import describe
from tests.support.cli import read_until
from tests.support.processes import Gate, journal_files, processes_of, until
from tests.support.puppets import install_puppet, stdin_read, tools_run
from tests.support.stored import places_with

RUN = ("run", "--id", "r", "--agent", "grok")


@pytest.fixture(autouse=True)
def puppet(home):
    install_puppet()


def waiting(cli, count=1):
    return until(lambda: len(found := cli.show("r")["approvals"]) == count and found)


class Terminal:
    """A command whose controlling terminal is the test's."""

    def __init__(self, cli, *args):
        self._screen, terminal = pty.openpty()
        cli.callback(os.close, self._screen)
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
        self.process = cli.spawn(
            *args, **streams, start_new_session=True, preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        )
        os.close(terminal)
        self._unread = b""

    def until(self, text):
        while text.encode() not in self._unread:
            self._unread += os.read(self._screen, 4096)
        shown, _, self._unread = self._unread.partition(text.encode())
        return shown.decode()

    def type(self, line):
        os.write(self._screen, f"{line}\n".encode())


def test_a_detached_run_is_answered_and_steered_and_ends_with_no_command_running(cli, home):
    cli(*RUN, "--detach", "ask build wipe\nquestion Which colour?")
    assert [(each["id"], each["tool"]) for each in waiting(cli, 2)] == [("1", "build"), ("2", "wipe")]
    assert json.loads(cli("ls", "--json").stdout)["status"] == "waiting"
    assert b"approval 2: the agent asks to use wipe\n  command: do wipe" in cli("show", "r").stdout

    assert b"name one of 1 (build), 2 (wipe)" in cli("approve", "r", status=2).stderr
    assert cli("deny", "r", "2").stdout == b"r: denied 2: wipe do wipe\n"
    assert b"has been answered" in cli("approve", "r", "2", status=2).stderr
    assert b"has no approval '9'" in cli("approve", "r", "9", status=2).stderr
    assert cli("approve", "r").stdout == b"r: approved 1: build do build\n"
    assert cli("send", "r", "-", input="\ufeff고마워".encode()).stdout == b"r: sent\n"
    waiting(cli)
    assert b"give --answer once for each" in cli("approve", "r", status=2).stderr
    cli("approve", "r", "--answer", "Red, or blue")

    until(lambda: not processes_of(home))
    assert (tools_run(), journal_files(home), cli.show("r")["text"]) == (["build"], [], "고마워")
    assert stdin_read()[-2]["result"]["answers"] == {"Which colour?": ["Red, or blue"]}
    assert b"has ended" in cli("send", "r", "more", status=2).stderr


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGTERM, signal.SIGHUP])
def test_a_command_that_ends_leaves_a_driver_to_close_the_conversation(cli, home, fate):
    command = cli.spawn(*RUN, "--json", "--store", "runs.db", "say Working.\ngate gate")
    read_until(command, lambda event: "delta" in event)
    command.send_signal(fate)
    command.communicate()
    Gate().open()
    until(lambda: not processes_of(home))
    assert journal_files(home) == []
    assert json.loads(cli("show", "r", "--json", "--store", "runs.db").stdout)["status"] == "completed"


def test_a_run_whose_server_is_gone_is_brought_up_to_date_by_a_listing(cli, serve, home):
    server, gate = serve("--agent", "grok"), Gate()
    server.http.post("/runs", json={"id": "r", "prompt": "gate gate\nask build"})
    until(gate.reached)
    server.kill()
    gate.open()
    until(lambda: json.loads(cli("ls", "--json").stdout)["status"] == "waiting")
    cli("approve", "r")
    until(lambda: not processes_of(home))
    assert (tools_run(), cli.show("r")["status"]) == (["build"], "completed")


def test_with_no_terminal_it_says_how_to_answer(cli):
    command = cli.spawn(*RUN, "ask build\nsay Done.")
    said = next(line for line in command.stderr if b"answer with" in line)
    assert said == b"  answer with: runjournal approve r 1 (or deny)\n"
    cli("approve", "r", "1")
    assert (command.communicate()[0], command.returncode) == (b"Done.\n", 0)


def test_a_terminal_is_asked(cli):
    hidden = "x\x1b[2K\u202e"
    steps = f"gate gate\nask build\nask {hidden}\nask other\nquestion Which colour?"
    terminal = Terminal(cli, *RUN, steps)
    until(Gate().reached)
    terminal.type("typed too early")
    terminal.until("typed too early")
    Gate().open()

    assert "command: do build" in terminal.until("Allow?")
    terminal.type("y")
    assert r"command: do x\x1b[2K\u202e" in terminal.until("Allow?")
    terminal.type("Use make.")
    terminal.until("Allow?")
    cli("approve", "r")
    assert "2. Blue" in terminal.until("A number or your own words")
    terminal.type("2")
    shown = terminal.until("completed")
    assert ("Blue" in shown, "Use make." in shown, terminal.process.wait()) == (True, True, 0)
    assert tools_run() == ["build", "other"]


def test_ctrl_c_at_the_prompt_cancels(cli):
    terminal = Terminal(cli, *RUN, "ask build")
    terminal.until("Allow?")
    terminal.type("\x03")
    terminal.until("cancelled")
    assert (terminal.process.wait(), tools_run()) == (130, [])


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("{", "is not valid JSON"),
        ("[]", 'has no "mcpServers"'),
        ('{"mcpServers": {"a": {"comand": "x"}}}', "unknown field `comand`"),
        ('{"mcpServers": {"a": {}}}', "needs a command"),
        ('{"mcpServers": {"host": {"command": "x"}}}', "is not 'host'"),
    ],
)
def test_a_bad_mcp_file_is_refused(cli, config, message):
    Path("mcp.json").write_text(config)
    assert message in cli(*RUN, "--mcp-config", "mcp.json", "hello", status=2).stderr.decode()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_mcp_file_reaches_the_agent_and_its_credential_is_not_stored(cli, home, encoding):
    server = {"url": "http://127.0.0.1:1/mcp", "headers": {"Authorization": "Bearer mcp-0123456789"}}
    Path("mcp.json").write_text(
        json.dumps({"mcpServers": {"docs": server}}, indent=1), encoding, newline="\r\n"
    )
    cli(*RUN, "--mcp-config", "mcp.json", "hello")
    headers = [{"name": "Authorization", "value": "Bearer mcp-0123456789"}]
    assert stdin_read()[1]["params"]["mcpServers"] == [
        {**server, "type": "http", "name": "docs", "headers": headers}
    ]
    assert places_with(home, "mcp-0123456789") == []


def test_a_terminal_is_asked_for_each_of_many_approvals(cli):
    terminal = Terminal(cli, *RUN, f"ask {' '.join('abcdefghijkl')}")
    for typed in ("yes please", *"y" * 12):
        terminal.until("Allow?")
        terminal.type(typed)
        terminal.until("approved" if typed == "y" else typed)
    assert (terminal.process.wait(), len(tools_run())) == (0, 12)


def test_an_options_number_answers_a_question_and_wait_says_why_it_waits(cli):
    cli(*RUN, "--detach", "question Which colour?")
    waiter = cli.spawn("wait", "r")
    assert b"waits for an approval" in waiter.stderr.readline()
    assert b"use --answer" in cli("approve", "r", "Blue", status=2).stderr
    cli("approve", "r", "--answer", "2")
    assert (waiter.wait(), cli.show("r")["text"]) == (0, "Blue")


def test_an_edit_is_shown_as_a_diff():
    changes = [{"path": "a.py", "oldText": "one\ntwo", "newText": "one\n2"}, {"path": "b", "diff": "-x\n+y"}]
    assert describe(Approval(id="1", tool="edit", input={"changes": changes}))[1:] == [
        *("  changes:", "      path: a.py", "      @@ -1,2 +1,2 @@", "       one", "      -two", "      +2"),
        *("      path: b", "      diff:", "          -x", "          +y"),
    ]
