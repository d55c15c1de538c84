"""Finds the outputs behind NMS, TopK, a threshold or ArgMax, which are compared as sets of rows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace

from edgedeploy.contracts.set_outputs import SetOutputs
from edgedeploy.custom.detection import COMBINED, FUSED_OPS, NMS_OPS
from edgedeploy.graph import Builder, rewrite, traits
from edgedeploy.graph.core import Axis, Graph, Node, Value, ancestors, with_subgraphs
from edgedeploy.graph.whole import before_copying
from edgedeploy.passes.nms.idioms import column_taken, suppresses, width

# An output behind several takes the first of these kinds.
_KINDS = {"nms": NMS_OPS, "top": {"TopK"}, "filter": {"NonZero", "Compress"}, "peak": {"ArgMax", "ArgMin"}}
_KIND_OF = {op: kind for kind, ops in _KINDS.items() for op in ops}
_ROUNDINGS = frozenset({"Cast", "Clip", "Round", "QuantizeLinear", "DequantizeLinear"})
# Operators whose result holds numbers of their first input.
_CARRIERS = traits.COPYING | _ROUNDINGS | {"Pad", "ReduceMax"}
_BRANCHES = ("then_branch", "else_branch")
_PROBABILITIES = frozenset({"Sigmoid", "Softmax"})


def _carried(value: Value) -> Sequence[Value]:
    """The tensors whose numbers `value` holds."""
    node = value.node
    if node is None:
        return ()
    if node.op in _CARRIERS or (node.op == "TopK" and value.index == 0):
        return node.inputs[:1]
    if node.op in ("Concat", "Where", "ScatterND", "ScatterElements"):
        return [each for each in node.inputs if each.dtype == value.dtype and each.const is None]
    return ()


def _sources(values: Iterable[Value], stop: Collection[Value] = ()) -> set[Value]:
    found: set[Value] = set()
    stack = list(values)
    while stack:
        value = stack.pop()
        if value not in found and value not in stop:
            found.add(value)
            column = column_taken(value.node) if value.node else None
            parts = dict(_columns(value.node.inputs[0])) if value.node and column is not None else {}
            stack += [parts[column]] if column in parts and width(parts[column]) == 1 else _carried(value)
    return found


def _scores(pickers: Sequence[Node]) -> set[Value]:
    """The tensors that hold the scores by which these nodes pick."""
    scores, boxes = [], []
    for node in pickers:
        if node.op in FUSED_OPS:
            scores.append(node.outputs[1 if node.custom is COMBINED else 2])
        elif node.op == "NonMaxSuppression":
            boxes.append(node.inputs[0])
            scores.append(node.inputs[1])
        elif node.op == "TopK":
            scores.append(node.outputs[0])
        elif test := _comparison(node):
            scores.append(test.inputs[0])
    # One head often holds both boxes and scores.
    shared = {value for node in ancestors(boxes) for value in node.inputs}
    tables = {value.node.inputs[0] for value in _sources(scores) if value.node and value.made_by("Slice", "Split")}
    return _sources(scores, stop=shared & tables)


def _comparison(node: Node) -> Node | None:
    """The `score > constant` behind a filter's mask."""
    masks = _sources([node.inputs[-1]]) if _KIND_OF[node.op] == "filter" else ()
    tests = [test for mask in masks if (test := mask.made_by("Greater", "GreaterOrEqual"))]
    return tests[0] if len(tests) == 1 and _number(tests[0].inputs[1]) is not None else None


def _number(value: Value | None) -> float | None:
    if value is None or value.const is None or value.size != 1 or not abs(value.const.item()) < 1e30:
        return None
    return float(value.const.item())


def _columns(value: Value) -> list[tuple[int, Value]]:
    """The parts that were joined along the last axis to make a table, each with its first column."""
    table = value
    while (node := table.node) and node.op != "Concat":
        # On the way it may be flat, as where Ultralytics pads it.
        same = [each for each in _carried(table) if width(each) == width(value) or len(each.known_dims or ()) == 1]
        if not same or width(value) in (None, 1):
            return [(0, value)]
        table = same[-1]
    if node is None or width(table) != width(value) or node.attrs["axis"] != table.rank - 1:
        return [(0, value)]
    widths = [width(part) or 0 for part in node.inputs]
    return [(sum(widths[:index]), part) for index, part in enumerate(node.inputs) if widths[index] == 1]


def _find_score(graph: Graph, group: SetOutputs, is_score: Callable[[Value], bool]) -> tuple[str, int] | None:
    for name, axis in zip(group.outputs, group.row_axes, strict=True):
        value = graph.outputs[name]
        if axis is None or not value.is_float or value.known_dims is None:
            continue
        narrow = all(size == 1 for size in value.dims[axis + 1 :])
        for column, part in [(0, value)] if narrow else _columns(value):
            if (narrow or part is not value) and any(map(is_score, _sources([part]))):
                return name, column
    return None


def _is_count(value: Value) -> bool:
    """Whether it is a fused NMS's number of detections. The plugins give that as [batch, 1], like a list of one row."""
    counts = any(each.made_by(*FUSED_OPS) and each.index == 3 for each in _sources([value]))
    return counts and all(size == 1 for size in value.dims[1:])


def _row_axis(graph: Graph, value: Value, kind: str, pickers: Sequence[Node]) -> int | None:
    dims = value.known_dims
    if dims is None:
        return 0
    if _is_count(value):
        return None
    if value.node is not None and value.node.op == "TopK":
        return int(value.node.attrs["axis"])
    if value.made_by("NonZero"):
        return 1
    for axis, size in enumerate(dims):
        if isinstance(size, Axis) and size.from_data:
            return axis
    if kind == "top":
        sizes = {node.output.dims[node.attrs["axis"]] for node in pickers if node.output.known_dims is not None}
        return next((axis for axis, size in enumerate(dims) if size in sizes and (axis or len(dims) == 1)), None)
    if kind == "peak":
        return len(dims) - 2 if len(dims) > 1 else None
    batches = {1, *(each.known_dims[0] for each in graph.inputs.values() if each.known_dims)}
    first = 1 if dims and dims[0] in batches else 0
    wide = [axis for axis in range(first, len(dims)) if dims[axis] != 1]
    if len(dims) > first + 1 and wide in ([], [len(dims) - 1]):
        return len(dims) - 2  # a table with room for one row
    return wide[0] if wide else first if first < len(dims) else None


def _limits(node: Node) -> tuple[float | None, float | None]:
    """The score threshold and the IoU threshold."""
    if node.op == "NonMaxSuppression":
        return _number(node.optional(4)), _number(node.optional(3))
    if node.custom is COMBINED:
        return _number(node.inputs[5]), _number(node.inputs[4])
    if node.op in FUSED_OPS:
        return float(node.attrs["nms_score_threshold"]), float(node.attrs["nms_iou_threshold"])
    test = _comparison(node)
    return _number(test.inputs[1]) if test else None, None


def _describe(graph: Graph, names: Sequence[str], kind: str, upstream: Sequence[Node]) -> SetOutputs | None:
    pickers = [node for node in upstream if _KIND_OF[node.op] == kind]
    axes = tuple(_row_axis(graph, graph.outputs[name], kind, pickers) for name in names)
    if all(axis is None for axis in axes):
        return None
    group = SetOutputs(
        tuple(names), axes, kind, iou=_limits(pickers[-1])[1], ordered=bool(pickers[-1].attribute("sorted", 1))
    )
    scores = _scores(pickers)
    if found := _find_score(graph, group, scores.__contains__):
        filters = [node for node in upstream if (test := _comparison(node)) and _sources(test.inputs[:1]) & scores]
        cuts = [cut for node in (*pickers, *filters) if (cut := _limits(node)[0]) is not None]
        group = replace(group, threshold=max(cuts, default=None), largest=bool(pickers[-1].attribute("largest", 1)))
    found = found or _find_score(graph, group, lambda value: value.made_by(*_PROBABILITIES) is not None)
    if found is None:
        return None if kind == "peak" else group
    counts = [name for name in names if graph.outputs[name].made_by(*FUSED_OPS) and graph.outputs[name].index == 3]
    one_row_each = pickers[-1].attribute("max_classes_per_detection", 1) == 1
    return replace(group, score=found[0], score_column=found[1], count=counts[0] if counts and one_row_each else None)


def _with_branches_that_suppress(graph: Graph) -> Graph:
    """Each If that has NMS in one branch is replaced by that branch."""

    def visit(op: Builder, node: Node) -> Sequence[Value] | None:
        if node.op != "If" or not suppresses(node):
            return None
        branch = next(node.attrs[key] for key in _BRANCHES if any(map(suppresses, node.attrs[key].nodes)))
        captured = dict(zip(branch.inputs.values(), node.inputs[1:], strict=True))
        return list(rewrite(branch, visit, builder=op, replace=captured).outputs.values())

    return rewrite(graph, visit) if any(node.op == "If" and suppresses(node) for node in graph.nodes) else graph


def _beside_the_best_class(graph: Graph, best: Node, taken: Collection[str]) -> list[str]:
    """A detector may give each row's class, score and box as outputs of their own. They are one table all the same."""
    table = best.inputs[0]
    if len(table.known_dims or ()) != 3 or best.attrs["axis"] % 3 != 2:
        return []
    free = {name: each for name, each in graph.outputs.items() if name not in taken and each.known_dims is not None}
    rows = {name: each for name, each in free.items() if each.dims[:2] == table.dims[:2]}
    peaks = (before_copying(each).made_by("ReduceMax") for each in rows.values())
    has_score = any(node and node.inputs[0] is table for node in peaks)
    return list(rows) if has_score and any(width(each) == 4 for each in rows.values()) else []


def find_sets(graph: Graph) -> list[SetOutputs]:
    """Groups the outputs by the last node that picks their rows."""
    if not any(node.op in _KIND_OF for node in with_subgraphs(graph.nodes)):
        return []
    graph = _with_branches_that_suppress(graph)
    pickers = [node for node in graph.nodes if node.op in _KIND_OF]
    behind: dict[Node, int] = {}  # a bit for each picker upstream
    bits = {node: 1 << index for index, node in enumerate(pickers)}
    for node in graph.nodes:
        behind[node] = bits.get(node, 0)
        for value in node.inputs:
            behind[node] |= behind.get(value.node, 0) if value.node else 0
    members: dict[tuple[str, Node], list[str]] = defaultdict(list)
    upstream: dict[tuple[str, Node], dict[Node, None]] = defaultdict(dict)
    for name, value in graph.outputs.items():
        mine = [node for node in pickers if value.node and behind.get(value.node, 0) & bits[node]]
        for kind, ops in _KINDS.items():
            if last := next((node for node in reversed(mine) if node.op in ops), None):
                members[kind, last].append(name)
                upstream[kind, last].update(dict.fromkeys(mine))
                break
    for (kind, last), names in members.items():
        if kind == "peak":
            names += _beside_the_best_class(graph, last, {name for each in members.values() for name in each})
    groups = (_describe(graph, names, key[0], list(upstream[key])) for key, names in members.items())
    return [group for group in groups if group]
