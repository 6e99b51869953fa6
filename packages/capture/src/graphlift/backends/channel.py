"""Messages of bytes between a process and its worker."""

from __future__ import annotations

import socket

_HEADER_BYTES = 8
_QUIETLY = getattr(socket, "MSG_NOSIGNAL", 0)  # The program may have made SIGPIPE fatal.


def send(channel: socket.socket, message: bytes) -> None:
    channel.sendall(len(message).to_bytes(_HEADER_BYTES) + message, _QUIETLY)


def receive(channel: socket.socket) -> bytes:
    """It raises EOFError if the other side has ended."""
    return _exactly(channel, int.from_bytes(_exactly(channel, _HEADER_BYTES)))


def _exactly(channel: socket.socket, count: int) -> bytes:
    found = bytearray()
    while len(found) < count:
        if not (part := channel.recv(count - len(found))):
            raise EOFError
        found += part
    return bytes(found)
