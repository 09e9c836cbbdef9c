import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from runjournal import Host
from runjournal.agents import Command
from runjournal.sandboxes import Bubblewrap, Copy, Mount
from tests.sandboxes.boxes import output_of, repository, result_of
from tests.support.hosting import first, sh
from tests.support.processes import end_processes_of, processes_of


def program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


async def test_an_agent_sees_only_what_it_was_given(box, cli, home, tmp_path, monkeypatch):
    monkeypatch.setenv("UNNAMED", "not-given")
    monkeypatch.setenv("NAMED", "named")
    (Path.home() / "notes").touch()
    cli.spawn("987", program=["sleep"])
    async with Host(sandbox=box.sandbox, workspace=Copy(), env=["NAMED"], keep_journal=True) as host:
        other = await host.start(agent=sh("touch theirs; echo up; sleep 986"))
        await first(other, "TEXT_MESSAGE_CONTENT")
        hidden = [Path.home(), Path.cwd(), home / "journals", home / "id", *home.glob("*.db")]
        script = f"""ls -d {" ".join(map(str, hidden))} ../*/theirs 2>/dev/null; echo $NAMED
        cd /proc; cat [0-9]*/environ [0-9]*/cmdline | tr '\\0' '\\n' | grep -e 'not-give[n]' -e '^98[67]$'"""
        assert (await (await host.start(agent=sh(script))).wait()).text == "named\n"
        await other.cancel()


async def test_the_system_is_read_only(jail):
    script = """for path in / /usr /etc /usr/bin /opt /proc/sys/kernel/hostname .. /tmp ~ .; do
    [ ! -w $path ] || echo $path; done; grep CapEff /proc/self/status"""
    result = await result_of(script, sandbox=jail.sandbox)
    # The folders above the workspace are in the jail's own /tmp here.
    writable = [line for line in result.text.splitlines() if line != ".." and not line.endswith(".home")]
    assert writable == ["/tmp", ".", "CapEff:\t0000000000000000"]


@pytest.mark.parametrize("how", ["mount", "read_only"])
async def test_the_state_folder_is_hidden_in_a_folder_that_is_shown(jail, home, tmp_path, how):
    (tmp_path / "shown").write_text("shown\n")
    settings = {"sandbox": jail.sandbox, "workspace": Mount(tmp_path)}
    settings = settings if how == "mount" else {"sandbox": Bubblewrap(read_only=[tmp_path])}
    text = await output_of(f"touch ./made ~/made && cat {tmp_path}/shown; ls {home}", **settings)
    assert text == "shown\nworkspaces\n"


@pytest.mark.parametrize("workspace", [Copy(), Mount()], ids=["copy", "mount"])
async def test_what_a_repository_makes_git_run_stays_in_the_jail(jail, tmp_path, workspace):
    repository()
    script = f"""git config filter.x.clean 'touch {tmp_path}/ran; echo filtered'
    git config core.fsmonitor 'touch {tmp_path}/ran'
    echo '*.txt filter=x' >.gitattributes; echo two >a.txt"""
    for _ in range(2):
        result = await result_of(script, sandbox=jail.sandbox, workspace=workspace, thread_id="t")
        assert result.diff is not None and not (tmp_path / "ran").exists()


@pytest.mark.parametrize("network", [True, False])
async def test_the_network_can_be_left_out(jail, network):
    with socket.create_server(("127.0.0.1", 0)) as server:
        agent = Command(["bash", "-c", f": </dev/tcp/127.0.0.1/{server.getsockname()[1]}"])
        assert (await result_of(agent, sandbox=Bubblewrap(network=network))).exit_code == (not network)


@pytest.mark.parametrize("layout", ["npm", "venv", "linked python", "binary", "link to the system"])
async def test_a_program_under_the_users_home_runs(jail, layout, monkeypatch):
    user = Path.home()
    (programs := user / ".local/bin").mkdir(parents=True)
    (user / ".local/notes").touch()
    monkeypatch.setenv("PATH", f"{programs}:{user}/runtime/bin:{os.environ['PATH']}")
    look = f"echo works; ls {user}/.local/notes 2>/dev/null; :"
    if layout == "npm":
        (user / "runtime/bin").mkdir(parents=True)
        shutil.copy("/bin/sh", user / "runtime/bin/runtime")
        packages = user / ".local/lib/node_modules"
        program(packages / "library/index", look)
        main = program(packages / "@maker/tool/cli", f"#!/usr/bin/env runtime\n. {packages}/library/index")
    elif layout == "venv":
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", user / "venv"], check=True)
        program(next(user.glob("venv/lib/*/site-packages")) / "library.py", f"import os; os.system({look!r})")
        main = program(user / "venv/bin/tool", f"#!{user}/venv/bin/python\nimport library")
    elif layout == "linked python":
        # As uv installs it.
        program(user / "pythons/3.12.1/lib/python3.12/os.py", "")
        program(user / "pythons/3.12.1/bin/python", "").write_bytes(Path("/bin/sh").read_bytes())
        (user / "pythons/3.12").symlink_to("3.12.1")
        program(user / "venv/pyvenv.cfg", "")
        main = program(user / "venv/bin/tool", f"#!{user}/venv/bin/python\n{look}")
        (user / "venv/bin/python").symlink_to(user / "pythons/3.12/bin/python")
    elif layout == "binary":
        (user / ".local/share").mkdir()
        main = shutil.copy("/bin/sh", user / ".local/share/1.0")
    else:
        main = "/bin/sh"
    (programs / "tool").symlink_to(main)
    assert await output_of(Command(["tool", "-c", look]), sandbox=jail.sandbox) == "works\n"


def test_with_no_bwrap(cli, jail, tmp_path):
    done = cli("exec", jail.option, "--", "true", status=2, env={**os.environ, "PATH": str(tmp_path)})
    assert b"install the package bubblewrap" in done.stderr and jail.left() == []


def test_with_a_bwrap_that_cannot_work(cli, jail, tmp_path, monkeypatch):
    program(tmp_path / "bin/bwrap", "#!/bin/sh\necho no namespaces >&2; exit 1")
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    assert b"no namespaces" in cli("exec", jail.option, "--", "true", status=2).stderr


def test_the_tests_find_and_end_jailed_processes(cli, jail, home):
    cli("exec", "--detach", jail.option, "--", "env", "-i", "sh", "-c", ": >up; exec sleep 900")
    jail.sh("until [ -e up ]; do sleep 0.02; done")
    found = processes_of(home)
    assert "bwrap" in [process.name() for process in found] and len(found) >= 4
    end_processes_of(home)
    assert not processes_of(home)
