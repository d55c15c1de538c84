"""Counts what would break TensorRT's fusions in an ONNX file with Q/DQ pairs. It shares no code with edgedeploy."""

from collections import defaultdict

import onnx
from onnx import numpy_helper


def placement_of(path):
    graph = onnx.load(path).graph
    stored = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
    makers, readers = {name: node for node in graph.node for name in node.output}, defaultdict(list)
    for node in graph.node:
        for name in node.input:
            readers[name].append(node)

    def scale_of(name):
        node = makers.get(name)
        return float(stored[node.input[1]]) if node and node.op_type == "DequantizeLinear" else None

    def share(*ops):
        nodes = [
            node
            for node in graph.node
            if node.op_type in ops and not stored.keys() & {*node.input[: 1 + (ops[0] != "MaxPool")]}
        ]
        return sum(any(map(scale_of, node.input[:2])) for node in nodes), len(nodes)

    def is_mixed(concat):
        after = {float(stored[node.input[1]]) for node in readers[concat.output[0]] if node.op_type == "QuantizeLinear"}
        scales = {*map(scale_of, concat.input), *after}
        return len(scales) > 1

    kinds = [
        {node.op_type == "QuantizeLinear" for node in nodes} for name, nodes in readers.items() if name not in stored
    ]
    return {
        "adds": share("Add"),
        "pools and resizes": share("MaxPool", "Resize"),
        "products": share("MatMul"),
        "mixed concats": sum(is_mixed(node) for node in graph.node if node.op_type == "Concat"),
        "read both ways": sum(len(each) == 2 for each in kinds),
    }
