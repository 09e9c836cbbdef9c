"""What a stand-in rents out: a real shell with files, processes and a network of its own."""

import asyncio
import os
import shutil
import signal
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.tools import need_program

PATH = "/usr/local/bin:/usr/bin:/bin"


class Machine:
    """It sees the system's programs, and can write only to its home, /tmp and `also`."""

    def __init__(self, folder, home, also=()):
        self.folder, self.home, self._writable = Path(folder), home, [home, "/tmp", *also]
        self._bwrap = self._init = None
        self.frozen = False

    @property
    def running(self):
        return self._init is not None

    def path(self, inside):
        """Where a file of the machine's lies on this one."""
        return self.folder / os.path.normpath(os.path.join(self.home, inside)).lstrip("/")

    async def start(self):
        words = ["--unshare-pid", "--unshare-net", "--die-with-parent", "--proc", "/proc", "--dev", "/dev"]
        for folder in ("/usr", "/bin", "/lib", "/lib64", "/etc/alternatives", "/etc/passwd", "/etc/group"):
            words += ["--ro-bind-try", folder, folder]
        for folder in self._writable:
            self.path(folder).mkdir(parents=True, exist_ok=True)
            words += ["--bind", self.path(folder), folder]
        main = ["sh", "-c", "echo up; exec sleep infinity"]
        self._bwrap = await asyncio.create_subprocess_exec(
            need_program("bwrap"), *words, *main, stdout=-1, env={"PATH": PATH}
        )
        await self._bwrap.stdout.readuntil(b"up\n")
        self._init = psutil.Process(self._bwrap.pid).children()[0].pid

    async def spawn(self, argv, env=None, cwd=None, **streams):
        """Returns nsenter, the parent of the command, which passes on its exit code. See `signal`."""
        user = ["--user", "--preserve-credentials"] if os.geteuid() else []
        enter = [need_program("nsenter"), f"--target={self._init}", "--mount", "--pid", "--net", *user]
        return await asyncio.create_subprocess_exec(
            *enter,
            *("--root", "env", f"--chdir={cwd or self.home}", "--default-signal", *argv),
            env={"PATH": PATH, "HOME": self.home, **(env or {})},
            start_new_session=True,
            **streams,
        )

    def signal(self, process, number):
        """To the command that `spawn` began, and not to its children."""
        with suppress(psutil.Error):
            for child in psutil.Process(process.pid).children():
                child.send_signal(number)

    def processes(self):
        found = []
        for each in psutil.process_iter() if self.running else ():
            with suppress(OSError):
                if os.readlink(f"/proc/{each.pid}/ns/pid") == os.readlink(f"/proc/{self._init}/ns/pid"):
                    found.append(each)
        return found

    def freeze(self):
        """As a pause that keeps the memory."""
        self.frozen, stopped = True, set()
        while new := set(self.processes()) - stopped:
            stopped |= new
            self._send(new, signal.SIGSTOP)

    def thaw(self):
        self.frozen, inside = False, self.processes()
        self._send(inside, signal.SIGCONT)
        # nsenter stops itself when its child is stopped.
        for each in inside:
            with suppress(psutil.Error):
                self._send([each.parent()], signal.SIGCONT)

    async def stop(self):
        """Every process ends, and the files stay."""
        if self.running:
            self.thaw()
            init, self._init = self._init, None
            with suppress(ProcessLookupError):
                os.kill(init, signal.SIGKILL)
            await self._bwrap.wait()

    async def destroy(self):
        await self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _send(self, processes, number):
        for each in processes:
            with suppress(psutil.Error):
                each.send_signal(number)
