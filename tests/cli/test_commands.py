import json
import os
import pty
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support.cli import chunks, parse_lines, read_until
from tests.support.hosting import printing
from tests.support.processes import Gate, journal_files, processes_of, until
from tests.support.translating import SUCCESS, text_delta, tool_result, tool_use, whole

RECORDINGS = Path(__file__).parent.parent / "formats/claude_recordings"


def waiting_run(cli, gate, **options):
    host = cli.spawn(
        "exec", "--id", "r", "--json", "--", "sh", "-c", f"echo one; {gate.sh}; echo two", **options
    )
    read_until(host, lambda event: "delta" in event)
    return host


def test_the_demo(cli, home):
    done = cli("demo")
    assert b"kill -9" in done.stderr and b"none lost or repeated" in done.stderr
    assert not home.exists()


def test_exec_passes_on_arguments_stdin_output_and_exit_code(cli):
    Path("input").write_bytes("\ufeff한\r\n".encode())
    script = 'cat; printf "%s|" "$A" "$B" "$@"; echo oops >&2; exit 7'
    options = ["--stdin", "input", "--env", "A=x=1", "--env", "B="]
    done = cli("exec", *options, "--", "sh", "-c", script, "sh", "--help", "", "[1]", "--", "a b", status=7)
    assert done.stdout.decode() == "\ufeff한\r\nx=1||--help||[1]|--|a b|"
    assert done.stderr.count(b"oops") == 1
    assert cli("exec", "--", "cat", input=b"not for it").stdout == b""


def test_an_agents_run_for_people(cli):
    done = cli("exec", "--id", "r", "--format", "claude", "--", "cat", RECORDINGS / "multi_step.ndjson")
    assert done.stdout == b"I will read the file.\nFixed: add(2, 3) is 5.\n"
    first, *middle, last = done.stderr.decode().splitlines()
    assert first == "run r · to come back to it: runjournal attach r"
    assert [line for line in middle if not line.startswith("  ↳")] == [
        "● Read /workspace/calc.py",
        "… The sign is wrong.",
        "● Edit /workspace/calc.py",
        '● Bash python3 -B -c "import calc; print(calc.add(2, 3))"',
    ]
    assert last.startswith("✓ completed · ") and last.endswith("400 tokens in, 80 out · $0.0016 · run r")


def test_no_escape_code_of_an_agents_reaches_the_terminal(cli):
    evil = "\x1b]0;title\x07\x1b[2J\x9b2J\x08\r\x1b"
    lines = [
        text_delta(evil),
        text_delta("[2J"),
        whole(tool_use("c", evil, command=evil)),
        tool_result("c", evil),
    ]
    script = (
        f"{printing(*lines, evil.encode(), {**SUCCESS, 'is_error': True, 'result': evil})}; echo '{evil}' >&2"
    )
    runs = [cli("exec", "--id", "r", "--format", "claude", "--", "sh", "-c", script, status=1)]
    runs += [
        cli(*args, status=None)
        for args in (["ls"], ["show", "r"], ["show", "r", "--json"], ["attach", "r", "--json"])
    ]
    for done in runs:
        assert not set((done.stdout + done.stderr).decode()) & set("\x1b\x07\x9b\x08\r")


def test_a_terminal_gets_a_live_status_line(cli):
    gate = Gate()
    screen, terminal = pty.openpty()
    host = cli.spawn("exec", "--", "sh", "-c", f"echo one; {gate.sh}", stdout=terminal, stderr=terminal)
    shown = b""
    while "working ·".encode() not in shown:
        shown += os.read(screen, 4096)
    gate.open()
    while b"completed" not in shown:
        shown += os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)
    assert host.wait() == 0
    assert b"\r\x1b[K" in shown.rpartition(b"working")[2]


def test_json_is_one_line_an_event_for_any_reader_of_lines(cli):
    text = "a\u2028b\u2029c\x85d"
    output = cli("exec", "--json", "--", "printf", text).stdout.decode()
    assert [json.loads(line)["chunk"].get("delta") for line in output.splitlines()] == [
        None,
        None,
        text,
        None,
        None,
    ]


def test_ctrl_c_cancels_in_exec_and_only_stops_watching_in_attach(cli, home):
    host = waiting_run(cli, Gate())
    viewer = cli.spawn("attach", "r", "--json")
    read_until(viewer, lambda event: "delta" in event)
    viewer.send_signal(signal.SIGINT)
    assert b"the run goes on" in viewer.communicate()[1]
    assert cli.show("r")["status"] == "running"
    host.send_signal(signal.SIGINT)
    assert chunks(parse_lines(host.stdout.read()))[-1]["outcome"] == {"type": "cancelled"}
    assert (host.wait(), cli("attach", "r", status=130).stdout) == (130, b"one\n")
    until(lambda: not processes_of(home))


@pytest.mark.parametrize(
    "how", [signal.SIGTERM, signal.SIGHUP, signal.SIGPIPE], ids=["term", "hup", "closed stdout"]
)
def test_other_endings_let_go(cli, how):
    gate = Gate()
    host = waiting_run(cli, gate)
    host.stdout.close() if how == signal.SIGPIPE else host.send_signal(how)
    assert host.wait() == 128 + how
    assert b"runjournal attach r --after " in host.stderr.read()
    gate.open()
    assert cli("attach", "r").stdout == b"one\ntwo\n"


def test_a_reader_that_stalls_stops_neither_the_run_nor_a_signal(cli):
    host = cli.spawn("exec", "--id", "r", "--json", "--", "seq", 100_000)
    read_until(host, lambda event: True)
    assert (cli("wait", "r").returncode, cli.show("r")["epoch"]) == (0, 1)
    host.terminate()
    assert host.wait() == 128 + signal.SIGTERM


def test_detach_then_show_and_ls_tell_the_truth_with_no_host(cli, home):
    gate = Gate()
    assert (
        cli("exec", "--detach", "--id", "r", "--", "sh", "-c", f"echo one; {gate.sh}; exit 3").stdout
        == b"r\n"
    )
    until(gate.reached)
    shown = cli.show("r")
    assert (shown["status"], shown["text"], shown["exit_code"], shown["error"]) == (
        "running",
        "one\n",
        None,
        None,
    )
    gate.open()
    until(lambda: not processes_of(home))
    (listed,) = parse_lines(cli("ls", "--json").stdout)
    assert (listed["id"], listed["status"], listed["exit_code"], journal_files(home)) == (
        "r",
        "failed",
        3,
        [],
    )
    assert cli("ls").stdout.split(b"\n")[1].split()[:2] == [b"r", b"failed"]


def test_wait_and_cancel(cli):
    cli("exec", "--detach", "--id", "ok", "--", "true")
    cli("exec", "--detach", "--id", "slow", "--", "sleep", 600)
    cli("exec", "--detach", "--id", "late", "--timeout", "0.2s", "--", "sleep", 600)
    assert cli("cancel", "slow").stdout == b"slow: cancelled\n"
    assert [
        line.split(b" \xc2\xb7")[0]
        for line in cli("wait", "ok", "late", "slow", status=1).stdout.splitlines()
    ] == [
        b"ok: completed",
        b"late: failed (timeout)",
        b"slow: cancelled",
    ]
    assert cli("cancel", "ok").stdout == b"ok: had already completed\n"


def test_continue_takes_this_folders_last_thread(cli):
    Path("other").mkdir()
    cli("exec", "--thread", "here", "--", "true")
    cli("exec", "--thread", "there", "--workspace", "other", "--", "true")
    assert (
        chunks(parse_lines(cli("exec", "--continue", "--json", "--", "true").stdout))[0]["threadId"] == "here"
    )


def test_a_patch_that_is_withheld_is_reported(cli, monkeypatch):
    monkeypatch.setenv("KEY", "hunter2-hunter2")
    assert b"no patch" not in cli("exec", "--", "true").stderr
    subprocess.run(["git", "init", "-q"], check=True)
    done = cli("exec", "--secret", "KEY", "--", "sh", "-c", "echo $KEY >leak")
    assert b"no patch: the patch holds a secret" in done.stderr


def test_a_reset_of_colours_leaves_nothing_behind(cli):
    assert cli("exec", "--", "printf", r"\033[31mred\033(B\033[m").stdout == b"red"


@pytest.mark.parametrize("limit", ["--idle-timeout", "--unwatched-timeout"])
def test_a_detached_command_is_held_to_its_limits(cli, home, limit):
    cli("exec", "--id", "r", "--detach", limit, "1s", "--", "sleep", "903")
    until(lambda: not processes_of(home))
    assert json.loads(cli("show", "r", "--json").stdout)["error"]["code"] == "timeout"


def test_diff_applies_and_leaves_the_index_alone(cli):
    subprocess.run("git init -q && echo before >mine && echo old >file", shell=True, check=True)
    done = cli(
        "exec",
        "--id",
        "r",
        "--json",
        "--format",
        "ag-ui",
        "--",
        "sh",
        "-c",
        r"printf 'new\377\r\n' >file; exit 1",
        status=1,
    )
    patch = cli("diff", "r").stdout
    assert chunks(parse_lines(done.stdout))[1]["value"] == {
        "path": ".",
        "diff": patch.decode(errors="replace"),
    }
    subprocess.run(["git", "apply", "--reverse"], input=patch, check=True)
    assert (Path("file").read_text(), Path(".git/index").exists()) == ("old\n", False)


def test_verify_prune_and_rm(cli, home):
    cli("exec", "--id", "r", "--keep-journal", "--", "echo", "hi")
    assert cli("verify", "r").stdout.startswith(b"ok: 2 events match")
    assert cli("prune", "--older-than", "1d").stdout == b"pruned 0 runs\n"
    assert cli("prune", "--older-than", "0s").stdout == b"pruned 1 run\n"
    assert (cli.show("r")["text"], journal_files(home)) == ("hi\n", [])
    assert b"pruned" in cli("attach", "r", status=2).stderr
    cli("rm", "r")
    assert cli("ls", "--json").stdout == b""


def test_doctor_says_what_is_missing(cli):
    assert b"claude      not installed. Install it with" in cli("doctor").stdout


def test_a_repeated_command_joins_its_run_and_says_so(cli):
    cli("exec", "--", "true")
    command = ["exec", "--id", "r", "--continue", "--", "sh", "-c", "echo x >>launches; echo hi"]
    cli(*command)
    cli("exec", "--", "true")
    again = cli(*command)
    assert (again.stdout, b"joining run r" in again.stderr, Path("launches").read_text()) == (
        b"hi\n",
        True,
        "x\n",
    )
    assert cli("show", "r", "--transcript").stdout.endswith(b"[assistant] hi\n\n")


def test_lines_that_were_not_understood_are_counted(cli):
    assert b"lines not understood as ag-ui: 1" in cli("exec", "--format", "ag-ui", "--", "echo", "{}").stderr


@pytest.mark.parametrize("closed", [0, 1, 2])
def test_a_stream_that_is_closed_from_the_start(cli, closed):
    cli("exec", "--id", "r", "--stdin", "-", "--", "echo", "hi", preexec_fn=lambda: os.close(closed))
    assert cli.show("r")["text"] == "hi\n"


def test_a_run_out_of_reach_is_not_waited_for_and_can_be_removed_by_force(cli, home):
    cli("exec", "--detach", "--id", "r", "--", "sleep", 600)
    (home / "id").unlink()
    assert b"cannot reach its" in cli("cancel", "r", status=1).stderr
    cli("rm", "r", status=2)
    cli("rm", "--force", "r")
    assert cli("ls", "--json").stdout == b""
