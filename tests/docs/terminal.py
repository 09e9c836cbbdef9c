"""Types an example's commands as a reader would, where they can reach only loopback."""

import re
import shlex
import socket
import subprocess
import sys
import threading
import tomllib
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.docs.pages import ROOT
from tests.support.processes import until
from tests.support.tools import need_program

_PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def check_install(command):
    """Tests reach no registry. The extras exist, and any other package is one that the tests run with."""
    extras = _PROJECT["optional-dependencies"]
    for wanted in shlex.split(command)[2:]:
        if own := re.fullmatch(r"\.(?:\[(.*)\])?", wanted):
            assert not own[1] or set(own[1].split(",")) <= extras.keys()
        else:
            assert any(pin.startswith(f"{wanted}==") for pin in extras["dev"])


def check_make(command):
    """The project's own targets would run the tests within the tests. They exist."""
    subprocess.run(["sh", "-c", f"MAKEFLAGS=n {command}"], cwd=ROOT, check=True, capture_output=True)


class Terminal:
    """`cli` is an `OfflineCli`. Each command must succeed, and a server stays up until the next one."""

    def __init__(self, cli):
        need_program("curl")
        self._cli, self._server = cli, None
        cli.env["PATH"] = f"{Path(sys.executable).parent}:{cli.env['PATH']}"

    def __call__(self, *commands):
        """What they printed on stdout."""
        return "".join(self._type(command) or "" for command in commands)

    def spawn(self, command, **options):
        return self._cli.spawn("-c", f"exec {command}", program=["sh"], **options)

    def listening(self, port):
        return not self._cli("-s", f"http://127.0.0.1:{port}", program=["curl"], status=None).returncode

    def _type(self, command):
        if command.startswith("pip install "):
            return check_install(command)
        if command.startswith("export "):
            return self._cli.env.update(word.split("=", 1) for word in shlex.split(command)[1:])
        if re.match(r"(\S*/)?(runjournal serve|uvicorn)\b", command):
            return self._serve(command, 8420 if "runjournal" in command else 8000)
        return self._cli("-o", "pipefail", "-c", command, program=["bash"]).stdout.decode()

    def _serve(self, command, port):
        if self._server:
            self._server.terminate()
            self._server.wait()
        server = self._server = self.spawn(command)
        until(lambda: server.poll() is not None or self.listening(port))
        assert server.poll() is None, server.stderr.read().decode()


@contextmanager
def forwarded(listener, port):
    """Lets the namespace of `listener` reach one server of the tests' own. Gives its port there."""

    def copy(source, target):
        with suppress(OSError):
            while data := source.recv(65536):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    def connect(inner):
        with inner, socket.create_connection(("127.0.0.1", port)) as outer:
            threading.Thread(target=copy, args=(inner, outer), daemon=True).start()
            copy(outer, inner)

    def accept():
        with suppress(OSError):
            while True:
                threading.Thread(target=connect, args=listener.accept()[:1], daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    try:
        yield listener.getsockname()[1]
    finally:
        listener.shutdown(socket.SHUT_RDWR)
