"""The chat over a WebSocket: one turn after another, or one run joined from an offset."""

import asyncio
from contextlib import aclosing, suppress

import msgspec
from starlette.exceptions import HTTPException
from starlette.websockets import WebSocket, WebSocketDisconnect

from runjournal.errors import InvalidRequest, RequestError, RunJournalError, TooLarge
from runjournal.events import RunError
from runjournal.limits import BODY_BYTES, show_bytes
from runjournal.server.chat import RunInput, join_cursor
from runjournal.server.logs import log_failure
from runjournal.server.service import Service
from runjournal.server.streams import NDJSON, Cursor, first_of
from runjournal.server.wire import decode, problem_of

_DONE, _RESTARTING = 1000, 1012
# A backlog is sent without a pause, and must not keep the loop from other work.
_FRAMES_AT_ONCE = 256
# A page that stops a run to send the next prompt sends it within this time.
_HOLD_AFTER_ABORT_S = 1.0


class _Frame(RunInput):
    type: str | None = None


class ChatSocket:
    def __init__(self, service: Service, socket: WebSocket, owner: str) -> None:
        self._service = service
        self._socket = socket
        self._owner = owner
        self._joined: Cursor | None = None
        self._flowing = asyncio.Event()
        self._flowing.set()
        self._release: asyncio.TimerHandle | None = None
        self._turn: asyncio.Task[None] | None = None
        self._close_code: asyncio.Future[int] = asyncio.get_running_loop().create_future()

    async def accept(self, subprotocol: str | None) -> None:
        """What it raises can still be answered with an HTTP status."""
        query = self._socket.query_params
        self._service.shutdown.check()
        if "offset" in query:
            self._joined = await join_cursor(self._service, self._socket, self._owner, query.get("runId", ""))
        await self._socket.accept(subprotocol)

    async def serve(self) -> None:
        if self._joined:
            self._turn = asyncio.create_task(self._stream(self._joined, then_close=True))
        try:
            await first_of(self._service, self._socket.scope, self._closing(), self._listen(), self._ping())
        finally:
            await self._end_turn()
        # Any code but 1000 tells a client that the run is not over.
        with suppress(WebSocketDisconnect, RuntimeError, OSError):
            await self._socket.close(self._close_code.result() if self._close_code.done() else _RESTARTING)

    async def _closing(self) -> None:
        await asyncio.wait([self._close_code])

    async def _ping(self) -> None:
        while True:
            await asyncio.sleep(self._service.heartbeat_s)
            await self._send(b'{"type":"ping"}')

    async def _listen(self) -> None:
        while (message := await self._socket.receive())["type"] != "websocket.disconnect":
            try:
                await self._obey(message.get("bytes") or (message.get("text") or "").encode())
            except (RunJournalError, HTTPException) as error:
                log_failure(self._socket.scope, error)
                _, problem = problem_of(error)
                await self._send(msgspec.json.encode(RunError(problem.message, problem.code)))

    async def _obey(self, data: bytes) -> None:
        if len(data) > BODY_BYTES:
            raise TooLarge(f"a frame has at most {show_bytes(BODY_BYTES)}")
        frame, service = decode(data, _Frame), self._service
        if frame.type == "abort":
            # An error here would read as the end of whichever run is streaming.
            with suppress(RequestError):
                run = await service.get(self._socket, self._owner, frame.run_id or "")
                self._hold(_HOLD_AFTER_ABORT_S)
                await run.cancel(wait=False)
        elif frame.type not in ("ping", "pong"):
            if frame.type and not frame.messages:
                raise InvalidRequest(f"a frame is run input, or has the type 'abort'; not {frame.type!r:.40}")
            self._hold(None)
            try:
                cursor = await frame.start(service, self._socket, self._owner)
                await self._end_turn()
            finally:
                self._flowing.set()
            self._turn = asyncio.create_task(self._stream(cursor))

    def _hold(self, seconds: float | None) -> None:
        """A client reads whatever follows its prompt as the new run's, so the last run's frames must wait."""
        self._flowing.clear()
        if self._release:
            self._release.cancel()
        if seconds:
            self._release = asyncio.get_running_loop().call_later(seconds, self._flowing.set)

    async def _stream(self, cursor: Cursor, *, then_close: bool = False) -> None:
        try:
            async with aclosing(cursor.frames(NDJSON)) as frames:
                async for lines in frames:
                    for count, line in enumerate(lines.split(b"\n")[:-1], 1):
                        await self._flowing.wait()
                        await self._send(line)
                        if count % _FRAMES_AT_ONCE == 0:
                            await asyncio.sleep(0)
        except Exception:
            self._close_code.set_result(_RESTARTING)
            raise
        if then_close:
            self._close_code.set_result(_DONE)

    async def _send(self, text: bytes) -> None:
        try:
            await self._socket.send({"type": "websocket.send", "text": text.decode()})
        except (WebSocketDisconnect, RuntimeError) as error:
            raise ConnectionError from error

    async def _end_turn(self) -> None:
        if turn := self._turn:
            self._turn = None
            turn.cancel()
            await asyncio.wait([turn])
            if not turn.cancelled() and not isinstance(turn.exception(), RunJournalError | OSError):
                turn.result()
