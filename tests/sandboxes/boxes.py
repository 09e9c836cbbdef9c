"""The two isolated sandboxes behind one face, and repositories to work on."""

import os
import subprocess
from pathlib import Path

from runjournal import Host
from runjournal.sandboxes import Bubblewrap, Docker
from tests.support.hosting import sh
from tests.support.processes import processes_of
from tests.support.tools import need_program

# A gate in the workspace, since a sandbox sees no other file of the test's.
WAIT = "until [ -e go ]; do sleep 0.02; done; rm go"
GIT = "git -c user.name=Test -c user.email=test@example.com -c protocol.file.allow=always"


class Jail:
    def __init__(self, home):
        need_program("bwrap")
        self._home, self.sandbox, self.option = home, Bubblewrap(), "--sandbox=bubblewrap"

    def left(self):
        """Whatever exists of any sandbox."""
        return [*self._home.glob("workspaces/[!.]*"), *self._home.glob("journals/[!.]*")]

    def busy(self):
        return bool(processes_of(self._home))

    def sh(self, script):
        (folder,) = (path for path in self._home.glob("workspaces/[!.]*") if not path.suffix)
        return shell(script, folder)


class Container:
    def __init__(self, docker):
        self._docker, image = docker, docker.image("with-git", ["git"])
        self.sandbox, self.option = Docker(image), f"--sandbox=docker:{image}"

    def left(self):
        return list(self._docker.containers())

    def busy(self):
        return "running" in self._docker.containers().values()

    def sh(self, script):
        (name,) = self.left()
        return self._docker("exec", "--workdir=/workspace", name, "sh", "-c", script)


def shell(script, folder="."):
    done = subprocess.run(["sh", "-ec", script], cwd=folder, capture_output=True, text=True)
    assert not done.returncode, done.stderr
    return done.stdout.strip()


def repository(folder=".", script="echo one >a.txt"):
    Path(folder).mkdir(exist_ok=True)
    shell(f"git init -q -b main; {script}; git add -A; {GIT} commit -qm First", folder)
    return Path(folder).absolute()


def apply(patch):
    subprocess.run(["git", "apply"], input=patch, check=True)


def tree(folder="."):
    """Each file's bytes and whether it is executable, or a link's target."""
    return {
        str(path.relative_to(folder)): (
            os.readlink(path) if path.is_symlink() else (path.read_bytes(), bool(path.stat().st_mode & 0o100))
        )
        for path in Path(folder).rglob("*")
        if ".git" not in path.parts and (path.is_symlink() or path.is_file())
    }


async def result_of(script, **settings):
    """Runs shell text on a host of its own, clean-up included."""
    thread_id = settings.pop("thread_id", None)
    async with Host(**{"agent": sh(script) if isinstance(script, str) else script, **settings}) as host:
        return await (await host.start(thread_id=thread_id)).wait()


async def output_of(script, **settings):
    result = await result_of(script, **settings)
    assert result.status == "completed", result.error
    return result.text
