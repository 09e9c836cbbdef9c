"""Bad input gets one clear message, and loses nothing."""

import base64
import os
import random
import resource
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from runjournal.limits import PROMPT_BYTES


def message(done):
    (line,) = done.stderr.decode().splitlines()
    assert done.stdout == b""
    return line


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        *[
            ([verb, "nope"], "there is no run 'nope'")
            for verb in ("attach", "show", "wait", "diff", "cancel", "verify", "rm")
        ],
        (["attach", "r", "--after", "7"], "'7' is not the id of an event"),
        (["exec", "--id", "r", "--", "false"], "already exists with another"),
        (["exec", "--id", "x" * 257, "--", "true"], "at most 256 bytes"),
        (["exec", "--id", "a\x1b[2J", "--", "true"], "control character"),
        (["exec", "--timeout", "soon", "--", "true"], "--timeout takes a time"),
        (["exec", "--timeout", "1h30", "--", "true"], "--timeout takes a time"),
        (["exec", "--format", "yaml", "--", "true"], "unknown format 'yaml'"),
        (["exec", "--secret", "UNSET", "--", "true"], "UNSET is not set"),
        (["exec", "--secret", "KEY=hunter2", "--", "true"], "'KEY=' is not the name"),
        (["exec", "--secret", "sk-hunter2", "--", "true"], "'sk-…' is not the name"),
        (["exec", "--secret", "ghp_hunter2", "--", "true"], "variable ghp… is not set"),
        (["--store", "x", "ls"], "Options follow the command's name"),
        (["exec", "--stdin", "nofile", "--", "true"], "cannot read nofile"),
        (["exec", "--workspace", "nodir", "--", "true"], "is not a folder"),
        (["exec", "--sandbox", "moon", "--", "true"], "moon"),
        (["exec", "--nope", "--", "true"], "--nope"),
        (["exec"], "CMD"),
        (["exec", "ls", "-la"], "Put `--` before"),
        (["run", "fix", "the", "test"], "Put the prompt in quotes"),
        (["exec", "--detach", "--store", "memory:", "--", "true"], "--detach needs"),
        (["run", "--continue", "hi"], "no earlier claude run"),
        (["run", "--agent", "hal", "hi"], "hal"),
        (["run", ""], "the prompt is empty"),
        (["prune", "--older-than", "30"], "--older-than takes a time"),
        (["ls", "--store", "redis://x"], "unknown kind of store"),
        (["nope"], "nope"),
    ],
    ids=lambda value: " ".join(value)[:30] if isinstance(value, list) else "",
)
def test_bad_usage(cli, args, cause):
    if "r" in args:
        cli("exec", "--id", "r", "--", "true")
    assert cause in message(cli(*args, status=2))


@pytest.mark.parametrize(
    ("data", "cause"),
    [("é".encode("utf-16"), "not UTF-8"), (b"x" * (PROMPT_BYTES + 1), "at most 8 MiB")],
    ids=["utf-16", "large"],
)
def test_a_bad_prompt_on_stdin(cli, data, cause):
    assert cause in message(cli("run", "-", input=data, status=2))


@pytest.mark.parametrize("detach", [[], ["--detach"]])
def test_a_missing_cli_says_how_to_install_it(cli, detach):
    assert b"command not found: claude. Install it with" in cli("run", *detach, "hi", status=127).stderr


def test_a_state_folder_that_cannot_be_made(cli, home):
    home.write_text("a file")
    assert "cannot write to the store" in message(cli("exec", "--", "touch", "ran", status=1))
    assert "cannot write to the state folder" in message(
        cli("exec", "--store", "memory:", "--", "touch", "ran", status=1)
    )
    assert os.listdir() == []


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        ("PRAGMA user_version = 99", "upgrade runjournal"),
        ("PRAGMA application_id = 1", "another program's database"),
        ("UPDATE specs SET spec = 'junk'", "is damaged"),
        (lambda data: b"junk" * 2000, "is damaged"),
        (lambda data: data[:4096] + b"\xff" * (len(data) - 4096), "is damaged"),
    ],
)
def test_a_store_that_cannot_be_used_is_left_as_it_is(cli, home, spoil, cause):
    cli("exec", "--", "true")
    file = home / "runs.db"
    if callable(spoil):
        file.write_bytes(spoil(file.read_bytes()))
    else:
        with closing(sqlite3.connect(file)) as db, db:
            db.execute(spoil)
    before = file.read_bytes()
    assert cause in message(cli("ls", status=1))
    assert file.read_bytes() == before


def test_a_store_that_cannot_grow_lets_go_and_loses_nothing(cli):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000))

    # The journal fits, and the store, for all its compression, does not.
    Path("noise").write_text(noise := base64.encodebytes(random.Random(0).randbytes(280_000)).decode())
    stderr = cli(
        "exec", "--id", "r", "--json", "--", "cat", "noise", status=1, preexec_fn=small_disk
    ).stderr.decode()
    trouble, advice = stderr.splitlines()
    assert "is the disk full?" in trouble and "runjournal attach r" in advice
    assert cli("attach", "r").stdout.decode() == noise


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="/dev/full is missing")
def test_a_full_stdout(cli):
    with open("/dev/full", "wb") as full:
        host = cli.spawn("exec", "--id", "r", "--json", "--", "echo", "hi", stdout=full)
    assert (host.wait(), b"No space left" in host.stderr.read()) == (1, True)
    assert cli("attach", "r").stdout == b"hi\n"
