"""One command in a pod, over a WebSocket."""

import json
import time
from contextlib import suppress

import websocket

from kubectl_kproxy.model import Execution, dig

PROTOCOL = "v4.channel.k8s.io"
_INPUT, _OUTPUT, _ERRORS, _STATUS = range(4)
_CHUNK = 16 * 1024


def converse(socket: websocket.WebSocket, text: str, seconds: float, most: int) -> Execution:
    """Send the text to the command, and read until it ends, the time is up, or it has printed `most` bytes.

    This protocol cannot close stdin, so the text has to end the command.
    """
    streams = [bytearray() for _ in range(4)]
    data = text.encode()
    deadline = time.monotonic() + seconds
    is_cut = False
    with suppress(websocket.WebSocketException, OSError, IndexError):
        for start in range(0, len(data), _CHUNK):
            socket.send_binary(bytes([_INPUT]) + data[start : start + _CHUNK])
        while not (streams[_STATUS] or is_cut) and time.monotonic() < deadline:
            opcode, message = socket.recv_data()
            if opcode == websocket.ABNF.OPCODE_CLOSE:
                break
            if message:
                streams[message[0]] += message[1:]
            is_cut = sum(map(len, streams)) > most
    socket.shutdown()  # type: ignore[no-untyped-call]
    code, complaint = _read_status(streams[_STATUS])
    output, errors = (streams[channel].decode(errors="replace") for channel in (_OUTPUT, _ERRORS))
    return Execution(code, output, errors or complaint, is_cut)


def _read_status(data: bytearray) -> tuple[int | None, str]:
    """Return the command's exit code, or None if it has none, and the kubelet's message."""
    with suppress(ValueError, TypeError):
        status = json.loads(data)
        message = str(dig(status, "message", default=""))
        if dig(status, "reason") == "NonZeroExitCode":
            return int(dig(status, "details", "causes", 0, "message")), message
        return 0 if dig(status, "status") == "Success" else None, message
    return None, ""
