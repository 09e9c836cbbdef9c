"""A container for each thread, on Docker or Podman. It runs only while the thread has a run."""

import asyncio
import json
import os
import re
from contextlib import suppress
from shlex import quote
from typing import Any

from runjournal.errors import InvalidSetting, SandboxGone, SandboxUnreachable, StartFailed
from runjournal.home import home_id
from runjournal.records import Place
from runjournal.sandboxes.docker_engine import Container, engine_at, find_url
from runjournal.sandboxes.protocol import Progress, Shell
from runjournal.workspaces import Mount, Workspace, existing_folder

LABEL = "dev.runjournal.sandbox"

_STATE = "/runjournal"
_WORKDIR = "/workspace"
# Each run has a folder in `holds`. The container stops when `holds` itself can be removed, and after that no
# run can take a hold until it has started again. So no stop, however late, hits a newer run.
_HOLDS = f"{_STATE}/holds"
_MAIN = (
    f"mkdir -p {_HOLDS}; while sleep 60 || :; do rmdir {_HOLDS} 2>/dev/null; [ -d {_HOLDS} ] || exit 0; done"
)
_START_TRIES = 200
_STOP_S = 0.5
_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}


class Docker:
    """The image needs `sh`, its usual utilities and the agent, and git for a patch.

    `url` defaults to what the `docker` command would use. Hosts reach one another's containers on a local
    socket if they share a state folder, or give the same `daemon_name`.
    """

    isolated = True

    def __init__(
        self,
        image: str,
        *,
        memory: int | str | None = None,
        cpus: float | None = None,
        processes: int | None = 4096,
        user: str | None = None,
        network: str | None = None,
        url: str | None = None,
        daemon_name: str | None = None,
    ) -> None:
        if not isinstance(image, str) or not re.fullmatch(r"\w[\w.:/@-]*", image):
            raise InvalidSetting(f"{image!r:.80} is not the name of an image")
        size = re.fullmatch(r"(\d+(?:\.\d+)?) ?([kmg]?)i?b?", str(memory or 0).lower())
        if not size or not all(
            isinstance(n, int | float) and 0 < n < 2**31 for n in (cpus, processes) if n is not None
        ):
            raise InvalidSetting("memory is bytes or a size such as '2g', and cpus and processes are above 0")
        if isinstance(processes, float) or not all(isinstance(name, str | None) for name in (user, network)):
            raise InvalidSetting("processes is a whole number, and user and network are strings, as 'none'")
        self._image, self._user, self._url, self._daemon_name = image, user, url, daemon_name
        limit = int(float(size[1]) * _UNITS[size[2]])
        limits = {
            "Memory": limit,
            "MemorySwap": limit,
            "NanoCpus": int((cpus or 0) * 1e9),
            "PidsLimit": processes,
        }
        self._limits = {name: value for name, value in {**limits, "NetworkMode": network}.items() if value}

    @classmethod
    def at(cls, place: Place) -> "Docker":
        address = place.address
        found = cls(address["image"], user=address["user"], url=address["url"], daemon_name=address["daemon"])
        found._limits = json.loads(address["limits"])
        return found

    async def place(self, workspace: Workspace | None, previous: Place | None) -> Place:
        engine = engine_at(self._url)
        await engine.ping()
        address = {"url": engine.url, "daemon": self._daemon(engine.url), "image": self._image}
        mount = {}
        if isinstance(workspace, Mount):
            if not engine.url.startswith("unix:"):
                raise InvalidSetting("a Mount needs a Docker daemon on this machine; use Copy")
            mount = {"mount": existing_folder(workspace.path), "read_only": "1" * workspace.read_only}
        # A thread keeps its container, with the limits that it was made with.
        same = previous and previous.address.items() >= (address | mount).items()
        # Any host may be the one to make it.
        address["limits"] = json.dumps(self._limits)
        if previous and same and (workspace is None or bool(mount) != previous.own):
            network = json.loads(previous.address["limits"]).get("NetworkMode")
            if self._limits.get("NetworkMode", network) != network or self._user not in (
                None,
                previous.address["user"],
            ):
                raise InvalidSetting(
                    "this thread's container has another user or network; start a new thread"
                )
            return previous
        # Files in the user's own folder should be the user's.
        user = self._user or (f"{os.getuid()}:{os.getgid()}" if mount else "")
        address |= mount | {"container": f"runjournal-{os.urandom(8).hex()}", "user": user}
        # A number has no home in the image.
        env = {"HOME": f"{_STATE}/home"} if re.fullmatch(r"[1-9]\d*(:.*)?", user) else {}
        return Place(
            "docker", _WORKDIR, f"{_STATE}/journals", address, own=not mount, env=env, contained=True
        )

    def reaches(self, place: Place) -> bool:
        if place.kind != "docker":
            return False
        url = find_url(self._url)
        return (place.address["url"], place.address["daemon"]) == (url, self._daemon(url))

    async def acquire(self, place: Place, run: str, progress: Progress, *, fresh: bool) -> Shell:
        container = self._container(place)
        if fresh:
            await container.create(_configuration(place), progress)
        for _ in range(_START_TRIES):
            try:
                shell = await container.start(_folders(place) if fresh else ())
                hold = quote(f"{_HOLDS}/{run}")
                if not (await shell.run(f"mkdir {hold} || [ -d {hold} ]")).exit_code:
                    return shell
            except SandboxUnreachable:
                if trouble := await container.why_it_cannot_run():
                    raise StartFailed(
                        f"the container of {place.address['image']} cannot run: {trouble}"
                    ) from None
            # It is just starting, or just stopping after the thread's last run.
            await asyncio.sleep(0.02)
        raise SandboxUnreachable(f"the container {place.address['container']} does not start")

    async def connect(self, place: Place) -> Shell:
        # One that was stopped still has the journal, and perhaps the run's true end in it.
        return await self._container(place).start()

    async def release(self, place: Place, run: str, *, destroy: bool) -> None:
        container = self._container(place)
        with suppress(SandboxGone):
            if destroy:
                return await container.remove()
            if shell := await container.running():
                script = f"rmdir {quote(f'{_HOLDS}/{run}')}; rmdir {_HOLDS} && echo free"
                try:
                    if b"free" in (await shell.run(script)).stdout:
                        await container.stop_from_inside(unless=_HOLDS)
                except SandboxUnreachable:
                    # Another host may have released it too, and been first.
                    await asyncio.sleep(_STOP_S)
                    if await container.running():
                        raise

    def _daemon(self, url: str) -> str:
        # The same path is another socket on each machine.
        return self._daemon_name or (home_id() if url.startswith("unix:") else url)

    def _container(self, place: Place) -> Container:
        return Container(engine_at(self._url), place.address["container"], LABEL)


def _folders(place: Place) -> list[str]:
    return [_STATE, f"{_STATE}/home", *([_WORKDIR] if place.own else [])]


def _configuration(place: Place) -> dict[str, Any]:
    address = place.address
    host = {**json.loads(address["limits"]), "Init": True, "SecurityOpt": ["no-new-privileges"]}
    if not place.own:
        host["Mounts"] = [
            {
                "Type": "bind",
                "Source": address["mount"],
                "Target": _WORKDIR,
                "ReadOnly": bool(address["read_only"]),
            }
        ]
    return {
        "Image": address["image"],
        "Entrypoint": ["sh", "-c", _MAIN],
        "Cmd": [],
        "User": address["user"],
        "WorkingDir": "/",
        "Labels": {LABEL: address["container"]},
        "Healthcheck": {"Test": ["NONE"]},
        "HostConfig": host,
    }
