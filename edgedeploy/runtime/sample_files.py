"""Reads a file of tensors as `samples:` does, so that what verified a build also runs it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from edgedeploy.contracts.manifest import Manifest, Port
from edgedeploy.graph import placeholder
from edgedeploy.graph.core import Array, Tensors
from edgedeploy.recipe.schema import Image, Range
from edgedeploy.samples.matching import are_pixels, spellings
from edgedeploy.samples.npz import UNNAMED
from edgedeploy.samples.wanted import wanted_by
from edgedeploy.standalone.transform import arrange
from edgedeploy.support.errors import UsageError
from edgedeploy.support.progress import progress


def as_inputs(arrays: Tensors, manifest: Manifest) -> Tensors:
    """What does not fit is left as it is, for `run` to refuse."""
    found, spare = {}, dict(arrays)
    for port in manifest.inputs:
        old = [name for name, new in manifest.settings.get("rename", {}).items() if new == port.name]
        names = [alias for name in (port.name, *old) for alias in spellings(name)]
        names += [UNNAMED] * (
            len(arrays) == len(manifest.inputs) - len(manifest.state) == 1 and port.name not in manifest.state
        )
        if name := next((name for name in names if name in spare), None):
            found[port.name] = _fitted(spare.pop(name), port, manifest)
    unused = [name for name in spare if set(spellings(name)).isdisjoint(manifest.frozen)]
    if unused and len(found) == len(manifest.inputs):
        progress(f"note: the model does not take {', '.join(map(repr, unused))}")
        spare = {name: array for name, array in spare.items() if name not in unused}
    return found | spare


def _fitted(array: Array, port: Port, manifest: Manifest) -> Array:
    if port.shape in ((), (1,)) and array.size == 1:
        return array.reshape((1,) * len(port.shape))
    if port.image is None or array.dtype.kind not in "fiu":
        return array
    is_pixels = bool(((array >= 0) & (array <= 255) & (array % 1 == 0)).all())
    if is_pixels and array.shape[-3:] == port.shape[1:]:
        return array  # a frame
    entries = manifest.settings.get("inputs", {})
    stated = next((entries[name].get("image") for name in spellings(port.name) if name in entries), None)
    image = Image.model_validate({**(stated or {}), "layout": None})
    if port.image.color == "gray":
        image = image.model_copy(update={"color": "gray"})
    try:
        wanted = wanted_by(port.name, placeholder(port.name, array.dtype, array.shape), image)
    except UsageError:
        return array
    pixels = array if array.dtype == np.uint8 else np.rint(wanted.denormalise(array))
    if (wanted.height, wanted.width) != (port.image.height, port.image.width) or not are_pixels(pixels):
        return array
    return arrange(wanted.pictures(pixels.clip(0, 255).astype(np.uint8)), port.image.color, port.image.layout)


def run_in_batches(run: Callable[[Tensors], Tensors], inputs: Tensors, manifest: Manifest) -> Tensors:
    """With `batch:` in the recipe, a file may hold any number of rows. The last row fills the last batch."""
    batch: Any = manifest.settings.get("batch")
    batch = Range.model_validate(batch) if isinstance(batch, dict) else batch
    axes = {port.name: port.shape.index(batch) for port in manifest.inputs if batch and batch in port.shape}
    ranks = {port.name: len(port.shape) for port in manifest.inputs}
    if not axes or any(np.ndim(inputs.get(name, 0)) != ranks[name] for name in axes):
        return run(inputs)
    least, most = (batch.min, batch.max) if isinstance(batch, Range) else (batch, batch)
    rows, *others = {inputs[name].shape[axis] for name, axis in axes.items()}
    if others or not rows or least <= rows <= most:
        return run(inputs)
    results: list[Tensors] = []
    for start in range(0, rows, most):
        count = min(rows - start, most)
        index = start + np.minimum(np.arange(max(count, least)), count - 1)
        outputs = run(inputs | {name: inputs[name].take(index, axis) for name, axis in axes.items()})
        if odd := next((name for name, array in outputs.items() if array.shape[:1] != index.shape), None):
            message = f"the inputs have {rows} rows, and output '{odd}' cannot be joined over several batches"
            raise UsageError("bad-input", message, f"give {most} row{'s' * (most > 1)} at a time")
        results.append({name: array[:count] for name, array in outputs.items()})
    return {name: np.concatenate([each[name] for each in results]) for name in results[0]}
