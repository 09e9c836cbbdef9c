"""envd, the daemon in an E2B sandbox: processes over Connect with JSON, and files over plain HTTP.

The .go files named here are under packages/envd/internal in the repository e2b-dev/infra.
"""

import asyncio
import gzip
import json
import math
import os
import posixpath
import re
import signal
from base64 import b64decode, b64encode
from contextlib import suppress
from subprocess import DEVNULL, PIPE

import anyio
from starlette.responses import JSONResponse, Response

HOMES = {"user": "/home/user", "root": "/root"}
# handler.go: the most that one read of a pipe takes, and how many reads may wait for a slow client.
CHUNK, BACKLOG = 32 * 1024, 64
# service.go: for so long after its end, a process's exit code can still be asked for. Its output cannot.
EXIT_KEPT_S = 30
STATUSES = {"invalid_argument": 400, "failed_precondition": 400, "unauthenticated": 401, "not_found": 404}


class Refused(Exception):
    """`code` is an HTTP status, or the name of a Connect code."""

    def __init__(self, code, message, headers=None, **more):
        self.status, self.headers = STATUSES.get(code, code), headers
        self.body = {"code": code, "message": message, **more}

    def response(self):
        return JSONResponse(self.body, self.status, self.headers)


def frame(message, last=False):
    data = json.dumps(message).encode()
    return bytes([2 if last else 0]) + len(data).to_bytes(4, "big") + data


def resolve(path, user):
    return posixpath.normpath(posixpath.join(HOMES[user], re.sub(r"^~(/|$)", "", path)))


class Stream:
    """One client's view of a process. A client that leaves takes only this with it (start.go)."""

    def __init__(self, headers, clock):
        self.frames, self.open, self._clock, self._spoke = asyncio.Queue(), True, clock, clock()
        self.deadline = clock() + (int(headers.get("connect-timeout-ms", 0)) / 1000 or math.inf)
        # permissions/keepalive.go
        self._quiet_s = int(headers.get("keepalive-ping-interval", 90))

    def put(self, **event):
        if self.open:
            self._spoke = self._clock()
            self.frames.put_nowait(frame({"event": event}))

    def end(self, error=None):
        if self.open:
            self.open = False
            self.frames.put_nowait(frame({"error": error} if error else {}, last=True))

    def tick(self):
        if self._clock() >= self.deadline:
            self.end({"code": "deadline_exceeded", "message": "context deadline exceeded"})
        elif self._clock() - self._spoke >= self._quiet_s:
            self.put(keepalive={})

    async def __call__(self, scope, receive, send):
        async def watch():
            while not scope.get("unheard") and (await receive())["type"] != "http.disconnect":
                pass
            self.end()

        watching, more = asyncio.create_task(watch()), True
        try:
            headers = [(b"content-type", b"application/connect+json")]
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            while more:
                data = await self.frames.get()
                await send({"type": "http.response.body", "body": data, "more_body": (more := not data[0])})
        finally:
            self.open = False
            watching.cancel()


class Process:
    def __init__(self, envd, config, child, stdin, outputs, stream):
        self.config, self.streams, self.end, self.ended_at = config, [stream], None, None
        # start.go: the timeout of the call that starts a process is the process's too, client or no client.
        self.deadline = stream.deadline
        self._envd, self._child, self._stdin, self._outputs = envd, child, stdin, outputs
        self._signalled, self._writing = asyncio.Event(), asyncio.Lock()

    async def run(self):
        # handler.go: the end waits for both pipes to close, so for any child that holds one. After a
        # signal it waits for the process alone, and then closes the pipes on the children.
        pumps = asyncio.gather(*map(self._pump, ("stdout", "stderr"), self._outputs), return_exceptions=True)
        signalled = asyncio.create_task(self._signalled.wait())
        await asyncio.wait([pumps, signalled], return_when=asyncio.FIRST_COMPLETED)
        code = await self._child.wait()
        pumps.cancel()
        signalled.cancel()
        await asyncio.gather(pumps, signalled, return_exceptions=True)
        for each in self._outputs:
            os.close(each)
        self._close_stdin()
        status = f"exit status {code}" if code >= 0 else f"signal: {signal.strsignal(-code).lower()}"
        self.end = {"exitCode": max(code, -1), "exited": code >= 0, "status": status}
        self.end |= {"error": status} if code else {}
        self.ended_at = self._envd.clock()
        for stream in self.streams:
            stream.put(end=self.end)
            stream.end()

    def signal(self, number):
        """To the one process, and not to its group (handler.go)."""
        self._signalled.set()
        if self._child.returncode is None:
            self._envd.machine.signal(self._child, number)

    async def write(self, data):
        """Returns once the pipe has taken it all. The refusals are those of input_error.go."""
        async with self._writing:
            try:
                while self._stdin is not None:
                    with suppress(BlockingIOError):
                        if not (data := data[os.write(self._stdin, data) :]):
                            return
                    await anyio.wait_writable(self._stdin)
            except (BrokenPipeError, anyio.ClosedResourceError):
                raise Refused("failed_precondition", "error writing to stdin: broken pipe") from None
        raise Refused("failed_precondition", "error writing to stdin: stdin not enabled or closed")

    async def close_stdin(self):
        async with self._writing:
            self._close_stdin()

    def _close_stdin(self):
        if self._stdin is not None:
            anyio.notify_closing(self._stdin)
            os.close(self._stdin)
            self._stdin = None

    async def _pump(self, name, pipe):
        while True:
            await anyio.wait_readable(pipe)
            if not (data := os.read(pipe, CHUNK)):
                return
            # handler.go: what no client is there to hear is lost, and a slow client holds the process up.
            for stream in self.streams:
                stream.put(data={name: b64encode(data).decode()})
            while any(each.open and each.frames.qsize() > BACKLOG for each in self.streams):
                await asyncio.sleep(0.005)


class Envd:
    """`clock` counts only the time for which the sandbox ran. `lock` keeps a pause out of a start."""

    def __init__(self, machine, token, variables, clock, lock):
        self.machine, self.token, self.clock = machine, token, clock
        self._variables, self._lock, self._processes, self._tasks = variables, lock, {}, set()

    def tick(self):
        for pid, process in list(self._processes.items()):
            process.streams = [each for each in process.streams if each.open]
            for stream in process.streams:
                stream.tick()
            if process.end and self.clock() > process.ended_at + EXIT_KEPT_S:
                del self._processes[pid]
            elif not process.end and self.clock() >= process.deadline:
                process.deadline = math.inf
                process.signal(signal.SIGKILL)

    def cut(self, error):
        for process in self._processes.values():
            for stream in process.streams:
                stream.end(error)

    async def stop(self):
        await self.machine.stop()
        await asyncio.gather(*self._tasks)
        self._processes.clear()

    async def answer(self, request, body):
        path = request.url.path
        # api/auth.go: all but the health check needs the sandbox's own token.
        if path == "/health":
            return Response(status_code=204)
        if request.headers.get("x-access-token") != self.token:
            raise Refused(401, "unauthorized access, please provide a valid access token")
        if path == "/files":
            if (user := request.query_params.get("username", "user")) not in HOMES:
                raise Refused(401, f"error looking up user '{user}'")
            if request.method == "GET":
                return await self._download(resolve(request.query_params["path"], user))
            return await self._upload(request, body, user)
        method = path.removeprefix("/process.Process/")
        if method not in ("Start", "Connect"):
            return JSONResponse(await self._call(method, json.loads(body or "{}")))
        stream, message = Stream(request.headers, self.clock), json.loads(body[5:])
        try:
            if method == "Start":
                await self._start(message, request.headers, stream)
            else:
                self._connect(message, stream)
        except Refused as refused:
            stream.end(refused.body)
        return stream

    async def _call(self, method, message):
        match method:
            case "List":
                live = {pid: each for pid, each in self._processes.items() if not each.end}
                return {"processes": [{"pid": pid, "config": each.config} for pid, each in live.items()]}
            case "SendSignal":
                self._find(message).signal(signal.Signals[message["signal"].removeprefix("SIGNAL_")])
            case "SendInput":
                await self._find(message).write(memoryview(b64decode(message["input"]["stdin"])))
            case "CloseStdin":
                await self._find(message).close_stdin()
            case _:
                raise Refused(501, f"the stand-in has no {method}")
        return {}

    def _find(self, message, ended=False):
        process = self._processes.get(pid := message["process"]["pid"])
        if not process or (process.end and not ended):
            raise Refused("not_found", f"process with pid {pid} not found")
        return process

    def _connect(self, message, stream):
        # connect.go: nothing is replayed, and this call's timeout ends only the stream.
        process = self._find(message, ended=True)
        stream.put(start={"pid": message["process"]["pid"]})
        process.streams.append(stream)
        if process.end:
            stream.put(end=process.end)
            stream.end()

    async def _start(self, message, headers, stream):
        user = b64decode(headers.get("authorization", "").removeprefix("Basic ")).decode()[:-1] or "user"
        if user not in HOMES:
            raise Refused("unauthenticated", f"invalid username: '{user}'")
        config = message["process"]
        cwd, words = resolve(config.get("cwd", ""), user), [config["cmd"], *config.get("args", [])]
        # handler.go: the variables, and a shell that gives way to the command. Here it first tells its pid.
        env = {
            "HOME": HOMES[user],
            "USER": user,
            "LOGNAME": user,
            **self._variables,
            **config.get("envs", {}),
        }
        argv = ["/bin/sh", "-c", 'echo $$; exec "$@"', "--", *words]
        (source, stdin), (stdout, out), (stderr, err) = os.pipe(), os.pipe(), os.pipe()
        os.set_blocking(stdin, False)
        async with self._lock:
            try:
                child = await self._spawn(argv, env, cwd, stdin=source, stdout=out, stderr=err)
            except (OSError, ValueError, Refused) as error:
                # Linux takes no argument or variable of 128 KiB, and none with a NUL.
                child, problem = None, f"error starting process '{config['cmd']}': {error}"
            for each in (source, out, err):
                os.close(each)
            line = b""
            while child and not line.endswith(b"\n"):
                await anyio.wait_readable(stdout)
                if not (byte := os.read(stdout, 1)):
                    await child.wait()
                    child, problem = None, f"cwd '{cwd}' does not exist"
                line += byte
            if not child:
                for each in (stdin, stdout, stderr):
                    os.close(each)
                raise Refused("invalid_argument", problem)
            process = self._processes[int(line)] = Process(
                self, config, child, stdin, (stdout, stderr), stream
            )
            if not message.get("stdin", True):
                await process.close_stdin()
            stream.put(start={"pid": int(line)})
            self._tasks.add(task := asyncio.create_task(process.run()))
            task.add_done_callback(self._tasks.discard)

    async def _spawn(self, *arguments, **streams):
        if self.machine.frozen or not self.machine.running:
            raise Refused(502, "The sandbox was not found")
        return await self.machine.spawn(*arguments, **streams)

    async def _on_file(self, script, path, data=b""):
        """Runs inside, so that links mean what they do there. Exit code 3 is for a folder."""
        argv = ["/bin/sh", "-c", f'[ -d "$1" ] && exit 3; {script}', "--", path]
        async with self._lock:
            child = await self._spawn(argv, None, "/", stdin=PIPE, stdout=PIPE, stderr=DEVNULL)
        content, _ = await child.communicate(data)
        if child.returncode == 3:
            raise Refused(400, f"path '{path}' is a directory")
        if child.returncode == 4:
            raise Refused(404, f"path '{path}' does not exist")
        if child.returncode:
            raise Refused(500, f"error opening file '{path}'")
        return content

    async def _download(self, path):
        """api/download.go"""
        return Response(await self._on_file('[ -e "$1" ] || exit 4; exec cat "$1"', path))

    async def _upload(self, request, body, user):
        """api/upload.go: makes the folders and writes in place, not atomically. Only the disk limits it."""
        if boundary := request.headers["content-type"].partition("boundary=")[2]:
            parts = [
                each.split(b"\r\n\r\n", 1) for each in (b"\r\n" + body).split(f"\r\n--{boundary}".encode())
            ]
            files = [(re.search(rb'filename="(.*?)"', head)[1].decode(), data) for head, data in parts[1:-1]]
        else:
            files = [("", gzip.decompress(body) if "content-encoding" in request.headers else body)]
        written = []
        for name, data in files:
            path = resolve(request.query_params.get("path", name), user)
            await self._on_file('mkdir -p "${1%/*}/" && exec cat > "$1"', path, data)
            written.append({"name": posixpath.basename(path), "type": "file", "path": path})
        return JSONResponse(written)
