"""One command in a pod, over a WebSocket."""

import json
from contextlib import suppress

import websocket

from kubectl_kproxy.runtime import MOST_OUTPUT, TOO_MUCH_OUTPUT

PROTOCOL = "v4.channel.k8s.io"
_INPUT, _OUTPUT, _ERRORS, _STATUS = range(4)
_CHUNK = 16 * 1024


def converse(socket: websocket.WebSocket, text: str) -> tuple[str, str]:
    """Send the text to the command, and return its stdout and its errors.

    This protocol cannot close stdin, so the text has to end the command.
    """
    streams = dict.fromkeys(range(4), b"")
    data = text.encode()
    with suppress(websocket.WebSocketException, OSError):
        for start in range(0, len(data), _CHUNK):
            socket.send_binary(bytes([_INPUT]) + data[start : start + _CHUNK])
        while not streams[_STATUS] and (frame := socket.recv_data())[0] != websocket.ABNF.OPCODE_CLOSE:
            if message := frame[1]:
                streams[message[0]] += message[1:]
            if max(map(len, streams.values())) > MOST_OUTPUT:
                streams |= {_OUTPUT: b"", _ERRORS: f"the shell {TOO_MUCH_OUTPUT}".encode()}
                break
    socket.shutdown()  # type: ignore[no-untyped-call]
    complaint = streams[_ERRORS].decode(errors="replace") or json.loads(streams[_STATUS] or "{}").get("message", "")
    return streams[_OUTPUT].decode(errors="replace"), complaint
