"""Between the tensors that `run` takes and gives, and those of model.onnx and host.onnx."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from edgedeploy.contracts.manifest import Port
from edgedeploy.graph.core import Array, Tensors
from edgedeploy.standalone.finishing import finish as finish
from edgedeploy.support.errors import UsageError


def converted(port: Port, array: Array) -> Array:
    with np.errstate(all="ignore"):
        converted = array.astype(port.dtype, copy=False)
    if converted.dtype.kind != "f" and converted is not array and not np.array_equal(converted, array):
        raise UsageError(
            "bad-input",
            f"input '{port.name}' holds {array.dtype} values that do not fit {port.dtype}, which the build takes",
            "pass raw pixels from 0 to 255" if port.image else "check the values",
        )
    return converted


def prepare(inputs: Tensors, ports: Sequence[Port]) -> Tensors:
    """`ports` are the inputs of model.onnx and host.onnx that come from the user."""
    return {port.name: np.ascontiguousarray(converted(port, np.asarray(inputs[port.name]))) for port in ports}


def read_from(
    ports: Sequence[Port], lengths: Mapping[str, Mapping[int, str]], aliases: Mapping[str, str]
) -> tuple[Port, ...]:
    """The source's outputs, as `finish` reads them from a graph with these padded axes and renamed tensors."""

    def padded(port: Port) -> dict[int, str]:
        return {axis: aliases.get(name, name) for axis, name in lengths.get(port.name, {}).items()}

    return tuple(port.model_copy(update={"tensor": aliases.get(port.name), "lengths": padded(port)}) for port in ports)
