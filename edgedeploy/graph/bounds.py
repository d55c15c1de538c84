"""The interval that holds every element of a tensor, whatever the inputs are. NaN is not accounted for."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from weakref import WeakKeyDictionary

import numpy as np

from edgedeploy.graph import traits
from edgedeploy.graph.core import Dim, DType, Node, Value

Interval = tuple[float, float]
Transfer = Callable[..., Interval]

EXACT_IN_HALF = 2048  # FP16 holds every integer up to this magnitude

_ANY: Interval = (-math.inf, math.inf)
_known: WeakKeyDictionary[Value, Interval] = WeakKeyDictionary()


def bounds(value: Value) -> Interval:
    """(lowest, highest). Where nothing better is known, that is the range of the value's type."""
    stack = [value]
    while stack:
        top = stack[-1]
        if top in _known:
            stack.pop()
        elif missing := [source for source in _sources(top) if source not in _known]:
            stack += missing
        else:
            _known[stack.pop()] = _compute(top)
    return _known[value]


def magnitude(value: Value) -> float:
    """The largest absolute value that an element can have."""
    low, high = bounds(value)
    return max(-low, high)


def exact_in_half(*values: Value) -> bool:
    """Whether these integer tensors are sure to pass through FP16 unchanged."""
    return all(magnitude(value) <= EXACT_IN_HALF for value in values)


def _type_range(dtype: DType) -> Interval:
    if dtype.kind == "b":
        return (0.0, 1.0)
    return (float(np.iinfo(dtype).min), float(np.iinfo(dtype).max)) if dtype.kind in "iu" else _ANY


def _sources(value: Value) -> list[Value]:
    """The operands whose intervals decide this one."""
    node = value.node
    if node is None or value.dtype.kind not in "iuf" or node.op not in _TRANSFERS or _is_index(value):
        return []
    operands = node.operands[_TRANSFERS[node.op][0]]
    return [operand for operand in operands if operand is not None]


def _is_index(value: Value) -> bool:
    return bool(value.made_by("ArgMax", "ArgMin") or (value.made_by("TopK", "MaxPool") and value.index == 1))


def _compute(value: Value) -> Interval:
    limits, node = _type_range(value.dtype), value.node
    if value.dtype.kind not in "iufb":
        return limits
    if value.const is not None:
        found = (float(value.const.min()), float(value.const.max())) if value.const.size else (0.0, 0.0)
    elif node is None or value.dtype.kind == "b" or any(each.known_dims is None for each in node.inputs):
        return limits
    elif _is_index(value):
        x = node.inputs[0]
        found = (0.0, min(_count(x.dims if node.op == "MaxPool" else [x.dims[node.attrs["axis"]]]) - 1, limits[1]))
    elif node.op in ("Shape", "Size", "NonZero", "NonMaxSuppression"):
        found = (0.0, limits[1])
    elif node.op in _TRANSFERS:
        found = _TRANSFERS[node.op][1](node, *(_known[source] for source in _sources(value)))
    else:
        return limits
    if value.dtype.kind in "iu":
        found = (float(np.trunc(found[0])), float(np.trunc(found[1])))
    # An integer that may leave its type may wrap to anything. NaN fails the test too.
    return found if limits[0] <= found[0] <= found[1] <= limits[1] else limits


def _count(dims: Iterable[Dim]) -> float:
    return math.prod(dim if isinstance(dim, int) else math.inf for dim in dims)


def _hull(node: Node, *parts: Interval) -> Interval:
    return min(low for low, _ in parts), max(high for _, high in parts)


def _product(a: Interval, b: Interval) -> Interval:
    corners = [x * y if x and y else 0.0 for x in a for y in b]
    return min(corners), max(corners)


def _absolute(node: Node, x: Interval) -> Interval:
    return max(x[0], -x[1], 0.0), max(-x[0], x[1])


def _multiply(node: Node, a: Interval, b: Interval) -> Interval:
    if node.inputs[0] is node.inputs[1]:
        a = b = _absolute(node, a)
    return _product(a, b)


def _divide(node: Node, a: Interval, b: Interval) -> Interval:
    if b[0] <= 0 <= b[1]:
        return _ANY if node.output.is_float else _product(a, (-1.0 if b[0] < 0 else 0.0, 1.0))
    corners = [x / y if math.isfinite(y) else 0.0 for x in a for y in b]
    return min(corners), max(corners)


def _modulo(node: Node, a: Interval, b: Interval) -> Interval:
    most = max(-b[0], b[1]) - (0 if node.output.is_float else 1)
    low, high = a if node.attrs["fmod"] else b  # whose sign the result takes
    return -most if low < 0 else 0.0, most if high > 0 else 0.0


def _clip(node: Node, x: Interval, *limits: Interval) -> Interval:
    if node.optional(1):
        x = max(x[0], limits[0][0]), max(x[1], limits[0][1])
    if node.optional(2):
        x = min(x[0], limits[-1][0]), min(x[1], limits[-1][1])
    return x


def _greatest(node: Node, *parts: Interval) -> Interval:
    return max(low for low, _ in parts), max(high for _, high in parts)


def _least(node: Node, *parts: Interval) -> Interval:
    return min(low for low, _ in parts), min(high for _, high in parts)


def _same(a: Value, b: Value) -> bool:
    return a is b or (a.const is not None and b.const is not None and np.array_equal(a.const, b.const))


def _where(node: Node, yes: Interval, no: Interval) -> Interval:
    """A choice between the two sides of its own comparison is their maximum or minimum, as old opsets spell those."""
    test = node.inputs[0].made_by("Greater", "Less")
    if test and all(map(_same, test.inputs, node.inputs[1:])):
        return (_greatest if test.op == "Greater" else _least)(node, yes, no)
    return _hull(node, yes, no)


def _reduce_sum(node: Node, x: Interval) -> Interval:
    axes = node.optional(1)
    if axes is None or axes.const is None:
        return _product(x, (0.0, _count(node.inputs[0].dims)))
    count = _count(node.inputs[0].dims[axis] for axis in axes.ints())
    return _product(x, (count if math.isfinite(count) else 0.0, count))


def _cumulative_sum(node: Node, x: Interval) -> Interval:
    data, axis = node.inputs
    return _product(x, (0.0, _count(data.dims if axis.const is None else [data.dims[axis.ints()[0]]])))


def _scatter(node: Node, data: Interval, updates: Interval) -> Interval:
    return _hull(node, data, updates) if node.attrs["reduction"] in ("none", "min", "max") else _ANY


def _rising(function: Callable[[float], float]) -> Transfer:
    def transfer(node: Node, x: Interval) -> Interval:
        with np.errstate(all="ignore"):
            return float(function(x[0])), float(function(x[1]))

    return transfer


def _fixed(low: float, high: float) -> tuple[slice, Transfer]:
    return slice(0), lambda node: (low, high)


_FIRST, _ALL = slice(1), slice(None)

# op -> (the operands that matter, the output's interval from theirs)
_TRANSFERS: dict[str, tuple[slice, Transfer]] = {
    **dict.fromkeys(traits.COPYING | traits.EXTREMES | {"Cast", "ReduceMean", "TopK"}, (_FIRST, _hull)),
    **dict.fromkeys(("Sigmoid", "HardSigmoid", "Softmax", "Hardmax"), _fixed(0.0, 1.0)),
    **dict.fromkeys(("Tanh", "Erf", "Sin", "Cos", "Sign", "Softsign"), _fixed(-1.0, 1.0)),
    **dict.fromkeys(("ScatterElements", "ScatterND"), (slice(0, 3, 2), _scatter)),
    "Abs": (_FIRST, _absolute),
    "Add": (_ALL, lambda node, a, b: (a[0] + b[0], a[1] + b[1])),
    "Ceil": (_FIRST, _rising(np.ceil)),
    "Clip": (_ALL, _clip),
    "Concat": (_ALL, _hull),
    "CumSum": (_FIRST, _cumulative_sum),
    "Div": (_ALL, _divide),
    "Exp": (_FIRST, _rising(np.exp)),
    "Floor": (_FIRST, _rising(np.floor)),
    "MatMul": (_ALL, lambda node, a, b: _product(_product(a, b), (0.0, _count(node.inputs[0].dims[-1:])))),
    "Max": (_ALL, _greatest),
    "Min": (_ALL, _least),
    "Mod": (_ALL, _modulo),
    "Mul": (_ALL, _multiply),
    "Neg": (_FIRST, lambda node, x: (-x[1], -x[0])),
    "OneHot": (slice(2, 3), _hull),
    "Pad": (slice(0, 3, 2), lambda node, x, fill=(0.0, 0.0): _hull(node, x, fill)),
    "Range": (slice(2), _hull),
    "ReduceSum": (_FIRST, _reduce_sum),
    "Relu": (_FIRST, _rising(lambda x: max(x, 0.0))),
    "Round": (_FIRST, _rising(np.round)),
    "Sqrt": (_FIRST, _rising(lambda x: math.sqrt(max(x, 0.0)))),
    "Sub": (_ALL, lambda node, a, b: (a[0] - b[1], a[1] - b[0])),
    "Trilu": (_FIRST, lambda node, x: _hull(node, x, (0.0, 0.0))),
    "Where": (slice(1, 3), _where),
}
