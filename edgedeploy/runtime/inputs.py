"""Holds the inputs that a user gives against a build's ports."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from edgedeploy.contracts.manifest import Port, State
from edgedeploy.graph.core import Array, Tensors, show_dims
from edgedeploy.recipe.schema import Range
from edgedeploy.support.errors import UsageError, did_you_mean
from edgedeploy.verify.boundary import converted


def checked_inputs(
    given: Mapping[str, Any],
    taken: Sequence[Port],
    needed: Sequence[Port],
    frozen: Mapping[str, Any],
    state: Mapping[str, State],
) -> Tensors:
    """Of the ports that are `taken`, only those named among the `needed` must be given. Absent state is initial."""
    ports = {port.name: port for port in taken}
    known = [*ports, *frozen]
    inputs = {}
    for key, value in given.items():
        name = next((name for name in (key, f"{key}:0", key.removesuffix(":0")) if name in known), None)
        if name is None:
            raise UsageError("bad-input", f"the model has no input '{key}'", did_you_mean(key, list(ports)))
        if name in ports:
            inputs[name] = _checked(ports[name], value)
        elif not _equals(value, frozen[name]):
            raise UsageError(
                "bad-input",
                f"input '{name}' was frozen to {frozen[name]} in this build",
                "leave it out, or build again with another value",
            )
    for name in state.keys() - inputs.keys():
        shape = [size for size in ports[name].shape if isinstance(size, int)]
        inputs[name] = np.full(shape, state[name].initial, ports[name].dtype)
    absent = {port.name for port in needed} - inputs.keys()
    if missing := [port for port in taken if port.name in absent]:
        raise UsageError("bad-input", f"input '{missing[0].name}' is missing", f"give it as {missing[0].signature}")
    _check_shared_axes(ports, inputs)
    return inputs


def _equals(value: Any, frozen: Any) -> bool:
    given, kept = np.ravel(value), np.ravel(frozen)
    return given.shape == kept.shape and given.dtype.kind in "biuf" and bool(np.allclose(given, kept, 1e-6, 0))


def _checked(port: Port, value: Any) -> Array:
    if isinstance(value, (str, os.PathLike)):
        if port.image is None:
            hint = "declare inputs.NAME.image in the recipe and build again, or pass an array"
            raise UsageError("bad-input", f"input '{port.name}' takes {port.signature}, not a file", hint)
        from edgedeploy.samples.frames import read_frame

        return read_frame(Path(value), port)
    array = np.asarray(value)
    if port.image and array.ndim == len(port.shape) - 1:
        array = array[None]
    fits = array.ndim == len(port.shape) and all(
        axis is None or (axis.min <= size <= axis.max if isinstance(axis, Range) else axis == size)
        for axis, size in zip(port.shape, array.shape, strict=False)
    )
    if not fits or array.dtype.kind not in "biuf":
        raise UsageError(
            "bad-input",
            f"input '{port.name}' is {array.dtype}{show_dims(array.shape)}, and the build takes {port.signature}",
            "`edgedeploy inspect PATH` lists the inputs",
        )
    return converted(port, array)


def _check_shared_axes(ports: Mapping[str, Port], inputs: Tensors) -> None:
    sizes: dict[str, tuple[str, int]] = {}
    for name, array in inputs.items():
        for axis, symbol in ports[name].symbols.items():
            other, size = sizes.setdefault(symbol, (name, array.shape[axis]))
            if size != array.shape[axis]:
                message = f"'{symbol}' is {size} in input '{other}', and {array.shape[axis]} in input '{name}'"
                raise UsageError("bad-input", message, "give both the same size on that axis")
