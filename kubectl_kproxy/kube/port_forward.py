"""HTTP requests to a port of a pod, over one port-forward."""

import gzip
import http.client
import io
import time
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import websocket

from kubectl_kproxy.kube.api import Pages
from kubectl_kproxy.model import NoReading

PROTOCOL = "v4.channel.k8s.io"
_MOST_BYTES = 16 * 1024 * 1024


def fetch(socket: websocket.WebSocket, wanted: Mapping[int, Sequence[str]], timeout: float) -> list[Pages | NoReading]:
    """Return the pages of each port, with None for a missing page. A port that fails ends the list."""
    channels = _Channels(socket, time.monotonic() + timeout)
    found = list[Pages | NoReading]()
    try:
        for at, (port, pages) in enumerate(wanted.items()):
            if at and (isinstance(found[-1], NoReading) or 2 * at not in channels.opened):
                break
            found.append(_read_port(_Tunnel(channels, 2 * at), port, pages))
        return found
    finally:
        socket.shutdown()  # type: ignore[no-untyped-call]


def _read_port(tunnel: "_Tunnel", port: int, pages: Sequence[str]) -> Pages | NoReading:
    request = "GET {} HTTP/1.1\r\nHost: localhost\r\nAccept-Encoding: gzip\r\n\r\n"
    try:
        # All at once, and read by their lengths: waiting for the end of the stream would cost a second.
        tunnel.send("".join(map(request.format, pages)).encode())
        reader = _KeptOpen(tunnel)
        return [_response(reader) for _ in pages]
    except (http.client.HTTPException, websocket.WebSocketException, OSError, EOFError, zlib.error) as error:
        if tunnel.received:
            return NoReading.foreign_port(port)
        if tunnel.error and "refused" not in tunnel.error.lower():
            return NoReading("unreachable", tunnel.error)
        if isinstance(error, websocket.WebSocketTimeoutException) and tunnel.is_open:
            return NoReading("closed", f"port {port} is open, but does not respond", is_mute=True)
        return NoReading.closed_port(port)


def _response(reader: Any) -> bytes | None:
    response = http.client.HTTPResponse(reader)
    response.begin()
    body = response.read()
    if response.status not in (200, 503):  # an unhealthy kube-proxy says since when
        return None
    return gzip.decompress(body) if response.headers.get("Content-Encoding") == "gzip" else body


class _Channels:
    """The streams of a port-forward: one for data and one for errors on each port.

    A message begins with its channel's number, and a channel begins with its port.
    """

    def __init__(self, socket: websocket.WebSocket, deadline: float) -> None:
        self.socket = socket
        self._deadline = deadline
        self._total = 0
        self.opened: dict[int, bytearray] = {}

    def receive(self) -> bool:
        """Read one message. Return false when no more will come."""
        if self._total > _MOST_BYTES or time.monotonic() > self._deadline:
            return False
        opcode, message = self.socket.recv_data()
        if message and opcode != websocket.ABNF.OPCODE_CLOSE:
            payload = message[1:] if message[0] in self.opened else message[3:]
            self.opened.setdefault(message[0], bytearray()).extend(payload)
            self._total += len(payload)
        return bool(opcode != websocket.ABNF.OPCODE_CLOSE)


class _Tunnel(io.RawIOBase):
    """One port's data as a stream."""

    def __init__(self, channels: _Channels, number: int) -> None:
        self._channels = channels
        self._number = number
        self.received = 0

    @property
    def is_open(self) -> bool:
        """Whether the server has opened this port's channel."""
        return self._number in self._channels.opened

    @property
    def error(self) -> str:
        """What the server has sent on this port's error channel."""
        return self._channels.opened.get(self._number + 1, b"").decode(errors="replace")

    def send(self, data: bytes) -> None:
        """Send bytes to the port, unless it has failed."""
        if not self.error:
            self._channels.socket.send_binary(bytes([self._number]) + data)

    def readable(self) -> bool:
        """Tell `io` that this stream can be read."""
        return True

    def readinto(self, buffer: Any) -> int:
        """Wait for data, and copy it into the buffer. Return 0 at the end of the stream."""
        while not (pending := self._channels.opened.get(self._number)):
            if self.error or not self._channels.receive():
                return 0
        size = min(len(buffer), len(pending))
        buffer[:size] = pending[:size]
        del pending[:size]
        self.received += size
        return size


class _KeptOpen(io.BufferedReader):  # type: ignore[type-arg,unused-ignore]
    """Stands in for a socket. http.client closes its file after each response, and more follow."""

    def makefile(self, mode: str) -> "_KeptOpen":
        """Return this reader, where http.client asks a socket for its file."""
        return self

    def close(self) -> None:
        """Do nothing, so that the next response can be read."""
