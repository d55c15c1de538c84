"""The kernels that TensorRT is likely to fuse a graph into, with the arithmetic and the bytes of each."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from edgedeploy.graph import Graph, Node, Value, traits
from edgedeploy.graph.core import ancestors
from edgedeploy.passes.precision.nodes import elements, work

DENSE, DEPTHWISE, POINTWISE, OTHER = "dense layers", "depthwise convolutions", "pointwise kernels", "other kernels"
ITEM_BYTES = {"fp32": 4, "fp16": 2, "int8": 1}
_CHANNELS = {"fp32": 1, "fp16": 8, "int8": 32}  # the tensor cores take them in multiples of this
_FRAME_CHANNELS = 8  # in INT8 too, for a first layer
# These become a view of their operand, or a part of a neighbour's kernel.
_FREE = traits.RESHAPING | {"Cast", "DequantizeLinear", "QuantizeLinear"}
_POINTWISE = traits.ELEMENTWISE | {"BatchNormalization"}  # a dense layer does these on its way out
_RECURRENT = ("GRU", "LSTM", "RNN")


@dataclass(eq=False)
class Kernel:
    nodes: list[Node]
    kind: str
    precision: str
    operations: int = 0  # two for each product, with the channels padded
    launches: int = 1
    read: list[Value] = field(default_factory=list)
    written: tuple[Value, ...] = ()

    @property
    def bytes(self) -> int:
        return sum(map(elements, [*self.read, *self.written])) * ITEM_BYTES[self.precision]


def _padded(channels: int, precision: str) -> int:
    step = min(_CHANNELS[precision], _FRAME_CHANNELS) if channels < _FRAME_CHANNELS else _CHANNELS[precision]
    return math.ceil(channels / step) * step


def _heavy(node: Node, precision: str) -> Kernel:
    if node.op in _RECURRENT:
        steps, rows = (size if isinstance(size, int) else 1 for size in node.inputs[0].dims[:2])
        return Kernel([node], DENSE, precision, 2 * steps * rows * sum(map(elements, node.inputs[1:3])), 2 * steps)
    if node.op not in traits.CONVOLUTIONS or not node.inputs[1].is_static:
        return Kernel([node], DENSE, precision, 2 * work(node))
    (first, second, *taps), groups = node.inputs[1].shape, node.attrs["group"]
    places = elements(node.output if node.op == "Conv" else node.inputs[0]) // first * math.prod(taps)
    if groups > 1 == second:
        return Kernel([node], DEPTHWISE, precision, 2 * places * first)
    products = places * groups * _padded(first // groups, precision) * _padded(second, precision)
    return Kernel([node], DENSE, precision, 2 * products)


def _may_join(graph: Graph, kernel: Kernel) -> bool:
    """Whether only pointwise nodes read what it writes. They may be several, as in x * sigmoid(x)."""
    uses = {use for each in kernel.nodes for use in graph.uses(each.output)} - {*kernel.nodes}
    return all(use.op in _POINTWISE or use.op in _FREE for use in uses)


def kernels_of(graph: Graph, precision_of: Callable[[Node], str]) -> list[Kernel]:
    kernels: list[Kernel] = []
    makers: dict[Value, Kernel] = {}
    varying = set(graph.inputs.values())
    for node in ancestors(graph.outputs.values()):
        if varying.isdisjoint(node.inputs) or node.op == "Shape":  # the builder computes it once
            continue
        varying.update(node.outputs)
        earlier = [makers[value] for value in node.inputs if value in makers]
        if node.op in _FREE:
            if earlier and graph.only_use(node.inputs[0]) and _may_join(graph, earlier[0]):
                earlier[0].nodes.append(node)
                makers[node.output] = earlier[0]
            continue
        hosts = (each for each in earlier if node.op in _POINTWISE and each.kind != OTHER and _may_join(graph, each))
        if kernel := next(hosts, None):
            kernel.nodes.append(node)
        elif node.op in traits.HEAVY:
            kernels.append(kernel := _heavy(node, precision_of(node)))
        else:
            kernels.append(kernel := Kernel([node], POINTWISE if node.op in _POINTWISE else OTHER, precision_of(node)))
        # A slice or a lookup reads only what it gives.
        read = node.outputs if node.op in traits.SLICING | traits.GATHERING else node.inputs
        kernel.read += [value for value in dict.fromkeys(read) if makers.get(value) is not kernel]
        kernel.written = node.outputs
        makers |= dict.fromkeys(node.outputs, kernel)
    return kernels
