"""The batch example as a real process, with `sh` as the agent and scripts as the tasks."""

import subprocess
import sys
from pathlib import Path

from tests.support.processes import until
from tests.support.tools import need_program

BATCH = Path(__file__).parents[2] / "examples" / "batch" / "batch.py"


def test_fifty_tasks_run_once_each_on_their_own_copies_across_a_kill(cli, home):
    need_program("bwrap")
    git, tasks = need_program("git"), Path.home() / "tasks"
    subprocess.run([git, "init", "-q"], check=True)
    Path("base").touch()
    # An isolated task sees only its own copy, so that is where its gate is.
    wait = "cat /proc/sys/kernel/random/uuid >held; until [ -e open ]; do sleep 0.05; done; mv held token-{}"
    lines = [f"ls >seen-{n}; {wait.format(n) + '; rm open' if 10 <= n < 14 else ''}" for n in range(48)]
    # As Notepad saves it.
    lines += ["", lines[0], "true", "echo broken >&2; exit 3"]
    tasks.write_text("\r\n".join(lines), "utf-8-sig")

    def start():
        return cli.spawn(tasks, ".", "patches", "--command", "sh", program=[sys.executable, BATCH])

    def held():
        return [path for path in home.glob("workspaces/*/held") if path.read_text()]

    first = start()
    until(lambda: len(held()) == 4)
    first.kill()
    first.wait()
    assert 0 < len(list(Path("patches").glob("*.patch"))) < 46
    tokens = {path.read_text() for path in held()}
    for path in held():
        path.with_name("open").touch()

    second = start()
    stdout, stderr = second.communicate()
    assert (second.returncode, stderr) == (1, b"49 of 50 tasks completed\n")
    outcomes = dict(line.split("\t")[1:] for line in stdout.decode().splitlines())
    assert (len(outcomes), outcomes["true"]) == (50, "no change")
    assert "broken" in outcomes["echo broken >&2; exit 3"]

    assert b"  echo broken >&2; exit 3\n" in cli("ls").stdout

    subprocess.run([git, "apply", *Path("patches").glob("*.patch")], check=True)
    assert [Path(f"seen-{n}").read_text() for n in range(48)] == [f"base\nseen-{n}\n" for n in range(48)]
    assert {path.read_text() for path in Path().glob("token-*")} == tokens
    assert list(home.glob("workspaces/[!.]*")) == []
