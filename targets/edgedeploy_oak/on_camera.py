"""Runs on the camera, in a Script node's Python 3.9, and serves the network's results to one TCP client at a time.

A client gets a line of JSON that names a token, and must answer with that token. It then gets a line of JSON that
describes the outputs. Each result is a frame number, as a little-endian u32, and the outputs' bytes in that order.
"""

import socket
import struct
import time

TYPE_CHECKING = False  # the camera has only a part of the standard library
if TYPE_CHECKING:
    from typing import Any

STALL_SECONDS = 10  # after which a client that reads nothing makes way for the next
TOKEN_SECONDS = 2  # likewise one that has not sent the token


def encode(message: "Any", outputs: "list[tuple[str, str, int]]") -> bytes:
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


def has_token(client: "Any", token: bytes) -> bool:
    given, deadline = b"", time.monotonic() + TOKEN_SECONDS
    while len(given) < len(token) and time.monotonic() < deadline:
        part = client.recv(len(token) - len(given))
        if not part:
            break
        given += part
    # Every byte is compared, so that the time taken does not show how many were right.
    return len(given) == len(token) and not sum(given[index] ^ byte for index, byte in enumerate(token))


def serve(
    node: "Any", port: int, greeting: bytes, token: bytes, description: bytes, outputs: "list[tuple[str, str, int]]"
) -> None:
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
                client.sendall(encode(node.io["results"].get(), outputs))
        except (OSError, struct.error) as error:
            node.warn(f"closing the connection: {error}")
        finally:
            client.close()
