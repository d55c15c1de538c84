"""Tries a graph on the samples in FP16."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from edgedeploy.graph import Graph, Node, Tensors, Value
from edgedeploy.graph.runner import Runner
from edgedeploy.passes.precision.emulate import emulate, fused
from edgedeploy.passes.precision.evidence import ACCEPT, Evidence
from edgedeploy.passes.precision.hazards import FAINT
from edgedeploy.passes.precision.nodes import work
from edgedeploy.passes.precision.ranges import Spans, measure
from edgedeploy.support.errors import ModelError
from edgedeploy.support.spool import spool

_SEARCH_WORK = 6e11  # arithmetic operations that a search may spend
_NODE_WORK = 3e6  # what loading a node costs, in the same unit


class BrokenInFp32(Exception):
    """The graph misses the tolerance before anything is rounded, so precision is not to blame."""


@dataclass(frozen=True)
class Attempt:
    graph: Graph
    fp32_nodes: frozenset[Node]
    outputs: Sequence[Tensors]
    error_over_tolerance: float
    spans: Spans  # as FP16 holds the tensors; empty unless they were measured
    before_rounding: Graph | None = None  # the graph before its weights were rounded, if they were

    @property
    def finite(self) -> bool:
        return all(span.finite for span in self.spans.values())

    @property
    def finite_outputs(self) -> bool:
        return all(np.isfinite(array).all() for outputs in self.outputs for array in outputs.values())

    @property
    def is_plain(self) -> bool:
        """Whether it holds with a margin, and no tensor became infinite or nearly zero."""
        faint = any(span.peak < FAINT for value, span in self.spans.items() if value.const is None and value.is_float)
        return self.error_over_tolerance <= ACCEPT and self.finite and not faint


def attempt(graph: Graph, evidence: Evidence, fp32_nodes: Collection[Node] = (), *, ranges: bool = True) -> Attempt:
    mapping: dict[Value, Value] = {}
    twin = emulate(graph, "fp16", typed=False, fp32_nodes=fp32_nodes, mapping=mapping)
    if ranges:
        spans, outputs = measure(graph, evidence.feeds, twin, mapping)
    else:
        spans, outputs = Spans(), spool(map(Runner(twin), evidence.feeds))
    return Attempt(graph, frozenset(fp32_nodes), outputs, evidence.error_over_tolerance(outputs), spans)


def error_when_fused(graph: Graph, evidence: Evidence, fp32_nodes: Collection[Node]) -> float:
    """A second rounding. Where an error is chaotic, as after catastrophic cancellation, one may hold by luck."""
    return evidence.error_over_tolerance(spool(map(Runner(fused(graph, fp32_nodes)), evidence.feeds)))


def baseline(graph: Graph, evidence: Evidence) -> tuple[Spans, float]:
    """The spans and the error_over_tolerance in FP32."""
    spans, outputs = measure(graph, evidence.feeds)
    floor = evidence.error_over_tolerance(outputs)
    if not floor <= 1:
        raise BrokenInFp32
    return spans, floor


def affordable_trials(graph: Graph, evidence: Evidence) -> int:
    """Counted from the graph and not by the clock, so that equal builds give equal results."""
    each = sum(map(work, graph.nodes)) * len(evidence.feeds) + _NODE_WORK * len(graph.nodes)
    return max(min(int(_SEARCH_WORK / each), 64), 12)


def too_far(error_over_tolerance: float) -> str:
    return (
        f"{error_over_tolerance:.3g} times the tolerance"
        if error_over_tolerance < 1e6
        else "not comparable with the source's"
    )


def drift_error(error_over_tolerance: float, precision: str, cause: str, hint: str) -> ModelError:
    message = f"in {precision.upper()} the outputs are off: their error is {too_far(error_over_tolerance)}; {cause}"
    return ModelError(f"{precision}-drift", message, hint)
