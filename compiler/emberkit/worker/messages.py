"""What passes between a process and its worker: strings of bytes, each after its length."""

import socket
from typing import Final

_LENGTH_BYTES: Final = 8


def send(channel: socket.socket, message: bytes) -> None:
    """Sends a message. If the other end has gone, that is an `OSError`, whatever the host does about SIGPIPE."""
    channel.sendall(len(message).to_bytes(_LENGTH_BYTES) + message, socket.MSG_NOSIGNAL)


def receive(channel: socket.socket) -> bytearray:
    """Waits for a message. It raises `OSError` if the other end goes first."""
    return _exactly(channel, int.from_bytes(_exactly(channel, _LENGTH_BYTES)))


def _exactly(channel: socket.socket, size: int) -> bytearray:
    data = bytearray(size)
    rest = memoryview(data)
    while rest:
        if not (count := channel.recv_into(rest)):
            raise ConnectionResetError
        rest = rest[count:]
    return data
