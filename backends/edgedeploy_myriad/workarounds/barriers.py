"""Where the compiler fails as it merges layers or lets them share memory. A max(x, x) between them keeps them apart."""

from __future__ import annotations

import itertools

from edgedeploy.graph import Builder, Graph, Node, Result, Value

_ON_THE_ENGINE = ("AveragePool", "Conv", "ConvTranspose", "GlobalMaxPool", "MaxPool")
_FUSED_WITH_IT = ("Add", "Clip", "LeakyRelu", "Mul", "Relu", "Reshape")
_OUTSIDE_LOOPS = ("Concat", "Gather", "Max", "Reshape", "Slice", "Split", "TopK", "Transpose")


def barrier(op: Builder, x: Value) -> Value:
    return op.Max(x, x)


def _engine_writes(value: Value) -> bool:
    while (node := value.node) and node.op in _FUSED_WITH_IT:
        computed = [each for each in node.inputs if each.const is None]
        if len(computed) != 1:
            return False
        value = computed[0]
    return node is not None and (node.op in _ON_THE_ENGINE or node.op == "Concat")  # whose parts it may write


def in_concat(op: Builder, node: Node) -> Result | None:
    """The engine would write its part of a row in place, which it can start only every 16 bytes."""
    if not 2 <= node.attrs["axis"] == node.output.rank - 1:
        return None
    starts = itertools.accumulate((part.shape[-1] for part in node.inputs), initial=0)
    parts = [
        barrier(op, x) if start % 8 and _engine_writes(x) else x for x, start in zip(node.inputs, starts, strict=False)
    ]
    return None if parts == list(node.inputs) else op.copy(node, parts)[0]


def before_pool(op: Builder, node: Node) -> Result | None:
    """The compiler merges a halving pool into the convolution before it, and forgets that when it splits a batch."""
    x = node.inputs[0]
    halves = set(node.attrs["kernel_shape"]) == set(node.attrs["strides"]) == {2}
    return op.copy(node, [barrier(op, x)])[0] if halves and x.shape[0] > 1 and _engine_writes(x) else None


def _forks_in_a_batch_loop(node: Node, graph: Graph) -> bool:
    """The compiler wraps a batch's convolutions in a loop, and fails where a result is read both in it and after it."""
    y, readers = node.output, graph.uses(node.output)
    if y.rank not in (4, 5) or y.shape[0] == 1 or not y.is_float or len(set(readers)) < 2 or node.op in _OUTSIDE_LOOPS:
        return False
    return all(reader.op not in _OUTSIDE_LOOPS for reader in readers)


def _is_sliced_beside_a_1d_layer(node: Node, graph: Graph) -> bool:
    """The compiler's allocator gives up on an engine's 1-D result that is read both whole and in part."""
    readers = {reader.op for reader in graph.uses(node.output)}
    both = not readers.isdisjoint(("Slice", "Split")) and not readers.isdisjoint(_ON_THE_ENGINE)
    return both and node.output.rank == 3 and _engine_writes(node.output)


def _is_a_cut_join(node: Node, graph: Graph) -> bool:
    """The compiler finds no strides for a volume that shares its memory with both its parts and its slices."""
    return node.op == "Concat" and node.output.rank == 5 and any(use.op == "Slice" for use in graph.uses(node.output))


def is_needed_after(node: Node, graph: Graph) -> bool:
    return any(test(node, graph) for test in (_forks_in_a_batch_loop, _is_sliced_beside_a_1d_layer, _is_a_cut_join))
