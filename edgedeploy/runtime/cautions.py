"""Reasons to distrust one run of a sound build: an input unlike the evidence, an overflow, a wrapped integer."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from edgedeploy.contracts.manifest import Manifest
from edgedeploy.graph import HALF, Graph, Node, Tensors, Value
from edgedeploy.graph.core import Array
from edgedeploy.graph.kernels import CannotRun
from edgedeploy.passes.precision.emulate import unrounded
from edgedeploy.passes.precision.narrow_integers import first_wrap
from edgedeploy.passes.precision.ranges import own_floats, survey
from edgedeploy.pipeline import registry
from edgedeploy.runtime.emulation import device_graph
from edgedeploy.support.distance import relative_error
from edgedeploy.verify.policy import FAR_OUTSIDE

_LARGEST_HALF = float(np.finfo(HALF).max)
_REBUILD = "build again with such inputs in `samples:`"


def unlike_the_evidence(manifest: Manifest, prepared: Tensors) -> Iterator[str]:
    frames = {port.name for port in manifest.inputs if port.image}  # any pixel is ordinary
    for name, array in prepared.items():
        if name in manifest.covered and name not in frames and (values := array[np.isfinite(array)]).size:
            low, high = manifest.covered[name]
            room = FAR_OUTSIDE * (max(high - low, -low, high) or 1)
            if values.min() < low - room or values.max() > high + room:
                yield (
                    f"input '{name}' ranges from {values.min():.6g} to {values.max():.6g}, far outside the {low:.3g} "
                    f"to {high:.6g} that the build was verified on; {_REBUILD}"
                )


def out_of_range(
    folder: Path, manifest: Manifest, prepared: Tensors, outputs: Tensors, allow_code: bool
) -> Iterator[str]:
    """Runs model.onnx with wide numbers, to find those that the device cannot hold. `outputs` are the device's."""
    if manifest.needs_code and not allow_code:
        return
    graph, fp32_nodes = device_graph(folder, manifest, allow_code)
    with contextlib.suppress(CannotRun):
        if not registry.backend(manifest.backend).has_int64(manifest.details) and (
            wrap := first_wrap(graph, [prepared])
        ):
            yield f"{wrap[0].label} reaches {wrap[1]:,}, which wraps in the 32-bit integers of {manifest.target}"
        if manifest.float_precision == "fp16":
            yield from _overflow(graph, fp32_nodes, manifest, prepared, outputs)


def _overflow(
    graph: Graph, fp32_nodes: set[Node], manifest: Manifest, prepared: Tensors, outputs: Tensors
) -> Iterator[str]:
    """The first, if the outputs suffer. Many do no harm, as in a mask or in the exponential of a sigmoid."""
    all_half = not manifest.typed
    halves = [v for v in own_floats(graph) if v.dtype == HALF or (all_half and v.node not in fp32_nodes)]
    twins: dict[Value, Value] = {}
    wide = unrounded(graph, twins)
    peaks: dict[Value, float] = {}

    def visit(value: Value, array: Array) -> None:
        peaks[value] = float(np.abs(array).max(initial=0, where=np.isfinite(array)))

    (right,) = survey(wide, [twins.get(value, value) for value in halves], [prepared], visit)
    wrong = [
        name
        for name, array in right.items()
        if array.size != outputs[name].size
        or relative_error(array, outputs[name].reshape(array.shape)) > manifest.tolerance
    ]
    for value in halves if wrong else ():
        if (peak := peaks.get(twins.get(value, value), 0)) > _LARGEST_HALF:
            where = value.node.label if value.node else f"input '{value.name}'"
            yield f"{where} reaches {peak:.3g}, which overflows FP16, so '{wrong[0]}' is wrong; {_REBUILD}"
            return
