"""Runs on the camera, in a Script node's Python 3.9, and serves the network's results to one TCP client at a time.

A client gets a line of JSON that describes the outputs. Each result is then a frame number, as a little-endian u32,
and the outputs' bytes in that order.
"""

import socket
import struct

TYPE_CHECKING = False  # the camera has only a part of the standard library
if TYPE_CHECKING:
    from typing import Any

STALL_SECONDS = 10  # after which a client that reads nothing makes way for the next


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


def serve(node: "Any", port: int, greeting: bytes, outputs: "list[tuple[str, str, int]]") -> None:
    server = socket.socket(socket.AF_INET, socket.SOCK_STREAM)
    server.bind(("0.0.0.0", port))
    server.listen(1)
    while True:
        client = server.accept()[0]
        try:
            client.settimeout(STALL_SECONDS)
            client.sendall(greeting)
            while True:
                client.sendall(encode(node.io["results"].get(), outputs))
        except (OSError, struct.error) as error:
            node.warn(f"closing the connection: {error}")
        finally:
            client.close()
