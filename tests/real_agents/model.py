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
            for block in (block for reply in replies for block in reply):
                for part in getattr(block, "parts", ()):
                    if isinstance(part, Pause):
                        part.open()
        self._server.shutdown()
        self._thread.join()
        assert not self._unscripted

    def script(self, prompt, *replies):
        """The successive replies to `prompt`, each a list of blocks.

        A reply is chosen by the conversation alone, so one script serves any number of runs, and
        sub-agents that ask at the same time do not take each other's.
        """
        self._scripts[prompt] = replies

    def turns(self, path, body):
        """A request's messages as (role, texts), or None if it asks for no reply."""
        raise NotImplementedError

    def events(self, body, reply, number):
        """Yield the (name, data) of each server-sent event of a reply, and each `Pause` in its place."""
        raise NotImplementedError

    def answer(self, path, headers, body):
        if (turns := self.turns(path, body)) is not None:
            texts = [(role, text) for role, texts in turns for text in texts]
            self.requests.append(Request(headers, body, texts))
            if reply := self._reply(turns):
                return self.events(body, reply, len(self.requests))
        self._unscripted.append((path, turns and turns[-1]))
        return None

    def _reply(self, turns):
        given = 0
        for role, texts in reversed(turns):
            given += role == "assistant"
            for text in reversed(texts if role == "user" else []):
                if replies := self._scripts.get(text.strip()):
                    return replies[given] if given < len(replies) else None
        return None


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        events = self.server.model.answer(urlsplit(self.path).path, headers, body)
        if events is None:
            # A status that agents do not retry.
            self.send_error(400, "not in the script")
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
                    self.wfile.write(f"event: {event[0]}\ndata: {json.dumps(event[1])}\n\n".encode())

    def log_message(self, *_):
        pass
