"""Runs on the camera, in a Script node's Python 3.9, and serves the network's results to one TCP client at a time.

A client gets a line of JSON that names a token, and must answer with that token. It then gets a line of JSON that
describes the application, and after that each frame's results.
"""

import socket
import struct
import time

TYPE_CHECKING = False  # the camera has only a part of the standard library
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from edgedeploy_oak.app.oak.scripts.suppress import groups  # whose text the camera gets before this file's

    Encoder = Callable[[Any], bytes]

STALL_SECONDS = 10  # after which a client that reads nothing makes way for the next
TOKEN_SECONDS = 2  # likewise one that has not sent the token


def as_tensors(outputs: "list[tuple[str, str, int]]") -> "Encoder":
    """The frame's number, as a u32, and the outputs' bytes in this order, all little-endian."""

    def encode(message: "Any") -> bytes:
        parts = [struct.pack("<I", message.getSequenceNum() & 0xFFFFFFFF)]
        for name, dtype, count in outputs:
            if dtype == "float16":
                values, code = message.getLayerFp16(name), "e"
            elif dtype == "int32":
                values, code = message.getLayerInt32(name), "i"
            else:
                values, code = message.getLayerUInt8(name), "B"
            parts.append(struct.pack(f"<{count}{code}", *values))
        return b"".join(parts)

    return encode


def as_detections(classes: "list[tuple[str, int]]", size: "tuple[int, int]", iou: "float | None") -> "Encoder":
    """A line of JSON. `classes` has the label, as JSON, and the class for each of the parser's numbers."""

    def described(found: "Any") -> str:
        label, number = classes[found.label] if 0 <= found.label < len(classes) else (f'"{found.label}"', found.label)
        corners = zip((found.xmin, found.ymin, found.xmax, found.ymax), size * 2)
        box = [round(min(max(share, 0), 1) * side, 2) for share, side in corners]
        return f'{{"label": {label}, "score": {found.confidence:.5f}, "class": {number}, "box": {box}}}'

    def encode(message: "Any") -> bytes:
        found = ", ".join(described(group[0]) for group in groups(message.detections, iou or 1))
        return f'{{"frame": {message.getSequenceNum()}, "detections": [{found}]}}\n'.encode()

    return encode


def has_token(client: "Any", token: bytes) -> bool:
    given, deadline = b"", time.monotonic() + TOKEN_SECONDS
    while len(given) < len(token) and time.monotonic() < deadline:
        part = client.recv(len(token) - len(given))
        if not part:
            break
        given += part
    # Every byte is compared, so that the time taken does not show how many were right.
    return len(given) == len(token) and not sum(given[index] ^ byte for index, byte in enumerate(token))


def serve(node: "Any", port: int, greeting: bytes, token: bytes, description: bytes, encode: "Encoder") -> None:
    server = socket.socket(socket.AF_INET, socket.SOCK_STREAM)
    server.bind(("0.0.0.0", port))
    server.listen(1)
    while True:
        client = server.accept()[0]
        try:
            client.settimeout(TOKEN_SECONDS)
            client.sendall(greeting)
            if not has_token(client, token):
                continue
            client.settimeout(STALL_SECONDS)
            client.sendall(description)
            while True:
                client.sendall(encode(node.io["results"].get()))
        except (OSError, struct.error) as error:
            node.warn(f"closing the connection: {error}")
        finally:
            client.close()
