"""What scikit-learn's converter puts at a classifier's end, and no device gives: dictionaries and text."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx

from edgedeploy.graph import Builder, Node, Value, constant
from edgedeploy.support.journal import Journal


def without_zip_maps(model: onnx.ModelProto, outputs: Sequence[str], journal: Journal) -> list[str]:
    maps = (node for node in model.graph.node if node.op_type == "ZipMap" and node.input and node.output)
    tables = {node.output[0]: node.input[0] for node in maps}
    for name in filter(tables.__contains__, outputs):
        journal.note(f"output '{name}' is a ZipMap, so the build gives its table '{tables[name]}': a column a class")
    return [tables.get(name, name) for name in outputs]


def without_text(model: onnx.ModelProto, outputs: Sequence[str], journal: Journal) -> list[str]:
    """Unless nothing else is left."""
    text = {port.name for port in model.graph.output if port.type.tensor_type.elem_type == onnx.TensorProto.STRING}
    kept = [name for name in outputs if name not in text]
    for name in filter(text.__contains__, outputs) if kept else ():
        journal.warn(f"output '{name}' is text, which no device gives, so the build leaves it out")
    return kept or list(outputs)


def with_numbered_labels(op: Builder, node: Node) -> Sequence[Value] | None:
    """The names become a look-up of their own, which goes if nothing reads it."""
    if node.op != "ai.onnx.ml::LinearClassifier" or not (names := node.attribute("classlabels_strings")):
        return None
    number, scores = op.copy(node, classlabels_strings=None, classlabels_ints=tuple(range(len(names))))
    return op.Gather(constant(np.array(names, object)), number), scores
