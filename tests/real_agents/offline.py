"""Runs `runjournal` and a real agent CLI where all that they can reach is a scripted model."""

import os
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support.cli import RUNJOURNAL, Cli
from tests.support.tools import missing, need_program

_HOLDER = Path(__file__).with_name("namespace_holder.py")


@dataclass(frozen=True)
class Network:
    """A network namespace that has only loopback."""

    # Put before a command, it runs that command inside, under the same pid.
    enter: list[str]
    # A socket stays in the namespace that made it. So a thread of the test can serve the
    # inside, and its gates and recorded requests are plain objects.
    listener: socket.socket


@contextmanager
def loopback_only(of=None):
    """A new one, or that `of` a process which the tests have started in such a namespace."""
    if sys.platform != "linux":
        missing("a Linux network namespace")
    unshare, nsenter = need_program("unshare"), need_program("nsenter")
    root = os.geteuid() == 0
    with ExitStack() as stack:
        ours, theirs = socket.socketpair()
        with theirs:
            inside = [nsenter, f"--target={of}", "--net"] if of else [unshare, "-n" if root else "-rn"]
            command = [*inside, sys.executable, "-I", _HOLDER]
            holder = stack.enter_context(
                subprocess.Popen(command, stdin=theirs, stderr=subprocess.PIPE, env={})
            )
        stack.enter_context(ours)
        _, fds, _, _ = socket.recv_fds(ours, 2, 1)
        if not fds:
            missing(f"a network namespace ({holder.stderr.read().decode().strip()})")
        os.set_inheritable(fds[0], False)
        user = [] if root else ["--user", "--preserve-credentials"]
        yield Network(
            enter=[nsenter, f"--target={holder.pid}", "--net", *user],
            listener=stack.enter_context(socket.socket(fileno=fds[0])),
        )


class OfflineCli(Cli):
    """`runjournal` inside `network`, with `env` as its whole environment and `programs` on its PATH."""

    def __init__(self, network, programs, env):
        super().__init__()
        folder, scratch = Path(os.environ["HOME"], "bin"), Path(os.environ["HOME"], "tmp")
        folder.mkdir()
        scratch.mkdir()
        for name, path in programs.items():
            (folder / name).symlink_to(path)
        own = {name: os.environ[name] for name in ("HOME", "LANG", "RUNJOURNAL_HOME")}
        self.env = {**own, "PATH": f"{folder}:/usr/bin:/bin", "TMPDIR": str(scratch), **env}
        self._enter = network.enter

    def drop_root(self):
        """From now on commands see an ordinary uid, to which some agents grant other modes."""
        enter = [*self._enter, need_program("unshare"), "--map-user=1000", "--map-group=1000"]
        if subprocess.run([*enter, "true"], capture_output=True).returncode:
            missing("a user namespace")
        self._enter = enter

    def spawn(self, *args, program=RUNJOURNAL, **options):
        return super().spawn(*args, program=[*self._enter, *program], env=self.env, **options)

    def __call__(self, *args, status=0, input=b"", **options):
        process = self.spawn(*args, stdin=subprocess.PIPE, **options)
        stdout, stderr = process.communicate(input)
        assert b"Traceback" not in stderr, stderr.decode()
        assert status in (None, process.returncode), (process.returncode, stdout.decode(), stderr.decode())
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def python(self, source):
        return self("-c", source, program=[sys.executable])
