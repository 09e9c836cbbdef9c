"""One host's sandbox and shell. It tells which script it was sent, and has the machine's model run that."""

from runjournal.errors import SandboxUnreachable
from runjournal.records import Place
from runjournal.sandboxes import Capabilities, Output
from tests.simulation.machine import variables

# Each script is known by the variables that it sets, and by a piece of its text.
_SCRIPTS = [
    ("read", "limit offset path patience", "| base64"),
    ("follow", "offset path", " -f "),
    ("look", "base", "_rj_exited="),
    ("restarted", "base", "_rj_identify 1 "),
    ("mkdir", "folder", "mkdir -p "),
    ("write", "folder total", "_rj_cut "),
    ("deliver", "inbox number total", "mv -f "),
    ("launch", "base ticket", '_rj_detach sh "$_rj_ticket"'),
    ("revoke", "base dir", "ln -s revoked "),
    ("unstage", "dir stage", 'rm -f "$_rj_stage.ticket"'),
    ("note", "base mark spare_patch", "_rj_note && "),
    ("stop", "base grace mark spare_patch", "_rj_stop && "),
    ("remove", "dir inbox rest", "rm -rf "),
]


class UnknownScript(Exception):
    pass


def recognise(script):
    given = variables(script)
    given.pop("proc", None)
    names = " ".join(sorted(given))
    for kind, wanted, mark in _SCRIPTS:
        if names == wanted and mark in script:
            return kind, given
    raise UnknownScript(f"teach tests/simulation this script, which sets {names}: …{script[-300:]}")


class Sandbox:
    isolated = True

    def __init__(self, world, machine, link, name):
        follows = world.chance(0.5)
        self.capabilities = Capabilities(
            background_processes=follows, killable_processes=follows, durable_filesystem=True
        )
        self.followers = 0
        self._world = world
        self._machine = machine
        self._link = link
        self._name = name

    async def place(self, workspace, previous):
        return Place("simulated", "/workspace", "/journals")

    def reaches(self, place):
        return place.kind == "simulated"

    async def acquire(self, place, run, progress, *, fresh):
        return await self.connect(place)

    async def connect(self, place):
        return await self._link.read(lambda: self)

    async def release(self, place, run, *, destroy):
        await self._link.read(lambda: None)

    async def run(self, script, stdin=b""):
        kind, given = recognise(script)
        model, link, dice = getattr(self._machine, kind), self._link, self._world.dice

        async def effect():
            answer = await model(script, stdin, **given)
            where = given.get("base") or given.get("dir") or given.get("folder") or given["inbox"]
            self._world.log(self._name, f"sh {kind} {where.split('/')[2][:8]} -> {answer!r}")
            return answer

        if stdin and link.strikes("input cut"):
            stdin = stdin[: dice.randrange(len(stdin))]
        if kind in ("read", "look"):
            answer = await link.read(lambda: model(**given))
        else:
            answer = await link.write(kind, effect)
        output = b"" if answer is None else f"runjournal:{answer}\n".encode()
        if output and link.strikes("reply garbled"):
            cut = dice.randrange(len(output))
            output = dice.choice((output[:cut], output[cut:], b"Welcome!\n" + output.replace(b"\n", b"\r\n")))
        return Output(0 if output else 1, output)

    async def stream(self, script):
        kind, given = recognise(script)
        assert kind == "follow" and self.capabilities.killable_processes
        path, offset, dice = given["path"], int(given["offset"]), self._world.dice
        self.followers += 1
        try:
            # Like `tail`, it keeps the file that it opened.
            data = await self._link.read(lambda: self._machine.files.get(path))
            while data is not None:
                while len(data) <= offset:
                    await self._machine.changed(path)
                await self._link.travel()
                if self._link.down or self._link.strikes("stream dropped"):
                    if dice.random() < 0.5:
                        raise SandboxUnreachable("the simulated stream broke")
                    return
                chunk = bytes(data[offset : offset + dice.choice((7, 100, 10_000, 10_000))])
                offset += len(chunk)
                yield chunk
        finally:
            self.followers -= 1
