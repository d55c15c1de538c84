"""The precision step."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from edgedeploy.graph import Graph
from edgedeploy.journal import Journal
from edgedeploy.lowering.capabilities import Capabilities
from edgedeploy.precision.evidence import Evidence, Precise
from edgedeploy.precision.kinds import has_floats
from edgedeploy.precision.typed import HalfWriter, has_no_half
from edgedeploy.rules.registry import Rule

if TYPE_CHECKING:
    from edgedeploy.recipe.schema import Precision


def apply_precision(
    graph: Graph,
    capabilities: Capabilities,
    opset: int,
    precision: Precision,
    evidence: Evidence,
    journal: Journal,
    rules: Sequence[Rule] = (),
) -> Precise:
    if precision != "fp16" or not capabilities.has_fp32:
        return Precise(graph)
    kept = frozenset(node for node in graph.nodes if has_floats(node) and has_no_half(node, capabilities, opset))
    return Precise(HalfWriter(graph).write(kept)) if capabilities.typed else Precise(graph, kept)
