"""Executes a blob, and holds it against the graph that it was compiled from."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from edgedeploy.graph import Graph, Tensors, constant, rewrite
from edgedeploy.graph.runner import Runner
from edgedeploy.support.threads import beside
from edgedeploy.verify.fidelity import differing
from edgedeploy_myriad.artifact.blob import Blob
from edgedeploy_myriad.simulator import Simulator, StageFault, UnknownStage


@dataclass(frozen=True)
class Executed:
    outputs: Tensors | None  # as the device would round them; None after a fault
    wrong: list[str]  # the outputs that differ from the graph's by more than rounding explains
    fault: StageFault | None = None


def _with_fp16_weights(graph: Graph) -> Graph:
    largest = np.finfo("float16").max
    weights = {value for node in graph.nodes for value in node.inputs if value.const is not None and value.is_float}
    rounded = {value: np.clip(value.array, -largest, largest).astype("float16") for value in weights}
    return rewrite(graph, replace={value: constant(array, value.dtype) for value, array in rounded.items()})


def _side_by_side(graph: Graph, simulator: Simulator, feed: Tensors) -> tuple[Tensors, Tensors]:
    with beside(partial(Runner(graph), feed)) as expected:
        got = simulator(feed)
        return expected(), got


def execute(blob: Blob, graph: Graph, feed: Tensors) -> Executed:
    """Raises UnknownStage. Most blobs are close enough as they are, and the others run again without rounding."""
    try:
        expected, rounded = _side_by_side(graph, Simulator(blob), feed)
        if not differing(expected, rounded):
            return Executed(rounded, [])
        expected, unrounded = _side_by_side(_with_fp16_weights(graph), Simulator(blob, unrounded=True), feed)
    except UnknownStage:
        raise
    except StageFault as fault:
        return Executed(None, list(graph.outputs), fault)
    return Executed(rounded, differing(expected, unrounded, rounded))
