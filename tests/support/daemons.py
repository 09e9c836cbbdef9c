"""A real Docker daemon and a real SSH server of the tests' own, and images made with no registry."""

import getpass
import io
import os
import shlex
import shutil
import socket
import subprocess
import tarfile
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from tests.support.postgres import free_port
from tests.support.processes import until
from tests.support.tools import missing, need_program

_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"


def _system_program(name):
    return shutil.which(name, path=_PATH) or missing(name)


class Dockerd(ExitStack):
    """It is in a network namespace that has only loopback, so it changes no network and pulls nothing."""

    def __enter__(self):
        if os.geteuid() != 0:
            missing("root, for a Docker daemon,")
        with ExitStack() as stack:
            self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rj-docker-")))
            self.url, self._images = f"unix://{self._folder}/sock", set()
            (self._folder / "config.json").write_text("{}")
            self.start()
            stack.callback(self.stop)
            self.push(stack.pop_all())
        return self

    def start(self):
        folders = {"data-root": "data", "exec-root": "exec", "pidfile": "pid", "config-file": "config.json"}
        daemon = [_system_program("dockerd"), f"--host={self.url}", "--iptables=false", "--bridge=none"]
        daemon += [f"--{option}={self._folder / name}" for option, name in folders.items()]
        with (self._folder / "log").open("ab") as log:
            # Its mounts go with its mount namespace.
            command = [need_program("unshare"), "-nm", "--propagation=slave", *daemon]
            self.process = subprocess.Popen(command, env={"PATH": _PATH}, stdout=log, stderr=log)

        def ready():
            assert self.process.poll() is None, (self._folder / "log").read_text()[-2000:]
            return self("version", check=False)

        until(lambda: "Server" in ready())

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def __call__(self, *args, check=True, input=None):
        command = [_system_program("docker"), "--host", self.url, *args]
        done = subprocess.run(command, input=input, capture_output=True, env={"HOME": str(self._folder)})
        assert not (check and done.returncode), done.stderr.decode()
        return done.stdout.decode().strip()

    def containers(self):
        """The state of each, by name."""
        return dict(
            line.split() for line in self("ps", "-a", "--format", "{{.Names}} {{.State}}").splitlines()
        )

    def remove_containers(self):
        if names := self.containers():
            self("rm", "--force", *names, check=False)

    def image(self, name, programs=(), files=()):
        """BusyBox, with these programs of this machine's and their libraries, and {path there: file here}."""
        if name not in self._images:
            busybox, added = (
                need_program("busybox"),
                {f"/usr/local/bin/{p}": need_program(p) for p in programs},
            )
            added |= dict(files)
            for program in list(added.values()):
                listed = subprocess.run(["ldd", program], capture_output=True, text=True).stdout.split()
                added |= {word: word for word in listed if word.startswith("/")}
            with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w", dereference=True) as tar:
                for path, source in {"/bin/busybox": busybox, **added}.items():
                    tar.add(os.path.realpath(source), path)
                for applet in set(subprocess.check_output([busybox, "--list"], text=True).split()) - {
                    "busybox"
                }:
                    _add(tar, f"bin/{applet}", type=tarfile.SYMTYPE, linkname="busybox")
                for folder, mode in (("tmp", 0o1777), ("root", 0o700)):
                    _add(tar, folder, type=tarfile.DIRTYPE, mode=mode)
                _add(tar, "etc/passwd", b"root:x:0:0::/root:/bin/sh\nagent:x:1234:1234::/tmp:/bin/sh\n")
                _add(tar, "etc/group", b"root:x:0:\nagent:x:1234:\n")
            self("import", "--change", "ENV PATH=/usr/local/bin:/bin", "-", name, input=archive.getvalue())
            self._images.add(name)
        return name


def _add(tar, name, data=b"", **fields):
    entry = tarfile.TarInfo(name)
    for field, value in {"size": len(data), **fields}.items():
        setattr(entry, field, value)
    tar.addfile(entry, io.BytesIO(data))


class Sshd(ExitStack):
    """On loopback, for this user. `configure` writes ~/.ssh so that the host `box` reaches it."""

    def __enter__(self):
        with ExitStack() as stack:
            self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rj-sshd-")))
            self.port, self.remote_home = free_port(), self._folder / "home"
            self.remote_home.mkdir()
            for name in ("host", "user"):
                self.new_key(name)
            if os.geteuid() == 0:
                os.makedirs("/run/sshd", exist_ok=True)
            self.start()
            stack.callback(self.stop)
            self.push(stack.pop_all())
        return self

    def new_key(self, name):
        (self._folder / name).unlink(missing_ok=True)
        command = [_system_program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", self._folder / name]
        subprocess.run(command, check=True)
        return self._folder / name

    def start(self, **settings):
        # A login's home and variables are the test's, and none of this user's own files is read.
        variables = {"HOME": self.remote_home, "RUNJOURNAL_HOME": os.environ["RUNJOURNAL_HOME"]}
        settings = {
            "ListenAddress": f"127.0.0.1:{self.port}",
            "HostKey": self._folder / "host",
            "AuthorizedKeysFile": self._folder / "user.pub",
            "SetEnv": " ".join(shlex.quote(f"{name}={value}") for name, value in variables.items()),
            "StrictModes": "no",
            "PidFile": "none",
            "PermitUserRC": "no",
            "PasswordAuthentication": "no",
            **settings,
        }
        (self._folder / "config").write_text("".join(f"{name} {value}\n" for name, value in settings.items()))
        command = [_system_program("sshd"), "-D", "-f", self._folder / "config", "-E", self._folder / "log"]
        self.process = subprocess.Popen(command, env={})

        def ready():
            assert self.process.poll() is None, (self._folder / "log").read_text()
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                return True

        until(ready)

    def stop(self):
        """Its connections end too."""
        with suppress(psutil.Error):
            server = psutil.Process(self.process.pid)
            for process in [
                server,
                *(p for p in server.children(recursive=True) if p.name().startswith("sshd")),
            ]:
                with suppress(psutil.Error):
                    process.kill()
        self.process.wait()

    def log(self):
        return (self._folder / "log").read_text()

    def configure(self):
        folder = Path.home() / ".ssh"
        folder.mkdir(exist_ok=True)
        (folder / "known_hosts").write_text(
            f"[127.0.0.1]:{self.port} {(self._folder / 'host.pub').read_text()}"
        )
        lines = ["Host box", "HostName 127.0.0.1", f"Port {self.port}", f"User {getpass.getuser()}"]
        (folder / "config").write_text("\n".join([*lines, f"IdentityFile {self._folder / 'user'}", ""]))
