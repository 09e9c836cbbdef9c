"""A TCP proxy on loopback that holds back a server's bytes, or cuts its connections, on cue."""

import re
import socket
import threading
import time
from contextlib import suppress


class Proxy:
    def __init__(self, port):
        self._port = port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self._sockets, self._from_server = [], []
        self._marker = None
        # Requests that begin with these bytes take a slower way.
        self.slow = ()
        self._flowing = threading.Event()
        self._flowing.set()
        threading.Thread(target=self._accept, daemon=True).start()

    def answers(self):
        """The HTTP status of each response so far."""
        return [int(code) for code in re.findall(rb"HTTP/1\.1 (\d+)", b"".join(self._from_server))]

    def hold_from(self, marker):
        """The client gets what the server writes before these bytes, and then nothing."""
        self._flowing.clear()
        self._marker = marker

    def holding(self):
        return self._marker is None and not self._flowing.is_set()

    def release(self):
        self._flowing.set()

    def cut(self):
        _shut(*self._sockets)
        self.release()

    def close(self):
        _shut(self._listener)
        self._listener.close()
        self.cut()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._relay, args=self._listener.accept()[:1], daemon=True).start()

    def _relay(self, client):
        with client, suppress(OSError), socket.create_connection(("127.0.0.1", self._port)) as server:
            self._sockets += [client, server]
            upward = threading.Thread(target=self._copy_up, args=(client, server), daemon=True)
            upward.start()
            with suppress(OSError):
                self._copy_down(server, client)
            _shut(client, server)
            upward.join()

    def _copy_down(self, server, client):
        while data := server.recv(1 << 20):
            self._from_server.append(data)
            if self._marker is not None and (at := data.find(self._marker)) >= 0:
                client.sendall(data[:at])
                data, self._marker = data[at:], None
                self._flowing.wait()
            client.sendall(data)

    def _copy_up(self, client, server):
        with suppress(OSError):
            while data := client.recv(1 << 20):
                if data.startswith(self.slow):
                    time.sleep(0.1)
                server.sendall(data)
        _shut(client, server)


def _shut(*sockets):
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
