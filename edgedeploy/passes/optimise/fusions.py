"""Finds activations and normalisations that an exporter has decomposed, for a target that has each as one kernel.

The first line of a fold's docstring is the reason that the manifest gives.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from functools import wraps

import numpy as np

from edgedeploy.graph import FLOAT, Builder, Node, Value, constant, traits
from edgedeploy.graph.core import Array, ancestors
from edgedeploy.passes.optimise.folding import Fold, Site

_CURVES = frozenset({"Clip", "Erf", "HardSigmoid", "Min", "Softplus", "Tanh"})  # an activation has one of these
_IN_ACTIVATIONS = _CURVES | {"Add", "Div", "Max", "Mul", "Pow", "Relu"}
_LONGEST_ACTIVATION = 9  # nodes
_PROBES = np.concatenate([np.linspace(-8, 8, 257), [-1e4, -100, -20, 20, 100, 1e4]]).astype(FLOAT)
_KERNELS: tuple[Callable[[Builder, Value], Value], ...] = (
    lambda op, x: op.HardSwish(x),
    lambda op, x: op.Gelu(x),
    lambda op, x: op.Gelu(x, approximate="tanh"),
    lambda op, x: op.Mish(x),
)
_known_curves: dict[Hashable, int | None] = {}


def _number(value: Value) -> float | None:
    return float(value.const.item()) if value.const is not None and value.size == 1 else None


def _function_of_one(y: Value) -> tuple[Value, list[Node]] | None:
    """The nearest tensor that y is a curve of, and the nodes between them."""
    frontier, nodes = {y}, list[Node]()
    while len(frontier) > 1 or _CURVES.isdisjoint(node.op for node in nodes):
        # The others may be computed from one of the frontier, so the last one is opened first.
        inner = [v for v in frontier if v.made_by(*_IN_ACTIVATIONS) and not any(_reads(w, v) for w in frontier - {v})]
        if not inner or len(nodes) == _LONGEST_ACTIVATION:
            return None
        node = inner[0].node
        assert node is not None
        if any(value.const is not None and (value.size > 1 or value.rank > y.rank) for value in node.inputs):
            return None
        nodes.append(node)
        frontier = (frontier - {inner[0]}) | {value for value in node.inputs if value.const is None}
    (x,) = frontier
    return x, ancestors([y], stop=[x])


def _reads(later: Value, earlier: Value, depth: int = _LONGEST_ACTIVATION) -> bool:
    node = later.made_by(*_IN_ACTIVATIONS) if depth else None
    return node is not None and any(each is earlier or _reads(each, earlier, depth - 1) for each in node.inputs)


def _curve(x: Value, nodes: list[Node]) -> Array:
    op, known = Builder(), {x: constant(_PROBES)}
    for node in nodes:
        known[node.output] = op.node(node.op, [v and known.get(v, v) for v in node.operands], node.attrs)[0]
    return known[nodes[-1].output].array.reshape(-1)


def as_one_activation(site: Site) -> Value | None:
    """the target computes this activation in one pass"""
    node = site.node
    last = site.op.copy(node)[0]
    found = _function_of_one(last) if last.dtype == FLOAT else None
    if found is None or found[0].known_dims != last.known_dims:
        return None
    x, nodes = found
    if any(site.readers(each.output) > 1 for each in nodes[:-1]):
        return None
    # Exporters order the factors in many ways, so the curve is known by its values, and not by its form.
    places = {x: 0} | {each.output: index for index, each in enumerate(nodes, 1)}
    key = tuple(
        (each.op, repr(each.attrs), *(v and (places.get(v), _number(v)) for v in each.operands)) for each in nodes
    )
    if key not in _known_curves:
        curve, kernels = _curve(x, nodes), (kernel(Builder(), constant(_PROBES)).array for kernel in _KERNELS)
        _known_curves[key] = next((i for i, each in enumerate(kernels) if np.allclose(curve, each, 2e-6, 2e-6)), None)
    index = _known_curves[key]
    return None if index is None else _KERNELS[index](site.op, x)


def _mean_of(value: Value) -> tuple[Value, int] | None:
    """The tensor that this is the mean of, over all its axes from one on, and that axis."""
    mean = value.made_by("ReduceMean")
    if mean is None or not mean.attrs["keepdims"] or (axes := mean.optional(1)) is None or axes.const is None:
        return None
    x = mean.inputs[0]
    return (x, min(axes.ints())) if sorted(axes.ints()) == list(range(min(axes.ints()), x.rank)) else None


def as_layer_norm(site: Site) -> Value | None:
    """the target normalises in one pass, and keeps the statistics in FP32 by itself"""
    centred, divisor = site.node.inputs
    difference, root = centred.made_by("Sub"), divisor.made_by("Sqrt")
    total = root and root.inputs[0].made_by("Add")
    if not difference or not total or not (first := _mean_of(difference.inputs[1])):
        return None
    x, axis = first
    variance, epsilon = sorted(total.inputs, key=lambda value: value.const is not None)
    second = _mean_of(variance)
    if x is not difference.inputs[0] or not second or second[1] != axis or _number(epsilon) is None:
        return None
    square = second[0].made_by("Mul", "Pow")
    if not square or square.inputs[0] is not centred or not all(isinstance(size, int) for size in x.dims[axis:]):
        return None
    if square.inputs[1] is not centred if square.op == "Mul" else _number(square.inputs[1]) != 2:
        return None
    ones = np.ones([x.dim(each) for each in range(axis, x.rank)], FLOAT)
    return site.op.LayerNormalization(x, ones, axis=axis, epsilon=_number(epsilon))


def into_layer_norm(site: Site) -> Value | None:
    """a normalisation applies its own gain and bias"""
    y, other = sorted(site.node.inputs, key=lambda value: value.const is not None)
    norm = site.sole_source(y, "LayerNormalization")
    if not norm or other.const is None or len(norm.outputs) > 1 or any(v.const is None for v in norm.inputs[1:]):
        return None
    gain, bias = norm.inputs[1].array, norm.inputs[2].array if norm.optional(2) else np.float32(0)
    if other.rank > y.rank or other.size != math.prod(other.shape[-gain.ndim :]) or other.size not in (1, gain.size):
        return None
    number = other.array.reshape(gain.shape if other.size > 1 else ())
    gain, bias = (gain * number, bias * number) if site.node.op == "Mul" else (gain, bias + number)
    with site.op.at(norm.origin):
        return site.op.copy(norm, [norm.inputs[0], gain, np.broadcast_to(bias, gain.shape)])[0]


def _is_finite(value: Value, depth: int = 8) -> bool:
    """Whether no mask can have put an infinity into it."""
    if value.const is not None:
        return bool(np.isfinite(value.const).all())
    if value.made_by(*traits.HEAVY):
        return True
    node = value.made_by("Add", "Mul", *traits.RESHAPING) if depth else None
    return node is not None and all(_is_finite(each, depth - 1) for each in node.inputs)


def drop_guard_of_attention(site: Site) -> Value | None:
    """with no mask of infinities this softmax cannot be NaN, and the test for that would cut the attention in two"""
    test, _, weights = site.node.inputs
    softmax, is_nan = weights.made_by("Softmax"), test.made_by("IsNaN")
    if softmax and is_nan and is_nan.inputs[0] is weights and weights.known_dims == site.node.output.known_dims:
        return weights if _is_finite(softmax.inputs[0]) else None
    return None


def folds_for(runs: Callable[[Node], bool]) -> dict[str, tuple[Fold, ...]]:
    """Each makes its kernel only where the target `runs` that as it is."""

    def where_native(fold: Callable[[Site], Value | None]) -> Fold:
        @wraps(fold)
        def checked(site: Site) -> Value | None:
            result = fold(site)
            return result if result and result.node and runs(result.node) else None

        return checked

    activation, affine = where_native(as_one_activation), where_native(into_layer_norm)
    return {
        "Add": (affine,),
        "Div": (where_native(as_layer_norm), activation),
        "Mul": (affine, activation),
        "Where": (drop_guard_of_attention,),
    }
