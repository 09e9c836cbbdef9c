"""A model that answers from a script. A subclass speaks one vendor's wire format."""

import json
import threading
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

# What every reply costs.
INPUT_TOKENS, OUTPUT_TOKENS = 100, 10


class Pause:
    """A point in a reply at which the model waits for the test."""

    def __init__(self):
        self._reached, self._opened = threading.Event(), threading.Event()

    def reached(self):
        return self._reached.is_set()

    def open(self):
        self._opened.set()

    def wait(self):
        self._reached.set()
        self._opened.wait()


class Say:
    """Text. Each part is a delta or a `Pause`."""

    def __init__(self, *parts):
        self.parts = parts


class Think(Say):
    pass


class Call:
    def __init__(self, id, tool, /, **arguments):
        self.id, self.tool, self.arguments = id, tool, arguments


@dataclass(frozen=True)
class Refusal:
    """An HTTP error in place of a reply."""

    status: int
    message: str


@dataclass(frozen=True)
class Request:
    headers: dict[str, str]
    body: dict
    # The conversation's text, as (role, text), without tool calls and their results.
    texts: list[tuple[str, str]]


class Model:
    """Serves on `listener` while its `with` block lasts, and fails there if a request was not scripted."""

    def __init__(self, listener):
        self.url = "http://{}:{}".format(*listener.getsockname())
        self.requests = []
        self._scripts = {}
        self._unscripted = []
        self._server = ThreadingHTTPServer(listener.getsockname(), _Handler, bind_and_activate=False)
        self._server.socket.close()
        self._server.socket, self._server.model = listener, self
        self._thread = threading.Thread(target=self._server.serve_forever, args=[0.01])

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        for replies in self._scripts.values():
            for block in (block for reply in replies if not isinstance(reply, Refusal) for block in reply):
                for part in getattr(block, "parts", ()):
                    if isinstance(part, Pause):
                        part.open()
        self._server.shutdown()
        self._thread.join()
        assert not self._unscripted

    def script(self, prompt, *replies):
        """The successive replies to `prompt`, each a list of blocks or a `Refusal`.

        A reply is chosen by the conversation alone, so one script serves any number of runs, and
        sub-agents that ask at the same time do not take each other's.
        """
        self._scripts[prompt] = replies

    def refuse(self, prompt):
        """Answer `prompt` as a vendor answers a wrong key."""
        self.script(prompt, Refusal(401, "The key is not valid."))

    def turns(self, path, body):
        """A request's messages as (role, texts), or None if it asks for no reply."""
        raise NotImplementedError

    def events(self, body, reply, number):
        """Yield the (name, data) of each server-sent event of a reply, and each `Pause` in its place."""
        raise NotImplementedError

    def error(self, refusal):
        """The body of an error response."""
        raise NotImplementedError

    def aside(self, body, turns):
        """The reply to a request that an agent makes for itself, such as for a title. Otherwise None."""
        return None

    def page(self, path):
        """The JSON that a GET of `path` finds, or None."""
        return None

    def answer(self, path, headers, body):
        """The events of the reply, or a `Refusal`."""
        if (turns := self.turns(path, body)) is not None:
            if reply := self.aside(body, turns):
                return self.events(body, reply, 0)
            texts = [(role, text) for role, texts in turns for text in texts]
            self.requests.append(Request(headers, body, texts))
            if reply := self._reply(turns):
                return reply if isinstance(reply, Refusal) else self.events(body, reply, len(self.requests))
        self._unscripted.append((path, turns and turns[-1]))
        # A status that agents do not retry.
        return Refusal(400, "not in the script")

    def _reply(self, turns):
        given = 0
        for role, texts in reversed(turns):
            given += role == "assistant"
            for text in reversed(texts if role == "user" else []):
                if replies := self._scripts.get(text.strip()):
                    return replies[given] if given < len(replies) else None
        return None


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        # Codex's own provider tries a WebSocket first. At any other status it would try for seconds.
        if "upgrade" in self.headers:
            self.protocol_version = "HTTP/1.1"
            self._send_json(426, {})
            return
        page = self.server.model.page(urlsplit(self.path).path)
        self._send_json(404 if page is None else 200, page or {})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        events = self.server.model.answer(urlsplit(self.path).path, headers, body)
        if isinstance(events, Refusal):
            self._send_json(events.status, self.server.model.error(events))
            return
        # A cancelled agent hangs up.
        with suppress(ConnectionError):
            self.send_response(200)
            self.send_header("content-type", "text/event-stream")
            self.end_headers()
            for event in events:
                if isinstance(event, Pause):
                    event.wait()
                else:
                    name = f"event: {event[0]}\n" if event[0] else ""
                    self.wfile.write(f"{name}data: {json.dumps(event[1])}\n\n".encode())

    def _send_json(self, status, value):
        data = json.dumps(value).encode()
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *_):
        pass
