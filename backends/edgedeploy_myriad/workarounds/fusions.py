"""Spells legal nodes so that OpenVINO 2022.1 gives each the stage that computes it, and fuses nothing wrongly."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from edgedeploy.graph import BOOL, INT32, Builder, Graph, Node, Result, Value, rewrite, traits
from edgedeploy.graph.builder import as_results
from edgedeploy.passes.optimise.affine import per_channel
from edgedeploy_myriad.artifact.blob import MAX_RANK
from edgedeploy_myriad.workarounds import barriers

_BROADCASTING = ("Add", "And", "Div", "Greater", "Less", "Mul", "Pow", "Sub", "Sum", "Where")


def _lift(op: Builder, value: Value, rank: int) -> Value:
    return op.reshape(value, (1,) * (rank - value.rank) + value.shape)


def _same_rank(op: Builder, node: Node) -> Result | None:
    """The compiler lays out operands of different ranks independently, and has no rank-0 tensors."""
    rank = max(node.output.rank, 1)
    operands = [v if v.const is not None and v.size == 1 else _lift(op, v, rank) for v in node.inputs]
    return None if operands == list(node.inputs) else op.reshape(op.copy(node, operands)[0], node.output.shape)


def _equal(op: Builder, node: Node) -> Result | None:
    """The compiler retypes a comparison of booleans before it has retyped both of them."""
    if node.inputs[0].dtype != BOOL:
        return _same_rank(op, node)
    a, b = (op.cast(_lift(op, value, max(node.output.rank, 1)), INT32) for value in node.inputs)
    return op.reshape(op.Equal(a, b), node.output.shape)


def _bound(node: Node) -> tuple[Value, float] | None:
    """The tensor and the number of a Min or Max that has just these."""
    numbers = [value for value in node.inputs if value.const is not None and value.size == 1]
    others = [value for value in node.inputs if value not in numbers]
    return (others[0], numbers[0].array.item()) if len(numbers) == len(others) == 1 else None


def _extreme(op: Builder, node: Node) -> Result | None:
    """Model Optimizer fuses a Min and a Max into a Clamp, which takes floats and finite bounds in order."""
    if outer := _bound(node):
        x, limit = outer
        view = x.made_by("Reshape")
        first = (view.inputs[0] if view else x).made_by("Min" if node.op == "Max" else "Max")
        if first and (inner := _bound(first)):
            low, high = (limit, inner[1]) if node.op == "Max" else (inner[1], limit)
            if not x.is_float or not -math.inf < low <= high < math.inf:
                apart = op.reshape(x, (1, -1) if first.output.rank == 1 else (-1,))
                return op.reshape(op.node(node.op, [apart, limit])[0], node.output.shape)
    return _same_rank(op, node)


def _clip(op: Builder, node: Node) -> Result | None:
    """An IR cannot hold an infinite bound."""
    x, limits = (
        node.inputs[0],
        [v and np.nan_to_num(v.array) for v in node.operands[1:]],
    )
    return op.reshape(op.Clip(_lift(op, x, max(x.rank, 1)), *limits), x.shape)


def _maximum(op: Builder, node: Node) -> Result | None:
    """Model Optimizer takes max(x, c * x) for a leaky ReLU, which it is only up to c = 1."""
    for x, scaled in itertools.permutations(node.inputs, 2) if len(node.inputs) == 2 else ():
        product = scaled.made_by("Mul")
        factors = [value.const for value in product.inputs if value is not x] if product else []
        if len(factors) == 1 and factors[0] is not None and factors[0].size == 1:
            factor = factors[0].item()
            if not x.is_float or factor < 0:
                return -op.Min(-x, x * -factors[0])
            if factor > 1:
                return op.LeakyRelu(scaled, alpha=1 / factor)
    return _extreme(op, node)


def _reduce(op: Builder, node: Node, kind: str, axes: Sequence[int]) -> Result | None:
    """Adjacent axes would become a pool: a sum as an FP16 mean times a count, even for integers.

    A leading axis of 1 among those reduced keeps the true reduction. Its Reshape also stops the fusions into MVN
    and Normalize, whose stages are not told where epsilon goes.
    """
    x = node.inputs[0]
    if all(x.shape[axis] == 1 for axis in axes):
        return op.reshape(x, node.output.shape)
    if kind in ("ReduceMean", "ReduceMax") and x.is_float and x.rank == 4 and list(axes) == [2, 3]:
        pool = op.AveragePool if kind == "ReduceMean" else op.MaxPool
        return op.reshape(pool(x, kernel_shape=x.shape[2:]), node.output.shape)
    runs = itertools.groupby((axis for axis in range(x.rank) if x.shape[axis] != 1), axes.__contains__)
    merged = [(reduced, math.prod(x.shape[axis] for axis in run)) for reduced, run in runs]
    if merged[0][0] and sum(reduced for reduced, _ in merged) == 1:
        merged = [(True, 1), (False, 1), *merged]
    elif sum(reduced for reduced, _ in merged) == 1:
        merged = [(True, 1), *merged]
    if tuple(size for _, size in merged) == x.shape and x.rank < MAX_RANK:
        merged.append((False, 1))
    view = op.reshape(x, [size for _, size in merged])
    reduced_axes = [axis for axis, (reduced, _) in enumerate(merged) if reduced]
    return op.reshape(op.node(kind, [view, reduced_axes], {"keepdims": 1})[0], node.output.shape)


def _reduction(op: Builder, node: Node) -> Result | None:
    return _reduce(op, node, node.op, node.inputs[1].ints())


def _arg_extreme(op: Builder, node: Node) -> Result | None:
    return None if node.output.rank else op.reshape(op.copy(node, keepdims=1)[0], ())


def _is_shuffle(order: Sequence[int], length: int) -> bool:
    """Model Optimizer moves such an order into the next convolution's weights as if it were its own inverse."""
    return (
        len(order) == length
        and sorted(order) == list(range(length))
        and any(order[each] != index for index, each in enumerate(order))
    )


def _gather(op: Builder, node: Node) -> Result | None:
    x, indices = node.inputs
    fixed = node.op == "Gather" and indices.const is not None and indices.rank == 1 and x.rank < MAX_RANK
    if fixed and _is_shuffle(indices.ints(), x.shape[node.attrs["axis"]]):
        return op.reshape(op.Gather(_lift(op, x, x.rank + 1), indices, axis=node.attrs["axis"] + 1), x.shape)
    if node.output.rank and indices.rank:
        return None
    return op.reshape(op.copy(node, [x, _lift(op, indices, indices.rank + 1)])[0], node.output.shape)


def _matmul(op: Builder, node: Node) -> Result | None:
    a, b = node.inputs
    if min(a.rank, b.rank) > 1:
        return None
    return op.reshape(_lift(op, a, 2) @ (b if b.rank > 1 else op.reshape(b, (-1, 1))), node.output.shape)


def _prelu(op: Builder, node: Node) -> Result | None:
    x, slope = node.inputs
    return op.LeakyRelu(x, alpha=slope.array.item()) if slope.size == 1 else None


def _takes_a_stride(conv: Node) -> bool:
    """Whether only plain layers lie on the way that OpenVINO would move this convolution's stride up."""
    way, seen = [conv], {conv}
    for node in way:
        if len(node.outputs) > 1:
            return False
        if node.op == "Conv" and set(node.attrs["kernel_shape"]) == {1}:
            if any(node.attrs["pads"]):
                return False
        elif node.op not in traits.ELEMENTWISE:
            continue
        elif any(math.prod(v.shape[2:]) > 1 for v in node.inputs if v.shape != node.output.shape):
            return False
        way += (earlier := {value.node for value in node.inputs if value.node} - seen)
        seen |= earlier
    return True


def _conv(op: Builder, node: Node) -> Result | None:
    """A column of zeros in the kernel keeps a convolution from two faulty passes.

    One cuts a 1x16 kernel in halves, and gives the bias and the activation to both. The other moves the stride of a
    1x1 kernel into earlier layers, and mishandles padding and Split there.
    """
    x, pads, strides = node.inputs[0], node.attrs["pads"], node.attrs["strides"]
    kernel = (1, *node.attrs["kernel_shape"])
    halved = kernel[-2:] == (1, 16) and set(node.attrs["dilations"][-2:]) == {1}
    if not halved and (set(kernel) != {1} or set(strides) == {1} or _takes_a_stride(node)):
        return None
    weights = np.pad(node.inputs[1].array, [(0, 0)] * (x.rank - 1) + [(0, 1)])
    reach = (node.output.shape[-1] - 1) * strides[-1] + weights.shape[-1] - pads[x.rank - 3] - x.shape[-1]
    wider = {**node.attrs, "pads": (*pads[:-1], max(pads[-1], reach)), "dilations": (*node.attrs["dilations"][:-1], 1)}
    return op.node("Conv", [x, weights, *node.operands[2:]], wider)


def _lstm(op: Builder, node: Node) -> Result | None:
    """The stage's second output is its cell state unless there is a third. So the last output comes from the first."""
    if len(node.outputs) == 1:
        return None
    y, *states = op.copy(node, hidden_size=node.inputs[2].shape[-1])
    ends = {"forward": [-1], "reverse": [0], "bidirectional": [-1, 0]}[node.attrs["direction"]]
    last = (op.slice(op.Gather(y, end % y.shape[0], axis=0), 0, side, side + 1) for side, end in enumerate(ends))
    return [y, op.Concat(*last, axis=0), *states[1:]]


def _top_k(op: Builder, node: Node) -> Result | None:
    return None if node.attrs["sorted"] else op.copy(node, sorted=1)


_SPELLINGS: dict[str, Callable[[Builder, Node], Result | None]] = {
    **dict.fromkeys(_BROADCASTING, _same_rank),
    **dict.fromkeys(("ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum"), _reduction),
    **dict.fromkeys(("ArgMax", "ArgMin"), _arg_extreme),
    **dict.fromkeys(("Gather", "GatherND"), _gather),
    "MatMul": _matmul,
    "Clip": _clip,
    "Concat": barriers.in_concat,
    "Conv": _conv,
    "Equal": _equal,
    "GlobalAveragePool": lambda op, node: _reduce(op, node, "ReduceMean", range(2, node.output.rank)),
    "LSTM": _lstm,
    "Max": _maximum,
    "MaxPool": barriers.before_pool,
    "Min": _extreme,
    "PRelu": _prelu,
    "TopK": _top_k,
}


def _masks_a_convolution(node: Node, graph: Graph) -> bool:
    """Model Optimizer moves a factor into the next convolution's weights even if it varies from pixel to pixel."""
    if node.op not in ("Mul", "Div") or not 3 <= node.output.rank <= 5:
        return False
    factors = [value for value in node.inputs if value.const is not None]
    varies = any(value.size > 1 and per_channel(value, node.output) is None for value in factors)
    return varies and any(use.op in (*traits.CONVOLUTIONS, "Mul", "Div", "Pad") for use in graph.uses(node.output))


def _decomposed(op: Builder, node: Node, graph: Graph) -> Result | None:
    x = node.inputs[0]
    if node.op == "Split" and any(map(graph.is_output, node.outputs)):
        # The blob names a port after its layer, so a layer can make only one.
        edges = itertools.accumulate(node.inputs[1].ints(), initial=0)
        return [op.slice(x, node.attrs["axis"], start, end) for start, end in itertools.pairwise(edges)]
    if _masks_a_convolution(node, graph):
        apart = [_lift(op, value, node.output.rank + 1) for value in node.inputs]
        return op.reshape(op.node(node.op, apart)[0], node.output.shape)
    if spelling := _SPELLINGS.get(node.op):
        return spelling(op, node)
    if x.rank == 0 and node.op != "Reshape":
        return op.reshape(op.node(node.op, [_lift(op, x, 1), *node.operands[1:]], node.attrs)[0], node.output.shape)
    return None


def respell(graph: Graph) -> Graph:
    def visit(op: Builder, node: Node) -> Result | None:
        result = _decomposed(op, node, graph)
        if barriers.is_needed_after(node, graph):
            y = as_results(node, result or op.copy(node))[0]
            return y and barriers.barrier(op, y)
        return result

    return rewrite(graph, visit)
