"""Reads the results of a camera that runs a flashed application. Where those are tensors, it runs the host tail.

python -m edgedeploy_oak.client BUILD_FOLDER CAMERA_IP [--frames N]
"""

from __future__ import annotations

import argparse
import contextlib
import itertools
import json
import math
import socket
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from edgedeploy.runtime.build import Build
from edgedeploy.runtime.results import decoded_frame
from edgedeploy.support.errors import EdgeDeployError, MissingError, UsageError
from edgedeploy_myriad.devices.hosted import table, widened
from edgedeploy_oak.dap import DETECTIONS, PORT, TENSORS, application_name, blob_hash
from edgedeploy_oak.tokens import find_token

if TYPE_CHECKING:
    from edgedeploy.graph import Tensors

__all__ = ["results"]

CONNECT_SECONDS = 5
_LONGEST_LINE = 1 << 20


def results(build: Build, host: str, port: int = PORT, timeout: float = 30) -> Iterator[tuple[int, Tensors]]:
    """Each frame's number and outputs, as `Build.run` gives them. `timeout` is for each read, in seconds.

    From a camera that decodes, they are `boxes` in the frame's pixels, `scores` and `classes`.
    """
    for entry in _entries(build, host, port, timeout):
        found = entry.get("detections", ())
        tensors = {"boxes": np.reshape([each["box"] for each in found], (-1, 4))}
        tensors |= {
            "scores": np.array([each["score"] for each in found]),
            "classes": np.array([each["class"] for each in found], int),
        }
        yield entry["frame"], entry.get("outputs", tensors)


def _entries(build: Build, host: str, port: int, timeout: float = 30) -> Iterator[dict[str, Any]]:
    """Each has `frame`, and `detections` or `outputs`."""
    try:
        with socket.create_connection((host, port), CONNECT_SECONDS) as connection, connection.makefile("rb") as stream:
            connection.settimeout(timeout)
            greeting = _read_line(stream)
            if greeting.get("protocol") not in (TENSORS, DETECTIONS):
                raise MissingError("no-device", f"{host} runs no application of this edgedeploy", "flash it first")
            connection.sendall(f"{find_token(str(greeting.get('token_id')), host)}\n".encode())
            _require_this_build(_read_line(stream), build, host)
            ports = table(build.manifest.device_outputs)
            while greeting["protocol"] == DETECTIONS:
                yield _read_line(stream)
            while True:
                number = int(_read(stream, "uint32", ()))
                outputs = {each["name"]: widened(_read(stream, each["dtype"], each["shape"])) for each in ports}
                yield {"frame": number, "outputs": build.finish(outputs, {})}
    except OSError as error:
        raise MissingError(
            "no-device",
            f"no results from {host}:{port}: {error.strerror or error}",
            "check the address, give the camera half a minute after power-on, and close any other client",
        ) from None


def _read_line(stream: IO[bytes]) -> dict[str, Any]:
    if not (line := stream.readline(_LONGEST_LINE)).endswith(b"\n") and len(line) < _LONGEST_LINE:
        raise ConnectionError("the camera closed the connection")
    with contextlib.suppress(ValueError, TypeError):
        return {**json.loads(line)}
    return {}


def _require_this_build(description: dict[str, Any], build: Build, host: str) -> None:
    if description.get("blob") != blob_hash(build):
        message = f"{host} runs {description.get('application')!r}, and this build is '{application_name(build)}'"
        raise UsageError("other-build", message, "name the build folder that was flashed, or flash this one")


def _read(stream: IO[bytes], dtype: str, shape: Sequence[int]) -> np.ndarray:
    kind = np.dtype(dtype).newbyteorder("<")
    size = math.prod(shape) * kind.itemsize
    data = stream.read(size)
    if len(data) < size:
        raise ConnectionError("the camera closed the connection")
    return np.frombuffer(data, kind).reshape(shape).astype(dtype)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m edgedeploy_oak.client", description="Prints a line of JSON per frame.")
    parser.add_argument("folder", type=Path, help="the build folder that was flashed")
    parser.add_argument("host", help="the camera's IP address")
    parser.add_argument("--port", type=int, default=PORT)
    parser.add_argument("--frames", type=int, help="stop after this many")
    parser.add_argument("--raw", action="store_true", help="print any tensors beside a task's result")
    options = parser.parse_args(arguments)
    if (options.frames or 0) < 0 or not 0 < options.port < 65536:
        parser.error("--frames cannot be negative, and --port must be from 1 to 65535")
    try:
        build = Build.of_one_model(options.folder)
        for record in itertools.islice(
            _entries(build, options.host.removeprefix("oak://"), options.port), options.frames
        ):
            if outputs := record.pop("outputs", None):
                record |= decoded_frame(build, outputs)
            if outputs and (options.raw or not build.manifest.task):
                record["outputs"] = {name: array.tolist() for name, array in outputs.items()}
            print(json.dumps(record), flush=True)
    except EdgeDeployError as error:
        print(error, file=sys.stderr)
        return error.exit_code
    except (KeyboardInterrupt, BrokenPipeError):
        pass
    return 0


if __name__ == "__main__":
    sys.exit(main())
