"""A model of a sandbox's files and processes. Each method does what one script of `journal/` does.

Other processes get a turn between the commands of a script, as on a real machine.
"""

import asyncio
import base64
import json
import posixpath
import re
from posixpath import dirname

from runjournal.journal.wrapper import STOP_GRACE_S

_SETTING = re.compile(r"""^_rj_(\w+)=((?:'[^']*'|"'"|[^\s'"])*)\n""", re.MULTILINE)


def variables(script, position=0):
    """What the header of a script sets."""
    found = {}
    while setting := _SETTING.match(script, position):
        found[setting[1]], position = setting[2].removeprefix("'").removesuffix("'"), setting.end()
    return found


class Wrapper:
    def __init__(self):
        self.alive = True
        self.agent = None
        self.signal = 0

    @property
    def working(self):
        return self.agent is not None and not self.agent.done()

    def kill(self, signal):
        if self.working and not self.signal:
            self.signal = signal
            self.agent.cancel()


class Machine:
    def __init__(self, world):
        self.files = {}
        self.folders = set()
        # By path: a wrapper, or "revoked".
        self.links = {}
        self.wrappers = []
        # By name: what a ticket can launch.
        self.programs = {}
        self.on_removal = lambda folder: None
        self.removed = set()
        # The folders that a stage has brought back after their removal.
        self.restaged = set()
        self._world = world
        self._waiters = {}

    async def changed(self, path):
        self._waiters.setdefault(path, []).append(waiter := asyncio.get_running_loop().create_future())
        await waiter

    def append(self, path, data):
        """False if its folder is missing."""
        if dirname(path) not in self.folders:
            return False
        self.files.setdefault(path, bytearray()).extend(data)
        for waiter in self._waiters.pop(path, ()):
            if not waiter.done():
                waiter.set_result(None)
        return True

    def read(self, path, offset, limit, patience):
        assert patience == "0", "the model does not wait in a read"
        size, offset = self._size(path), int(offset)
        offset = offset if offset >= 0 else max(size + offset, 0)
        count = min(size - offset, int(limit))
        data = self.files[path][offset : offset + count] if count > 0 else b""
        return f"{size} {count}\n{base64.encodebytes(data).decode()}."

    def look(self, base):
        sizes = self._size(f"{base}.ndjson"), self._size(f"{base}.err")
        return json.dumps([self._state(base), *sizes, f"{base}.exit" in self.files])

    async def restarted(self, script, stdin, base):
        return "no"

    async def mkdir(self, script, stdin, folder):
        made = {folder, parent := folder.rpartition("/")[0]}
        self.folders |= made
        self.restaged |= made if parent in self.removed else set()
        return ""

    async def write(self, script, stdin, folder, total):
        if len(stdin) != int(total):
            return None
        for start, count, name in re.findall(r"_rj_cut (\d+) (\d+) (\S+) &&", script):
            await self._step()
            if folder not in self.folders:
                return "No such file or directory"
            self.files.pop(path := posixpath.normpath(f"{folder}/{name}"), None)
            self.append(path, stdin[int(start) - 1 :][: int(count)])
        return ""

    async def deliver(self, script, stdin, inbox, number, total):
        if inbox not in self.folders:
            return ""
        await self._step()
        if len(stdin) != int(total):
            return None
        self.files.pop(f"{inbox}/{number}", None)
        return "" if self.append(f"{inbox}/{number}", stdin) else None

    async def launch(self, script, stdin, base, ticket):
        said = "cannot open the ticket"
        if text := self.files.get(ticket, b"").decode():
            self.wrappers.append(wrapper := Wrapper())
            settings = variables(text, text.index("\n_rj_proc=") + 1)
            said, given = await self._begin(wrapper, base, ticket, settings["inbox"])
            if said:
                wrapper.alive = False
            else:
                self._world.outside.create_task(self._wrap(wrapper, settings, given))
        await self._step()
        return "open" if f"{base}.ndjson" in self.files else said

    async def revoke(self, script, stdin, base, dir):
        if dir in self.folders:
            self.links.setdefault(f"{base}.pid", "revoked")
        await self._step()
        return "1:1:boot" if isinstance(self.links.get(f"{base}.pid"), Wrapper) else "revoked"

    async def unstage(self, script, stdin, dir, stage):
        self.folders.discard(f"{stage}.door")
        self._unlink(f"{stage}.", "ticket", "stdin", "mask")
        await self._step()
        if "rmdir" in script and not any(path.startswith(f"{dir}/") for path in self.paths()):
            self.folders.discard(dir)
        return ""

    async def note(self, script, stdin, base, **_):
        return "" if self.append(f"{base}.noted", b"") else None

    async def stop(self, script, stdin, base, **_):
        folder = base.rpartition("/")[0]
        tickets = [path for path in self.files if path.startswith(folder) and path.endswith(".ticket")]
        if tickets or f"{base}.pid" in self.links:
            self.append(f"{base}.stop", b"")
        clock, owner = self._world.clock, self.links.get(f"{base}.pid")
        began, deaf = clock.now, self._world.chance(0.1)
        while self._state(base) == "alive" and f"{base}.exit" not in self.files:
            if not deaf or clock.now - began >= STOP_GRACE_S:
                owner.kill(9 if deaf else 15)
            await asyncio.sleep(0.05)
        return "stopped"

    async def remove(self, script, stdin, dir, inbox, rest):
        self.on_removal(dir)
        self.folders -= {
            path for path in self.folders if path.startswith(f"{dir}/") and path.endswith(".door")
        }
        self._unlink(f"{dir}/", ".ticket", ".stdin")
        for folder in (inbox, rest):
            await self._step()
            self._unlink(f"{folder}/", "")
            self.folders = {path for path in self.folders if not f"{path}/".startswith(f"{folder}/")}
            self.removed.add(folder)
        return ""

    def paths(self):
        return sorted([*self.files, *self.folders, *self.links])

    async def _begin(self, wrapper, base, ticket, inbox):
        """`ticket.sh` until the journal is open. Returns why it ended before that, or else the stdin."""
        folder, link = dirname(ticket), f"{base}.pid"
        await self._step()
        if folder not in self.folders or self.links.setdefault(link, wrapper) is not wrapper:
            return "ln: failed to create symbolic link", None
        await self._step()
        if ticket not in self.files:
            self.links.pop(link, None)
            return "no ticket", None
        stdin = bytes(self.files[ticket.replace(".ticket", ".stdin")])
        self._unlink(f"{folder}/", ".ticket", ".stdin")
        await self._step()
        if inbox and folder in self.folders:
            self.folders.add(inbox)
        if not (self.append(f"{base}.err", b"") and self.append(f"{base}.ndjson", b"")):
            return "cannot open the journal", None
        return "", stdin

    async def _wrap(self, wrapper, settings, stdin):
        base, program, code = settings["base"], self.programs[settings["program"]], 143
        await self._step()
        if f"{base}.stop" not in self.files:
            wrapper.agent = asyncio.create_task(program.launch(self, base, settings["inbox"], stdin))
            await asyncio.wait([wrapper.agent])
            code = 128 + wrapper.signal if wrapper.agent.cancelled() else wrapper.agent.result()
        # With no code, the wrapper was killed with its agent.
        if code is not None:
            await self._step()
            self.append(f"{base}.exit", b"%d\n" % self._world.time())
            await self._step()
            if f"{base}.ndjson" in self.files:
                self.append(
                    f"{base}.ndjson", b'{"__exit":%d,"__nonce":"%s"}\n' % (code, settings["nonce"].encode())
                )
            await self._step()
        wrapper.alive = False

    def _state(self, base):
        owner = self.links.get(f"{base}.pid")
        return "unstarted" if owner is None else "alive" if owner != "revoked" and owner.alive else "gone"

    def _size(self, path):
        return len(self.files[path]) if path in self.files else -1

    def _unlink(self, prefix, *suffixes):
        for table in (self.files, self.links):
            for path in [path for path in table if path.startswith(prefix) and path.endswith(suffixes)]:
                del table[path]

    async def _step(self):
        world = self._world
        if stalled := world.strikes("sandbox process stalled"):
            world.fault("sandbox", "sandbox process stalled")
        await asyncio.sleep(world.delay(2 if stalled else 0.005))
