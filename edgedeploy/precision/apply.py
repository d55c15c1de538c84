"""The precision step."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from edgedeploy.errors import ModelError
from edgedeploy.graph import Graph
from edgedeploy.graph.kernels import CannotRun
from edgedeploy.journal import Journal
from edgedeploy.lowering.capabilities import Capabilities
from edgedeploy.lowering.legalise import legalise
from edgedeploy.precision.evidence import Evidence, Precise
from edgedeploy.precision.kinds import has_floats
from edgedeploy.precision.masks import clamp_masks
from edgedeploy.precision.mixed import mix, required, with_moves
from edgedeploy.precision.repair import repair
from edgedeploy.precision.trial import BrokenInFp32
from edgedeploy.precision.typed import write_half
from edgedeploy.rules.registry import Rule

if TYPE_CHECKING:
    from edgedeploy.recipe.schema import Precision


def _to_half(
    graph: Graph, capabilities: Capabilities, opset: int, evidence: Evidence, journal: Journal, rules: Sequence[Rule]
) -> Precise:
    def legal(repaired: Graph) -> Graph | None:
        result = legalise(repaired, capabilities, opset, rules)
        return None if result.obstacles else capabilities.polish(result.graph, Journal())

    def settle(start: Graph, notes: Journal) -> Precise:
        if capabilities.has_fp32:
            trial = mix(start, capabilities, opset, evidence, notes)
        else:
            trial = repair(start, capabilities, evidence, legal, notes)
        journal.extend(notes)
        return Precise(trial.graph, trial.fp32_nodes, trial.outputs, trial.exact)

    notes = Journal()
    clamped = clamp_masks(graph, evidence.feeds, notes)
    if clamped is not graph:
        try:
            return settle(clamped, notes)
        except BrokenInFp32:
            pass  # the numbers beside the mask are as large as it is
    return settle(graph, Journal())


def _untried(graph: Graph, capabilities: Capabilities, opset: int) -> Precise:
    kept = with_moves(graph, required(graph, capabilities, opset)) if capabilities.has_fp32 else set()
    return Precise(graph, frozenset(kept))


def apply_precision(
    graph: Graph,
    capabilities: Capabilities,
    opset: int,
    precision: Precision,
    evidence: Evidence,
    journal: Journal,
    rules: Sequence[Rule] = (),
) -> Precise:
    """Takes a legal FP32 graph to a legal graph of that precision, with the same ports.

    A graph that is wrong already, or cannot run, is returned without repairs, for verification to name the cause.
    """
    if reason := capabilities.refused_precisions.get(precision):
        message = f"{capabilities.name} cannot build in {precision}: {reason}"
        raise ModelError("unsupported-precision", message, "use precision: fp16")
    if precision == "fp32":
        return Precise(graph)
    if precision == "int8":
        from edgedeploy.precision.int8 import quantise

        try:
            return quantise(graph, capabilities, opset, evidence, journal)
        except BrokenInFp32:
            return Precise(graph)
    if not any(map(has_floats, graph.nodes)):
        return Precise(graph)
    try:
        half = _to_half(graph, capabilities, opset, evidence, journal, rules) if evidence.feeds else None
    except (BrokenInFp32, CannotRun):
        half = None
    half = half or _untried(graph, capabilities, opset)
    return Precise(write_half(half.graph, half.fp32_nodes), outputs=half.outputs) if capabilities.typed else half
