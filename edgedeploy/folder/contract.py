"""Between the tensors that `run` takes and gives, and those of model.onnx and host.onnx."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from edgedeploy.errors import UsageError, did_you_mean
from edgedeploy.folder.manifest import Manifest, Port
from edgedeploy.graph.core import Array, Tensors, show_dims
from edgedeploy.recipe.schema import Range


def checked_inputs(manifest: Manifest, given: Mapping[str, Any]) -> Tensors:
    ports = {port.name: port for port in manifest.inputs}
    known = [*ports, *manifest.frozen]
    inputs = {}
    for key, value in given.items():
        name = next((name for name in (key, f"{key}:0", key.removesuffix(":0")) if name in known), None)
        if name is None:
            raise UsageError("bad-input", f"the model has no input '{key}'", did_you_mean(key, list(ports)))
        if name in ports:
            inputs[name] = _checked(ports[name], value)
        elif not _equals(value, manifest.frozen[name]):
            raise UsageError(
                "bad-input",
                f"input '{name}' was frozen to {manifest.frozen[name]} in this build",
                "leave it out, or build again with another value",
            )
    needed = {port.name for port in manifest.graph_inputs}
    if missing := [port for port in manifest.inputs if port.name not in inputs and port.name in needed]:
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
        from edgedeploy.images.frames import read_frame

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
            "`edgedeploy inspect DIR` lists the inputs",
        )
    return _converted(port, array)


def _converted(port: Port, array: Array) -> Array:
    with np.errstate(all="ignore"):
        converted = array.astype(port.dtype, copy=False)
    if converted.dtype.kind != "f" and converted is not array and not np.array_equal(converted, array):
        raise UsageError(
            "bad-input",
            f"input '{port.name}' holds {array.dtype} values that do not fit {port.dtype}, which the build takes",
            "pass raw pixels from 0 to 255" if port.image else "check the values",
        )
    return converted


def _check_shared_axes(ports: Mapping[str, Port], inputs: Tensors) -> None:
    sizes: dict[str, tuple[str, int]] = {}
    for name, array in inputs.items():
        for axis, symbol in ports[name].symbols.items():
            other, size = sizes.setdefault(symbol, (name, array.shape[axis]))
            if size != array.shape[axis]:
                message = f"'{symbol}' is {size} in input '{other}', and {array.shape[axis]} in input '{name}'"
                raise UsageError("bad-input", message, "give both the same size on that axis")


def prepare(inputs: Tensors, ports: Sequence[Port]) -> Tensors:
    """`ports` are the inputs of model.onnx and host.onnx that come from the user."""
    return {port.name: np.ascontiguousarray(_converted(port, np.asarray(inputs[port.name]))) for port in ports}


def finish(tensors: Tensors, ports: Sequence[Port]) -> Tensors:
    outputs = {}
    for port in ports:
        array = np.asarray(tensors[port.graph_name])
        for axis, name in port.lengths.items():
            length = np.nan_to_num(np.ravel(tensors[name])[0], posinf=0, neginf=0)
            array = array[(slice(None),) * axis + (slice(max(int(length), 0)),)]
        if all(isinstance(size, int) for size in port.shape):
            array = array.reshape([size for size in port.shape if isinstance(size, int)])
        with np.errstate(all="ignore"):
            outputs[port.name] = array.astype(port.dtype)
    return outputs
