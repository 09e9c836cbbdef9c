"""The daemon inside a Daytona sandbox: processes, logs and files. daytona_standin.py names the sources."""

import asyncio
import base64
import codecs
import itertools
import json
import os
import re
import signal
import time
import uuid
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime
from http import HTTPStatus

import psutil
from starlette.responses import JSONResponse, Response, StreamingResponse

# log-streaming.md: the most in a frame, kept of a process, and kept in a sandbox.
FRAME_BYTES, LOG_BYTES, ALL_LOGS_BYTES = 64 << 10, 8 << 20, 256 << 20
# Assumed: no source gives a size for a JSON request, which is what carries stdin.
BODY_BYTES = 2 << 20
# Stands in for the daemon's containment: every descendant inherits a limit that Linux does not apply.
LAUNCH = 'ulimit -x "$0" && test -x "$(type -P -- "$1")" && echo $$ && exec -- "$@"'
MARKS = itertools.count(1_000_000)


class Refused(Exception):
    """The envelope of error_body.py and error_envelope.py, with the codes and statuses of _codes.py."""

    def __init__(self, status, message, code=None, source=None, **extras):
        generic = "PAYLOAD_TOO_LARGE" if status == 413 else HTTPStatus(status).name
        self.status, self.body = status, {"code": code or generic, "message": message, "source": source}
        self.body |= {"trace_id": uuid.uuid4().hex, **extras}

    def response(self, source):
        wait = self.body.get("retry_after_seconds")
        body = self.body | {"source": self.body["source"] or source}
        return JSONResponse(body, self.status, {"Retry-After": str(wait)} if wait else None)


def stamp(seconds):
    return seconds and datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")


async def read_json(request, code=None):
    if len(body := await request.body()) > BODY_BYTES:
        raise Refused(413, "the request body is too large", code)
    return json.loads(body or "{}")


def route(routes, request, path):
    for pattern, handler in routes.items():
        if found := re.fullmatch(pattern.replace("{}", "([^/]+)"), f"{request.method} {path}"):
            return handler, found.groups()
    raise Refused(501, f"the stand-in does not cover {request.method} {path}")


class Process:
    def __init__(self, asked, now):
        self.id, self.asked, self.mark = f"prc_{uuid.uuid4().hex[:16]}", asked, next(MARKS)
        self.began, self.ended, self.result, self.cause = now, None, {}, None
        self.child = self.pid = self.stdin = self.escalation = None
        self.frames, self.evicted, self.bytes, self.writing = deque(), 0, 0, asyncio.Lock()

    def record(self):
        shown = {key: value for key, value in self.asked.items() if key != "env"}
        shown |= {"id": self.id, "createdAt": stamp(self.began), "truncatedHead": self.evicted > 0}
        if self.ended:
            return shown | {"state": "terminal", "exitedAt": stamp(self.ended), **self.result}
        return shown | {"state": "running", "pid": self.pid}

    def keep(self, size):
        while self.frames and self.bytes > size:
            self.bytes -= len(self.frames.popleft()[1])
            self.evicted += 1

    def position(self, cursor):
        if cursor in ("", "start"):
            return 0
        if not re.fullmatch(r"c\d+", cursor) or int(cursor[1:]) > self.evicted + len(self.frames):
            raise Refused(400, "the cursor is not one of this log's", "INVALID_CURSOR")
        return int(cursor[1:])

    def page(self, at, encoding, limit=1000):
        # log-streaming.md: a page from an evicted position fails, even when no cursor was given.
        if at < self.evicted:
            raise Refused(409, "evicted", "CURSOR_EXPIRED", firstAvailableCursor=f"c{self.evicted}")
        frames, first = [], at - self.evicted
        for channel, exact, text, when in itertools.islice(self.frames, first, first + limit):
            data, at = base64.b64encode(exact).decode() if encoding == "base64" else text, at + 1
            frames.append({"channel": channel, "cursor": f"c{at}", "data": data, "timestamp": when})
        eof = bool(self.ended) and at == self.evicted + len(self.frames)
        return {"frames": frames, "nextCursor": f"c{at}", "eof": eof, "truncatedHead": self.evicted > 0}

    def close_stdin(self):
        if self.stdin is not None:
            os.close(self.stdin)
            self.stdin = None


class Daemon:
    def __init__(self, machine, env, now):
        self.machine, self.env, self.now = machine, env, now
        self.processes, self._tasks, self._cuts, self._changed = {}, set(), 0, asyncio.Event()
        self._routes = {
            "POST /processes": self._start,
            "GET /processes": self._list,
            "POST /processes:kill": self._kill_tag,
            "GET /processes/{}": self._get,
            "DELETE /processes/{}": self._delete,
            "GET /processes/{}/wait": self._wait,
            "GET /processes/{}/logs": self._logs,
            "POST /processes/{}/stdin": self._write,
            "POST /processes/{}/signals": self._signal,
            "POST /files/upload": self._upload,
            "GET /files/download": self._download,
        }

    async def answer(self, request, path):
        try:
            handler, names = route(self._routes, request, path)
            return await handler(request, *map(self._find, names))
        except Refused as refused:
            return refused.response("DAYTONA_DAEMON")

    @property
    def busy(self):
        return any(not each.ended for each in self.processes.values())

    def cut(self):
        """Ends every open stream and held request."""
        self._cuts += 1
        self._notify()

    async def halt(self):
        # process-execution.md: the records outlive a stop, and what was running reads as lost.
        self.cut()
        for each in self.processes.values():
            each.cause = "lost"
        await self.machine.stop()
        await asyncio.gather(*self._tasks)

    def tick(self):
        now = self.now()
        for each in list(self.processes.values()):
            limit = each.asked.get("timeoutMs")
            # process.py: the deadline kills the whole tree. Assumed: time spent paused counts.
            if limit and not each.ended and now >= each.began + limit / 1000:
                each.cause = "timed_out"
                self._send(each, "SIGKILL")
            if each.escalation and now >= each.escalation[0]:
                self._send(each, each.escalation[1])
                each.escalation = None
            # process-execution.md: a record goes 10 to 11 minutes after the exit.
            if each.ended and each.asked["keepLogs"] != "until_cleanup" and now >= each.ended + 600:
                del self.processes[each.id]
        if (excess := sum(each.bytes for each in self.processes.values()) - ALL_LOGS_BYTES) > 0:
            for each in sorted(self.processes.values(), key=lambda each: not each.ended):
                size, excess = each.bytes - excess, excess - each.bytes
                each.keep(size)

    def _notify(self):
        self._changed.set()
        self._changed = asyncio.Event()

    def _find(self, name):
        # process-execution.md: a name resolves only while its process runs.
        for each in self.processes.values():
            if name == each.id or (name == each.asked.get("name") and not each.ended):
                return each
        raise Refused(404, f"no process {name}", "PROCESS_NOT_FOUND")

    def _send(self, process, name):
        """toolbox-openapi.json: TERM and KILL reach all that a process began, even after its own exit."""
        if name not in ("SIGTERM", "SIGKILL"):
            if not process.ended:
                self.machine.signal(process.child, signal.Signals[name])
            return not process.ended
        reached = False
        for each in self.machine.processes():
            with suppress(psutil.Error):
                if each.rlimit(psutil.RLIMIT_LOCKS)[0] == process.mark:
                    each.send_signal(signal.Signals[name])
                    reached = True
        return reached or not process.ended

    async def _hold(self, process, seconds):
        cuts = self._cuts
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not process.ended and cuts == self._cuts:
                    await self._changed.wait()
        if cuts != self._cuts:
            # Assumed: which of the codes in proxy-errors.json a held request gets.
            raise Refused(502, "the sandbox closed the connection", source="DAYTONA_PROXY")

    async def _start(self, request):
        asked = {"cwd": self.machine.home, "stdin": "closed", "kind": "exec"} | await read_json(request)
        asked.setdefault("keepLogs", "until_cleanup" if "name" in asked else "on_exit_ttl")
        if asked["kind"] != "exec" or asked.keys() & {"sessionId", "user"}:
            raise Refused(501, "the stand-in runs only plain commands, as the default user")
        # pty.md gives the form of a name, and toolbox-openapi.json the conflict.
        if (name := asked.get("name")) is not None:
            if not re.fullmatch(r"(?!(\.\.?|entrypoint|dockerd)$)[\w.-]{1,128}", name, re.ASCII):
                raise Refused(400, "the name is not a safe identifier")
            if any(each.asked.get("name") == name and not each.ended for each in self.processes.values()):
                raise Refused(409, f"a live process is named {name}", "NAME_CONFLICT")
        process = Process(asked, self.now())
        self.processes[process.id] = process
        try:
            await self._spawn(process)
        except OSError as error:
            process.asked["keepLogs"] = "on_exit_ttl"
            self._end(process, {"reason": "failed"})
            raise Refused(400, f"cannot start: {error}", "PROCESS_START_FAILED") from None
        logs, query = {}, request.query_params
        if "waitMs" in query:
            await self._hold(process, int(query["waitMs"]) / 1000)
            # Assumed: an evicted log is left out, so that the SDK's own read of it is what fails.
            if "logs" in query and not process.evicted:
                logs = {"logs": process.page(0, query["logs"])}
        return JSONResponse(process.record() | logs, 201)

    async def _spawn(self, process):
        asked, loop, readers = process.asked, asyncio.get_running_loop(), {}
        shell = [asked.get("shell", "bash"), "-lc" if asked.get("login") else "-c", asked.get("shellCommand")]
        argv = ["/bin/bash", "-c", LAUNCH, str(process.mark), *asked.get("argv", shell)]
        # Pipes of our own, or asyncio would report the exit only when the last descendant had closed them.
        ends = {}
        ends["stdin"], process.stdin = os.pipe()
        os.set_blocking(process.stdin, False)
        if asked["stdin"] != "open":
            process.close_stdin()
        for channel in ("stdout", "stderr"):
            (ours, ends[channel]), readers[channel] = os.pipe(), asyncio.StreamReader()
            protocol = asyncio.StreamReaderProtocol(readers[channel])
            await loop.connect_read_pipe(lambda made=protocol: made, os.fdopen(ours, "rb", 0))
        try:
            env = self.env | asked.get("env", {})
            process.child = await self.machine.spawn(argv, env, asked["cwd"], **ends)
        finally:
            for end in ends.values():
                os.close(end)
        if not (line := await readers["stdout"].readline()):
            await process.child.wait()
            raise OSError("no such program or folder")
        process.pid = int(line)
        self._tasks.add(task := asyncio.create_task(self._watch(process, readers)))
        task.add_done_callback(self._tasks.discard)

    async def _watch(self, process, readers):
        pumps = [asyncio.create_task(self._pump(process, *each)) for each in readers.items()]
        code = await process.child.wait()
        # process.py: a background child that holds the output open is given about 2 s.
        await asyncio.wait(pumps, timeout=2)
        result = {"reason": "exited", "exitCode": code}
        if code < 0:
            result = {"reason": process.cause or "signaled", "signal": signal.Signals(-code).name}
        self._end(process, {"reason": "lost"} if result["reason"] == "lost" else result)
        await asyncio.wait(pumps)

    async def _pump(self, process, channel, reader):
        # logs_query.py: text has U+FFFD for bad bytes, and lacks an unfinished last character.
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        while data := await reader.read(FRAME_BYTES):
            if not process.ended:
                process.frames.append((channel, data, decoder.decode(data), int(self.now() * 1000)))
                process.bytes += len(data)
                process.keep(LOG_BYTES)
                self._notify()

    def _end(self, process, result):
        process.ended, process.result = self.now(), result
        process.close_stdin()
        if process.asked["keepLogs"] == "none":
            process.keep(0)
        self._notify()

    async def _get(self, request, process):
        return JSONResponse(process.record())

    async def _list(self, request):
        wanted = {pair for pair in request.query_params.items() if pair != ("state", "all")}
        records = (each.record() for each in self.processes.values())
        return JSONResponse({"items": [it for it in records if all(str(it.get(k)) == v for k, v in wanted)]})

    async def _wait(self, request, process):
        await self._hold(process, int(request.query_params.get("timeoutMs", 60_000)) / 1000 or None)
        return JSONResponse(process.result or {"reason": "timed_out"})

    async def _logs(self, request, process):
        query = request.query_params
        at = process.position(request.headers.get("last-event-id") or query.get("cursor", ""))
        if query.get("follow") == "true":
            events = self._follow(process, at, query.get("encoding"), self._cuts)
            return StreamingResponse(events, media_type="text/event-stream")
        limit = min(max(int(query.get("limit", 1000)), 1), 5000)
        return JSONResponse(process.page(at, query.get("encoding"), limit))

    async def _follow(self, process, at, encoding, cuts):
        def event(name, data):
            return f"event: {name}\nid: c{at}\ndata: {json.dumps({'cursor': f'c{at}'} | data)}\n\n"

        told = False
        while cuts == self._cuts:
            if at < process.evicted:
                # log-streaming.md: a stream warns and goes on from the oldest frame that is left.
                warning, at = {"cursor": f"c{at}", "message": "older frames were evicted"}, process.evicted
                yield event("warning", warning | {"firstAvailableCursor": f"c{at}"})
            elif process.ended and not told:
                # log-streaming.md: frames can follow the state, so only eof says that all have come.
                told = True
                yield event("state", process.record())
            elif frames := process.page(at, encoding, 1)["frames"]:
                at += 1
                yield event("log", frames[0])
            elif told:
                yield event("eof", {})
                return
            else:
                await self._changed.wait()

    async def _write(self, request, process):
        asked, cuts = await read_json(request), self._cuts
        data = asked.get("data", "")
        data = memoryview(base64.b64decode(data) if asked.get("encoding") == "base64" else data.encode())
        # toolbox-openapi.json lists the refusals. Assumed: which is for what, and that a full pipe holds.
        async with process.writing:
            while True:
                if process.ended:
                    raise Refused(409, "the process has ended", "PROCESS_TERMINAL")
                if process.asked["stdin"] != "open":
                    raise Refused(409, "the process has no stdin", "STDIN_UNAVAILABLE")
                if process.stdin is None:
                    raise Refused(409, "stdin is closed", "STDIN_CLOSED")
                if cuts != self._cuts:
                    raise Refused(502, "the sandbox closed the connection", source="DAYTONA_PROXY")
                try:
                    data = data[os.write(process.stdin, data) :]
                except BlockingIOError:
                    await asyncio.sleep(0.002)
                except BrokenPipeError:
                    process.close_stdin()
                if not data:
                    break
            if asked.get("eof"):
                process.close_stdin()
        return Response(status_code=204)

    async def _signal(self, request, process):
        asked = await read_json(request)
        if not self._send(process, asked.get("signal") or "SIGTERM"):
            raise Refused(409, "the process has ended", "PROCESS_TERMINAL")
        if "escalateAfterMs" in asked:
            process.escalation = self.now() + asked["escalateAfterMs"] / 1000, asked["escalateTo"]
        return Response(status_code=204)

    async def _kill_tag(self, request):
        asked = await read_json(request)
        tagged = [each for each in self.processes.values() if each.asked.get("tag") == asked["tag"]]
        killed = [each for each in tagged if self._send(each, "SIGKILL")]
        deadline = time.monotonic() + asked.get("timeoutMs", 10_000) / 1000
        while any(self._send(each, "SIGKILL") for each in killed):
            if time.monotonic() > deadline:
                raise Refused(408, "some are still running", "PROCESS_KILL_INCOMPLETE")
            await asyncio.sleep(0.01)
        return JSONResponse({"processIds": [each.id for each in killed]})

    async def _delete(self, request, process):
        # process.py: a process that runs is stopped first. Assumed: what an ended one left behind is spared.
        if not process.ended:
            self._send(process, "SIGKILL")
            await self._hold(process, None)
        self.processes.pop(process.id, None)
        return Response(status_code=204)

    async def _upload(self, request):
        # file-system-operations.md: no limit on the size, parents are made, and a file is overwritten.
        inside, boundary = request.query_params["path"], request.headers["content-type"].split("boundary=")[1]
        data = (await request.body()).partition(b"\r\n\r\n")[2].rpartition(f"\r\n--{boundary}".encode())[0]
        if not os.path.normpath(inside).startswith((f"{self.machine.home}/", "/tmp/")):
            raise Refused(403, f"{inside}: permission denied", "FILE_ACCESS_DENIED")
        if (path := self.machine.path(inside)).exists() and not path.is_file():
            raise Refused(400, f"{inside}: not a regular file", "INVALID_FILE_PATH")
        path.parent.mkdir(parents=True, exist_ok=True)
        atomic = request.query_params.get("atomic") == "true"
        (written := path.with_name(uuid.uuid4().hex) if atomic else path).write_bytes(data)
        written.replace(path)
        return JSONResponse({"path": inside, "bytes": len(data)})

    async def _download(self, request):
        if not (path := self.machine.path(request.query_params["path"])).is_file():
            raise Refused(404, "no such file", "FILE_NOT_FOUND")
        return Response(path.read_bytes(), media_type="application/octet-stream")
