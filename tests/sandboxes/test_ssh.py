"""`Ssh` against a real OpenSSH server."""

import asyncio
import getpass
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from runjournal import Host
from runjournal.errors import InvalidSetting, SandboxUnreachable
from runjournal.sandboxes import Mount, Ssh
from tests.support.agui import assert_valid, text_of
from tests.support.cli import chunks, read_until
from tests.support.hosting import events_of, first, sh
from tests.support.processes import Gate, eventually, processes_of, until
from tests.support.tools import need_program

BOX = ("--sandbox", "ssh://box")


def root(sshd):
    return sshd.remote_home / ".local/share/runjournal-sandbox"


def left(sshd):
    return sorted(root(sshd).glob("*/[!.]*"))


def logins(sshd):
    return sshd.log().count("Accepted publickey")


def configure(old, new):
    config = Path.home() / ".ssh/config"
    config.write_text(config.read_text().replace(old, new))


def own_key():
    return (Path.home() / ".ssh/config").read_text().split()[-1]


async def says(sandbox, script="echo hello", **settings):
    async with Host(agent=sh(script), sandbox=sandbox, **settings) as host:
        result = await (await host.start()).wait()
    assert result.status == "completed", result.error
    return result.text


@pytest.fixture
def agent(sshd, cli, monkeypatch, tmp_path_factory):
    """An SSH agent that holds the accepted key."""
    socket = tmp_path_factory.mktemp("a") / "s"
    cli.spawn("-D", "-a", socket, program=[need_program("ssh-agent")])
    until(socket.exists)
    monkeypatch.setenv("SSH_AUTH_SOCK", str(socket))
    subprocess.run([need_program("ssh-add"), "-q", own_key()], check=True)


@pytest.mark.parametrize("file", ["unnamed", "missing", "locked"])
async def test_the_agents_key_is_used_and_not_forwarded(agent, file):
    key = own_key()
    if file == "locked":
        subprocess.run([need_program("ssh-keygen"), "-qp", "-N", "a passphrase", "-f", key], check=True)
    else:
        configure(f"IdentityFile {key}", "IdentityFile ~/.ssh/absent" if file == "missing" else "")
    configure("Host box", "Host box\nForwardAgent yes\nRequestTTY force")
    assert await says(Ssh("box"), 'echo "[$SSH_AUTH_SOCK$SSH_TTY]"') == "[]\n"


async def test_a_url_needs_no_configuration_and_a_jump_host_is_used(sshd):
    shutil.copy(own_key(), Path.home() / ".ssh/id_ed25519")
    address = f"{getpass.getuser()}@127.0.0.1:{sshd.port}"
    assert await says(Ssh(f"ssh://{address}")) == "hello\n"
    configure("Host box", f"Host box\nProxyJump {address}")
    assert (await says(Ssh("box")), logins(sshd)) == ("hello\n", 3)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("unknown host", "host key is not known"),
        ("no known_hosts", "host key is not known"),
        ("no file of known hosts", "host key is not known"),
        ("changed host", "host key has changed"),
        ("missing key", "no key of yours"),
        ("refused key", "no key of yours"),
        ("down", "Connection refused"),
    ],
)
async def test_a_server_that_cannot_be_used_says_why_and_nothing_is_left(sshd, fault, cause):
    known = Path.home() / ".ssh/known_hosts"
    match fault:
        case "unknown host":
            known.write_text("")
        case "no known_hosts":
            known.unlink()
        case "no file of known hosts":
            configure("Host box", "Host box\nUserKnownHostsFile none")
        case "changed host":
            sshd.stop()
            sshd.new_key("host")
            sshd.start()
        case "missing key":
            configure(own_key(), "~/.ssh/absent")
        case "refused key":
            configure(own_key(), str(sshd.new_key("other")))
        case "down":
            sshd.stop()
    async with Host(agent=sh("true"), sandbox=Ssh("box")) as host:
        with pytest.raises(SandboxUnreachable, match=f"cannot reach ssh://box: .*{cause}"):
            await host.start()
        assert await host.runs() == []
    assert not root(sshd).exists()


@pytest.mark.parametrize("target", ["", "ssh://me:secret@box", "box/path", "box:port", "-oProxyCommand=x"])
def test_a_bad_target_is_refused(target):
    with pytest.raises(InvalidSetting, match="ssh://USER@HOST"):
        Ssh(target)


async def test_a_server_that_allows_no_session_says_so(sshd):
    sshd.stop()
    sshd.start(MaxSessions=0)
    with pytest.raises(SandboxUnreachable, match="refuses to open a session"):
        await says(Ssh("box"))
    assert logins(sshd) == 1


@pytest.mark.parametrize(("sessions", "most_logins"), [(10, 10), (2, 40)])
async def test_thirty_runs_share_connections(sshd, sessions, most_logins):
    sshd.stop()
    sshd.start(MaxSessions=sessions)
    gate, troubles = Gate(), []
    command = sh(f"cat; {gate.sh.replace('0.02', '0.5')}; echo end")
    async with Host(agent=command, sandbox=Ssh("box"), on_trouble=troubles.append, rm=True) as host:
        runs = await asyncio.gather(*(host.start(f"{n}\n") for n in range(30)))
        await asyncio.gather(*(first(run, "TEXT_MESSAGE_CONTENT") for run in runs))
        gate.open()
        assert [(await run.wait()).text for run in runs] == [f"{n}\nend\n" for n in range(30)]
    assert troubles == []
    assert logins(sshd) <= most_logins


@pytest.mark.parametrize("fault", ["restart", "freeze"])
async def test_a_lost_connection_fails_no_run(sshd, home, fault):
    gate, troubles, frozen = Gate(), [], []
    command, sandbox = sh(f"echo before; {gate.sh}; seq 5000"), Ssh("box", keepalive_interval=0.5)
    async with Host(agent=command, sandbox=sandbox, on_trouble=troubles.append) as host:
        await first(run := await host.start(), "TEXT_MESSAGE_CONTENT")
        try:
            if fault == "restart":
                sshd.stop()
                gate.open()
                await eventually(lambda: any("refused" in str(trouble) for trouble in troubles))
                sshd.start()
            else:
                for process in (frozen := psutil.Process(sshd.process.pid).children()):
                    process.suspend()
                gate.open()
            events = await events_of(run)
        finally:
            for process in frozen:
                with suppress(psutil.Error):
                    process.kill()
        assert text_of(events) == "before\n" + "".join(f"{n}\n" for n in range(1, 5001))
        assert (events[-1]["type"], logins(sshd)) == ("RUN_FINISHED", 2)
    await eventually(lambda: not processes_of(home))


async def test_a_login_that_prints_a_banner_adds_nothing(sshd):
    sshd.stop()
    banner = "printf 'Welcome\\nrunjournal:1 2'; echo Notice >&2"
    sshd.start(ForceCommand=f'{banner}; eval "$SSH_ORIGINAL_COMMAND"')
    assert await says(Ssh("box"), "echo one; sleep 0.3; echo two") == "one\ntwo\n"


async def test_a_login_with_no_shell_says_what_it_was_told(sshd):
    sshd.stop()
    sshd.start(ForceCommand="echo This account is not available.")
    with pytest.raises(SandboxUnreachable, match="This account is not available"):
        await says(Ssh("box"))


def test_a_copy_outlives_its_host_and_later_commands_need_no_sandbox_option(sshd, cli, home):
    git = need_program("git")
    subprocess.run([git, "init", "-q"], check=True)
    Path(".gitignore").write_text("ignored\n")
    Path("ignored").touch()
    Path("file").write_text("old\n")
    gate = Gate()
    script = f"ls; {gate.sh}; echo new >file; printf '\\0\\377' >binary; echo done"
    host = cli.spawn("exec", "--id", "r", "--thread", "t", "--json", *BOX, "--", "sh", "-c", script)
    seen = read_until(host, lambda event: "delta" in event)
    host.kill()
    assert host.wait() == -signal.SIGKILL
    gate.open()
    events = chunks(seen + cli.attach("r", "--after", seen[-1]["id"]))
    assert_valid(events)
    assert (text_of(events), Path("file").read_text()) == ("file\ndone\n", "old\n")
    subprocess.run([git, "apply"], input=cli("diff", "r").stdout, check=True)
    assert (Path("file").read_text(), Path("binary").read_bytes()) == ("new\n", b"\0\xff")

    script = 'echo "$HOME"; sleep 600'
    host = cli.spawn("exec", "--id", "s", "--thread", "t", "--json", "--", "sh", "-c", script)
    assert text_of(chunks(read_until(host, lambda event: "delta" in event))) == f"{sshd.remote_home}\n"
    host.kill()
    cli("cancel", "s")
    assert cli.show("s")["status"] == "cancelled"
    until(lambda: not processes_of(home))
    cli("rm", "r")
    cli("rm", "s")
    assert left(sshd) == []


@pytest.mark.parametrize("path", ["my project", "~/my project", "{home}/my project"])
async def test_a_mounted_folder_is_never_destroyed(sshd, path):
    (folder := sshd.remote_home / "my project").mkdir()
    mount = Mount(path.format(home=sshd.remote_home))
    async with Host(agent=sh("echo kept >file"), sandbox=Ssh("box"), workspace=mount, rm=True) as host:
        run = await host.start()
        assert (await run.wait()).status == "completed"
        await run.remove()
        with pytest.raises(InvalidSetting, match="absent is not a folder there"):
            await host.start(workspace=Mount("absent"))
    assert ((folder / "file").read_text(), left(sshd)) == ("kept\n", [])


def test_an_agent_must_ask_even_on_a_copy(sshd, cli):
    (claude := sshd.remote_home / "claude").write_text('#!/bin/sh\necho "$@" >"$HOME/arguments"\n')
    claude.chmod(0o755)
    cli("run", *BOX, "--env", f"PATH={sshd.remote_home}:/usr/bin:/bin", "Hello", status=1)
    assert "--permission-mode=manual" in (sshd.remote_home / "arguments").read_text()


async def test_wiped_files_end_the_run_as_lost_and_its_thread_starts_anew(sshd):
    async with Host(agent=sh("echo before; sleep 600"), sandbox=Ssh("box", root="~/runs")) as host:
        await first(run := await host.start(thread_id="t"), "TEXT_MESSAGE_CONTENT")
        shutil.rmtree(sshd.remote_home / "runs")
        events = await events_of(run)
        assert (text_of(events), events[-1]["code"]) == ("before\n", "sandbox-lost")
        assert (await (await host.start(thread_id="t", agent=sh("echo again"))).wait()).text == "again\n"
