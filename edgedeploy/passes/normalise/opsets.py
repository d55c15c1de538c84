"""Finds nodes that do not belong to the opset that their model states, as hand edits and surgery leave them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import onnx

from edgedeploy.graph import schemas
from edgedeploy.graph.trace import model_opset, node_name
from edgedeploy.graph.upgrade import OLDEST, SILENT_CHANGES, fits
from edgedeploy.support.errors import ModelError


@dataclass(frozen=True)
class Misfit:
    node: str
    op: str
    opsets: tuple[int, ...]  # those that its form belongs to

    @property
    def evidence(self) -> str:
        first, last = self.opsets[0], self.opsets[-1]
        span = f"opset {first} and later" if last == schemas.NEWEST else f"opsets {first} to {last}"
        return f"node '{self.node}' ({self.op}) has the form of {span}"


def all_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    graphs = [graph]
    while graphs:
        for node in graphs.pop().node:
            yield node
            graphs += [attribute.g for attribute in node.attribute if attribute.type == onnx.AttributeProto.GRAPH]


def find_misfits(model: onnx.ModelProto) -> list[Misfit]:
    opset = model_opset(model)
    if not OLDEST <= opset <= schemas.NEWEST:
        raise ModelError(
            "unsupported-opset",
            f"the model has opset {opset}, and edgedeploy reads {OLDEST} to {schemas.NEWEST}",
            "export it again at an opset in that range" + (", or upgrade edgedeploy" if opset > OLDEST else ""),
        )
    misfits = []
    for node in all_nodes(model.graph):
        if node.domain not in ("", "ai.onnx") or schemas.schema(node.op_type) is None:
            continue
        if node.op_type == "LayerNormalization":  # ONNX Runtime writes its own into models of any opset
            continue
        inputs = max((index + 1 for index, name in enumerate(node.input) if name), default=0)
        form = node.op_type, inputs, frozenset(attribute.name for attribute in node.attribute)
        if not fits(*form, opset) and (others := [n for n in range(OLDEST, schemas.NEWEST + 1) if fits(*form, n)]):
            misfits.append(Misfit(node_name(node), node.op_type, tuple(others)))
    return misfits


def doubts(misfits: list[Misfit], opset: int) -> dict[str, tuple[int, str]]:
    """Operators whose meaning changed between the stated opset and one that a misfit comes from."""
    found = {}
    for op, change in SILENT_CHANGES.items():
        for misfit in misfits:
            if all((other >= change) != (opset >= change) for other in misfit.opsets):
                found[op] = min(misfit.opsets, key=lambda other: abs(other - opset)), misfit.evidence
    return found
