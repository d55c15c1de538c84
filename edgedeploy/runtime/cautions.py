"""Checks one run of a sound build: for an input unlike the evidence, an overflow, a wrapped integer."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from edgedeploy.contracts.manifest import Manifest
from edgedeploy.graph import HALF, Tensors, Value
from edgedeploy.graph.core import Array
from edgedeploy.graph.kernels import CannotRun
from edgedeploy.passes.precision.emulate import unrounded
from edgedeploy.passes.precision.narrow_integers import first_wrap
from edgedeploy.passes.precision.ranges import own_floats, span_of, survey
from edgedeploy.pipeline.targets import registry
from edgedeploy.runtime.emulation import device_graph
from edgedeploy.support.errors import ModelError
from edgedeploy.support.progress import logger
from edgedeploy.verify.judge import describe, failures
from edgedeploy.verify.policy import FAR_OUTSIDE

if TYPE_CHECKING:
    from edgedeploy.runtime.build import Build

_LARGEST_HALF = float(np.finfo(HALF).max)
_REBUILD = "build again with such inputs in `samples:`"


def check_run(build: Build, prepared: Tensors, outputs: Tensors, allow_code: bool, *, thorough: bool) -> None:
    """`outputs` are the device's. Looking inside costs a run, so unless `thorough` it waits for a sign of trouble."""
    unlike = list(_unlike_the_evidence(build.manifest, prepared))
    suspect = thorough or unlike or not all(np.isfinite(array).all() for array in outputs.values())
    if suspect and (allow_code or not build.manifest.needs_code):
        with contextlib.suppress(CannotRun):
            _require_in_range(build, prepared, outputs, allow_code)
    for text in unlike:
        logger.warning("warning: %s", text)


def _unlike_the_evidence(manifest: Manifest, prepared: Tensors) -> Iterator[str]:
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


def _require_in_range(build: Build, prepared: Tensors, outputs: Tensors, allow_code: bool) -> None:
    """Runs model.onnx with wide numbers. Many overflows do no harm, as in a mask or in the exponential of a sigmoid."""
    manifest = build.manifest
    graph, fp32_nodes = device_graph(build.folder, manifest, allow_code)
    all_half = manifest.float_precision == "fp16" and not manifest.typed
    halves = [v for v in own_floats(graph) if v.dtype == HALF or (all_half and v.node not in fp32_nodes)]
    twins: dict[Value, Value] = {}
    wide = unrounded(graph, twins)
    peaks: dict[Value, float] = {}

    def visit(value: Value, array: Array) -> None:
        peaks[value] = span_of(array).extreme

    (right,) = survey(wide, [twins.get(value, value) for value in halves], [prepared], visit)
    causes = [
        f"{value.node.label if value.node else f'input {value.name!r}'} reaches {peak:.3g}, which overflows FP16"
        for value in halves
        if (peak := peaks.get(twins.get(value, value), 0)) > _LARGEST_HALF
    ]
    if not registry.backend(manifest.backend).has_int64(manifest.details) and (wrap := first_wrap(graph, [prepared])):
        causes.insert(
            0, f"{wrap[0].label} reaches {wrap[1]:,}, which wraps in the 32-bit integers of {manifest.target}"
        )
    if causes and (wrong := failures(build.judge(build.finish(right, prepared), build.finish(outputs, prepared)))):
        raise ModelError("out-of-range", f"on these inputs {causes[0]}, so {describe(wrong[0])}", _REBUILD)
