"""Keeps a new network namespace alive. Run as a script inside it, with a Unix socket as stdin.

It brings loopback up, sends back a socket that listens there, and exits when its stdin closes.
"""

import fcntl
import socket
import struct

_SIOCSIFFLAGS = 0x8914
_IFF_UP = 0x1

if __name__ == "__main__":
    with socket.socket(fileno=0) as parent, socket.socket() as listener:
        fcntl.ioctl(listener, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
        listener.bind(("127.0.0.1", 0))
        listener.listen()
        socket.send_fds(parent, [b"up"], [listener.fileno()])
        parent.recv(1)
