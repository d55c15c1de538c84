"""The precision step."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from edgedeploy.graph import Graph
from edgedeploy.graph.kernels import CannotRun
from edgedeploy.passes.capabilities import Capabilities
from edgedeploy.passes.legalise.driver import legalise, polished, require_legal
from edgedeploy.passes.precision.attempt import BrokenInFp32
from edgedeploy.passes.precision.evidence import Evidence, PrecisionResult
from edgedeploy.passes.precision.masks import clamp_masks
from edgedeploy.passes.precision.mixed import choose_fp32_nodes, fp16_beside_int8, required, with_moves
from edgedeploy.passes.precision.nodes import has_floats
from edgedeploy.passes.precision.repair import repair
from edgedeploy.passes.precision.typed import write_half
from edgedeploy.passes.rules.registry import Rule
from edgedeploy.support.errors import ModelError
from edgedeploy.support.journal import Journal

if TYPE_CHECKING:
    from edgedeploy.recipe.schema import Precision

_HALF_PAIRS_OPSET = 19


def _to_half(
    graph: Graph, capabilities: Capabilities, opset: int, evidence: Evidence, journal: Journal, rules: Sequence[Rule]
) -> PrecisionResult:
    def legal(repaired: Graph) -> Graph | None:
        result = legalise(repaired, capabilities, opset, rules)
        return None if result.obstacles else polished(result.graph, capabilities, opset, Journal())

    def settle(start: Graph, notes: Journal) -> PrecisionResult:
        if capabilities.has_fp32:
            trial = choose_fp32_nodes(start, capabilities, opset, evidence, notes)
        else:
            trial = repair(start, capabilities, evidence, legal, notes)
        journal.extend(notes)
        return PrecisionResult(trial.graph, trial.fp32_nodes, trial.outputs, trial.before_rounding)

    notes = Journal()
    clamped = clamp_masks(graph, evidence.feeds, notes)
    if clamped is not graph:
        try:
            return settle(clamped, notes)
        except BrokenInFp32:
            pass  # the numbers beside the mask are as large as it is
    return settle(graph, Journal())


def _untried(graph: Graph, capabilities: Capabilities, opset: int) -> PrecisionResult:
    kept = with_moves(graph, required(graph, capabilities, opset)) if capabilities.has_fp32 else set()
    return PrecisionResult(graph, frozenset(kept))


def _with_the_rest_in_half(
    quantised: PrecisionResult, capabilities: Capabilities, opset: int, evidence: Evidence, journal: Journal
) -> PrecisionResult:
    if capabilities.typed and opset < _HALF_PAIRS_OPSET:
        journal.note(f"the rest of the graph is FP32, since Q/DQ takes FP16 only from opset {_HALF_PAIRS_OPSET}")
        return quantised
    half = fp16_beside_int8(quantised.graph, capabilities, opset, evidence, journal)
    if half is None:
        journal.note("the rest of the graph is FP32, since FP16 beside int8 would pass the tolerance")
        return quantised
    if not capabilities.typed:
        return PrecisionResult(half.graph, half.fp32_nodes, half.outputs, fp16_beside_int8=True)
    typed = write_half(half.graph, half.fp32_nodes, capabilities.respell_typed)
    return PrecisionResult(typed, outputs=half.outputs, fp16_beside_int8=True)


def apply_precision(
    graph: Graph,
    capabilities: Capabilities,
    opset: int,
    precision: Precision,
    evidence: Evidence,
    journal: Journal,
    rules: Sequence[Rule] = (),
) -> PrecisionResult:
    """Takes a legal FP32 graph to a legal graph of that precision, with the same ports.

    A graph that is wrong already, or cannot run, is returned without repairs, for verification to name the cause.
    """
    if reason := capabilities.refused_precisions.get(precision):
        message = f"{capabilities.name} cannot build in {precision}: {reason}"
        raise ModelError("unsupported-precision", message, "use precision: fp16")
    if precision == "fp32":
        return PrecisionResult(graph)
    if precision == "int8":
        from edgedeploy.passes.precision.int8 import quantise

        try:
            quantised = quantise(graph, capabilities, opset, evidence, journal)
        except BrokenInFp32:
            return PrecisionResult(graph)
        require_legal(quantised.graph, graph, capabilities, opset, "quantising")
        return _with_the_rest_in_half(quantised, capabilities, opset, evidence, journal)
    if not any(map(has_floats, graph.nodes)):
        return PrecisionResult(graph)
    try:
        half = _to_half(graph, capabilities, opset, evidence, journal, rules) if evidence.feeds else None
    except (BrokenInFp32, CannotRun):
        half = None
    half = half or _untried(graph, capabilities, opset)
    require_legal(half.graph, graph, capabilities, opset, "repairing FP16")
    if not capabilities.typed:
        return half
    typed = write_half(half.graph, half.fp32_nodes, capabilities.respell_typed)
    return PrecisionResult(typed, outputs=half.outputs, before_rounding=half.before_rounding or half.graph)
