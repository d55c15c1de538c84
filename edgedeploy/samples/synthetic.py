"""Seeded random data that a model can take: indices stay in range, and roots and divisors stay positive."""

from __future__ import annotations

import zlib
from dataclasses import dataclass

import numpy as np

from edgedeploy.graph import traits
from edgedeploy.graph.core import Array, Graph, Node, Value
from edgedeploy.samples.matching import Slot

_KEEP_ELEMENTS = traits.COPYING | {"Cast", "Pad"}
_KEEP_SIGN = {"Add", "Mul", "Div", "Concat", "ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "AveragePool"}
_NEED_POSITIVE = {"Sqrt", "Log", "Reciprocal", "Pow", "ReduceLogSum"}


@dataclass(frozen=True)
class Domain:
    count: int | None = None  # it indexes an axis of this size
    positive: bool = False


def domain_of(graph: Graph | None, name: str) -> Domain:
    """What the nodes that first read an input ask of it."""
    if graph is None or name not in graph.inputs:
        return Domain()
    counts, positive = [], False
    pending = [(graph.inputs[name], True)]  # (a value, whether it holds the input's own elements)
    seen = set(pending)
    while pending:
        value, unchanged = pending.pop()
        for node in graph.uses(value):
            first = node.inputs[0] is value
            positive |= (first and node.op in _NEED_POSITIVE) or (node.op in ("Div", "Mod") and not first)
            count = _indexed_size(node, value)
            if count is not None:
                # After arithmetic, such as an offset for each field, only the smallest indices are safe.
                counts.append(count if unchanged else 2)
            elif (moved := (first and node.op in _KEEP_ELEMENTS) or node.op == "Concat") or node.op in _KEEP_SIGN:
                reached = {(output, unchanged and moved) for output in node.outputs} - seen
                seen |= reached
                pending += reached
    return Domain(min(counts, default=None), positive)


def _indexed_size(node: Node, value: Value) -> int | None:
    data = node.inputs[0]
    if node.op == "OneHot" and data is value and node.inputs[1].const is not None:
        return node.inputs[1].ints()[0]
    if node.optional(1) is not value or data.known_dims is None:
        return None
    if node.op in ("Gather", "GatherElements", "ScatterElements"):
        dims = [data.dims[node.attrs["axis"]]]
    elif node.op in ("GatherND", "ScatterND"):
        start, depth = node.attribute("batch_dims", 0), value.dims[-1]
        dims = list(data.dims[start : start + depth] if isinstance(depth, int) else data.dims)
    else:
        return None
    return min((dim if isinstance(dim, int) else 1 for dim in dims), default=1)


def draw(slot: Slot, shape: tuple[int, ...], domain: Domain, index: int) -> Array:
    """Sample number `index` of this input. Floats take turns at 0 to 1 and at -1 to 1."""
    rng = np.random.default_rng([zlib.crc32(slot.name.encode(errors="replace")), index])
    dtype = slot.value.dtype
    if slot.image:
        return rng.integers(0, 256, shape, np.uint8)
    if domain.count is not None:
        highest = min(domain.count, np.iinfo(dtype).max + 1) if dtype.kind in "iu" else domain.count
        return np.asarray(rng.integers(0, max(highest, 1), shape)).astype(dtype)
    if dtype.kind == "f":
        low = 0.1 if domain.positive else -(index % 2)
        return np.asarray(low + (1 - low) * rng.random(shape, np.float32)).astype(dtype)
    if dtype.kind in "iu" and (dtype.itemsize == 1 or domain.positive):
        low, high = (1, 8) if domain.positive else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return np.asarray(rng.integers(low, high + 1, shape)).astype(dtype)
    # Masks, flags and integers of unknown use. A mask that hides a whole row gives NaN in many models.
    bits = np.asarray(rng.integers(0, 2, shape))
    bits[(..., slice(1)) if shape else ()] = 1
    return bits.astype(str if dtype.kind in "OUS" else dtype)


def scene(size: tuple[int, int], index: int) -> Array:
    """A picture of "dead leaves": shapes of all sizes that hide one another, which gives a photo's statistics."""
    from PIL import Image, ImageDraw, ImageFilter

    rng = np.random.default_rng(index)
    picture = Image.new("RGB", size, tuple(rng.integers(0, 256, 3).tolist()))
    pen = ImageDraw.Draw(picture)
    for rank in range(1, 8 * 4 ** (index % 3)):  # from bare to crowded
        (x, y), color = (rng.random(2) * size).tolist(), tuple(rng.integers(0, 256, 3).tolist())
        circle = (x, y, max(min(size) / 4 / rank**0.5, 1))
        pen.regular_polygon(circle, int(rng.choice([3, 4, 6, 32])), float(rng.uniform(0, 360)), color)
    blurred = np.asarray(picture.filter(ImageFilter.GaussianBlur(0.6)))
    return (blurred + rng.normal(0, 4, blurred.shape)).clip(0, 255).astype(np.uint8)
