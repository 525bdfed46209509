"""Messages to and from the master: a length of four bytes, then MessagePack."""

from __future__ import annotations

import socket

import salt.payload

from .untyped import Untyped


class Channel:
    """One socket to the master. Standard output is of no use, since Salt's code prints to it."""

    def __init__(self, link: socket.socket) -> None:
        self.link = link

    def receive(self) -> Untyped:
        """The next message. Raises EOFError once the master has hung up."""
        size = int.from_bytes(self._read(4), "big")
        return salt.payload.loads(self._read(size), encoding="utf-8")

    def send(self, kind: str, value: object) -> None:
        """Send `at`, `retire`, `ok` or `error`, with its value."""
        packed = salt.payload.dumps([kind, value], use_bin_type=True)
        self.link.sendall(len(packed).to_bytes(4, "big") + packed)

    def at(self, plug_in: str) -> None:
        """Name what runs from now on, so that the master can blame it for a crash or a hang."""
        self.send("at", plug_in)

    def _read(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            part = self.link.recv(min(size - len(data), 1 << 20))
            if not part:
                raise EOFError
            data += part
        return bytes(data)
