"""What the Docker sandbox asks of the Engine API, and its errors."""

import asyncio
import io
import os
import tarfile
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

import aiodocker
import aiohttp
from aiodocker.stream import Stream

from runjournal.errors import SandboxGone, SandboxUnreachable, StartFailed
from runjournal.limits import KIB, show_bytes
from runjournal.sandboxes.connections import forget, shared
from runjournal.sandboxes.protocol import Capabilities, Progress, Shell
from runjournal.sandboxes.sessions import SessionShell

_CAPABILITIES = Capabilities(
    background_processes=True, killable_processes=True, durable_filesystem=True, exact_bytes=True
)
_CALL_S = 60
_PROGRESS_S = 0.5


def find_url(given: str | None) -> str:
    if url := given or os.environ.get("DOCKER_HOST"):
        return url
    with suppress(aiodocker.DockerError):
        if context := aiodocker.Docker._get_docker_context_endpoint(None):
            return context.host
    runtime, home = os.environ.get("XDG_RUNTIME_DIR", "/run"), os.path.expanduser("~")
    sockets = ["/var/run/docker.sock", f"{runtime}/docker.sock", f"{home}/.docker/run/docker.sock"]
    sockets += [f"{runtime}/podman/podman.sock", "/run/podman/podman.sock"]
    return f"unix://{next(filter(os.path.exists, sockets), sockets[0])}"


def engine_at(given: str | None) -> "Engine":
    url = find_url(given)
    return shared(("docker", url), lambda: Engine(url))


class Engine:
    def __init__(self, url: str) -> None:
        self.url = url
        # Each follower holds a connection, and aiohttp would stop at 100.
        connector = aiohttp.UnixConnector(url[7:], limit=0) if url.startswith("unix://") else None
        try:
            self.api = aiodocker.Docker("unix://localhost" if connector else url, connector=connector)
        except ValueError:
            raise SandboxUnreachable(f"{url!r} is not the URL of a Docker daemon") from None
        self.api.connector._limit = 0

    async def ping(self) -> None:
        async with self.errors():
            await self.api.version()

    @asynccontextmanager
    async def errors(self, timeout_s: float | None = _CALL_S) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(timeout_s):
                yield
        except (aiodocker.DockerError, aiohttp.ClientError, OSError) as error:
            said = getattr(error, "message", None) or str(error) or "it does not answer"
            raise SandboxUnreachable(f"the Docker daemon at {self.url}: {said}") from error

    async def aclose(self) -> None:
        await self.api.close()
        await self.api.connector.close()


class Container:
    """Known by its name and label together, and then acted on by its id."""

    def __init__(self, engine: Engine, name: str, label: str) -> None:
        self._engine, self._name, self._label = engine, name, label

    async def create(self, configuration: dict[str, Any], progress: Progress) -> None:
        image = configuration["Image"]
        for pulled in (False, True):
            async with self._engine.errors():
                try:
                    await self._engine.api.containers.create(configuration, name=self._name)
                    return
                except aiodocker.DockerError as error:
                    # An earlier try has made it.
                    if error.status == 409:
                        return
                    if error.status >= 900:
                        raise
                    if pulled or error.status != 404:
                        raise StartFailed(f"cannot make a container of {image}: {error.message}") from None
            await self._pull(image, progress)

    async def start(self, folders: Sequence[str] = ()) -> Shell:
        """With `folders`, a container that has never run gets those first, owned by its user."""
        found = await self._inspect()
        if not found["State"]["Running"]:
            async with self._engine.errors():
                new = found["State"]["Status"] in ("created", "configured")
                try:
                    if folders and new:
                        await self._make_folders(found, folders)
                    await found.start()
                except aiodocker.DockerError as error:
                    if new and error.status < 900:
                        raise StartFailed(f"cannot start the container: {error.message}") from None
                    raise
        return self._shell(found.id)

    async def running(self) -> Shell | None:
        found = await self._inspect()
        return self._shell(found.id) if found["State"]["Running"] else None

    async def why_it_cannot_run(self) -> str | None:
        """None unless its main process has failed."""
        found = await self._inspect()
        if found["State"]["Running"] or found["State"]["ExitCode"] in (0, 137, 143):
            return None
        async with self._engine.errors():
            said = "".join(await found.log(stdout=True, stderr=True, tail=3)).strip()
        return f"{said or 'it exited'}. An image needs `sh` and its usual utilities"

    async def stop_from_inside(self, *, unless: str) -> None:
        """A stop by the API could arrive late, after the container has been started for another run."""
        found = await self._inspect()
        with suppress(SandboxUnreachable):
            await self._shell(found.id).run(f"[ -d {unless} ] || kill 1")
        await forget(("container", found.id))
        async with self._engine.errors():
            began = found["State"]["StartedAt"]
            while (state := (await self._inspect())["State"])["Running"] and state["StartedAt"] == began:
                await asyncio.sleep(0.02)

    async def remove(self) -> None:
        found = await self._inspect()
        await forget(("container", found.id))
        async with self._engine.errors():
            try:
                await found.delete(force=True, v=True)
            except aiodocker.DockerError as error:
                # Another host is removing it too.
                if error.status not in (404, 409):
                    raise
                while True:
                    await self._inspect()
                    await asyncio.sleep(0.05)

    async def _inspect(self) -> aiodocker.containers.DockerContainer:
        async with self._engine.errors():
            try:
                found = await self._engine.api.containers.get(self._name)
            except aiodocker.DockerError as error:
                # A proxy may answer 404 too.
                if error.status != 404 or "no such container" not in str(error.message).lower():
                    raise
                found = None
        if found is None or (found["Config"]["Labels"] or {}).get(self._label) != self._name:
            raise SandboxGone(f"the container {self._name} has been removed")
        return found

    def _shell(self, container_id: str) -> Shell:
        async def start() -> _Attached:
            async with self._engine.errors():
                command = await self._engine.api.containers.container(container_id).exec(["sh"], stdin=True)
                return _Attached(self._engine, await command.start(detach=False).__aenter__())

        name = f"the container {self._name}"
        return shared(("container", container_id), lambda: SessionShell(name, start, _CAPABILITIES))

    async def _make_folders(
        self, container: aiodocker.containers.DockerContainer, folders: Sequence[str]
    ) -> None:
        uid, _, gid = container["Config"]["User"].partition(":")
        if uid and not uid.isdecimal():
            uid, gid = await _ids_of(container, uid) or (uid, gid)
        with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as tar:
            for folder in folders:
                entry = tarfile.TarInfo(folder.lstrip("/"))
                entry.type, entry.mode, entry.mtime = tarfile.DIRTYPE, 0o755, int(time.time())
                entry.uid, entry.gid = (int(part) if part.isdecimal() else 0 for part in (uid, gid))
                tar.addfile(entry)
        # The daemon may know a name that is in no file, and may know no user by number.
        params = {"path": "/", "copyUIDGID": "true" if uid and not uid.isdecimal() else "false"}
        headers, path = {"content-type": "application/x-tar"}, f"containers/{container.id}/archive"
        async with self._engine.api._query(
            path, "PUT", data=archive.getvalue(), headers=headers, params=params
        ):
            pass

    async def _pull(self, image: str, progress: Progress) -> None:
        await progress(f"pulling {image}")
        # With no tag the daemon would pull every tag.
        tag = None if "@" in image or ":" in image.rpartition("/")[2] else "latest"
        layers: dict[str, tuple[int, int]] = {}
        told_at = time.monotonic()
        async with self._engine.errors(None):
            try:
                async for line in self._engine.api.images.pull(image, tag=tag, stream=True):
                    if "error" in line:
                        raise aiodocker.DockerError(500, line["error"])
                    if line.get("status") == "Downloading" and (detail := line.get("progressDetail")):
                        layers[line.get("id", "")] = detail.get("current", 0), detail.get("total", 0)
                    if layers and time.monotonic() - told_at >= _PROGRESS_S:
                        done, total = (show_bytes(sum(part)) for part in zip(*layers.values(), strict=True))
                        await progress(f"pulling {image}: {done} of {total}")
                        told_at = time.monotonic()
            except aiodocker.DockerError as error:
                if error.status >= 900:
                    raise
                hint = "If it is private, `docker pull` it first"
                raise StartFailed(
                    f"the image {image} is not here, and cannot be pulled: {error.message}. {hint}"
                ) from None
        await progress(f"pulled {image}")


async def _ids_of(container: aiodocker.containers.DockerContainer, user: str) -> tuple[str, str] | None:
    """Some daemons would look for the name on their own machine, not in the image."""
    try:
        with await container.get_archive("/etc/passwd") as tar:
            file = tar.extractfile(entry) if (entry := tar.next()) and entry.isreg() else None
            lines = file.read().decode(errors="replace").splitlines() if file else []
    except aiodocker.DockerError as error:
        if error.status != 404:
            raise
        return None
    return next(((f[2], f[3]) for line in lines if len(f := line.split(":")) > 3 and f[0] == user), None)


class _Attached:
    def __init__(self, engine: Engine, stream: Stream) -> None:
        self._engine, self._stream = engine, stream
        self._said = b""

    async def write(self, data: bytes) -> None:
        async with self._engine.errors(None):
            try:
                await self._stream.write_in(data)
            except (AssertionError, RuntimeError):
                # How aiodocker says that the connection has closed.
                raise ConnectionError("the connection has closed") from None

    async def read(self) -> bytes:
        async with self._engine.errors(None):
            while (message := await self._stream.read_out()) and (message.stream != 1 or not message.data):
                self._said = (self._said + message.data)[-4 * KIB :]
            pieces = [message.data] if message else []
            # The daemon sends 32 KiB at a time, and each read costs a commit.
            queue = self._stream._queue
            while (
                pieces
                and len(pieces) < 16
                and queue
                and len(queue)
                and (message := await self._stream.read_out())
            ):
                pieces.append(message.data if message.stream == 1 else b"")
        return b"".join(pieces)

    async def last_words(self) -> str:
        return os.fsdecode(self._said)

    async def aclose(self) -> None:
        with suppress(AssertionError, OSError, RuntimeError):
            await self._stream.close()
