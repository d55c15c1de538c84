"""Seeded data that a model can take. Pictures resemble photos, indices stay in range, and divisors stay positive."""

from __future__ import annotations

import math
import zlib
from dataclasses import dataclass

import numpy as np

from edgedeploy.graph import traits
from edgedeploy.graph.core import Array, Graph, Node, Value
from edgedeploy.samples.matching import Slot

_KEEP_ELEMENTS = traits.COPYING | {"Cast", "Pad"}
_KEEP_SIGN = {"Add", "Mul", "Div", "Concat", "ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "AveragePool"}
_NEED_POSITIVE = {"Sqrt", "Log", "Reciprocal", "Pow", "ReduceLogSum"}
SCENES = 3  # kinds of picture, from bare to crowded
_SMALLEST_SIDE = 8  # a shorter axis lists fields, such as the coordinates of a point


@dataclass(frozen=True)
class Domain:
    count: int | None = None  # it indexes an axis of this size
    positive: bool = False
    picture_axes: tuple[int, int] | None = None  # its height and width, if it may be a picture
    position: int = 0  # among the inputs, so that each gets other pictures


def first_layers(graph: Graph, value: Value) -> list[Node]:
    """The layers that read a tensor with no other layer between."""
    reached, found = {value}, []
    for node in graph.nodes:
        if node.op != "Shape" and not reached.isdisjoint(node.inputs):
            if node.op in traits.HEAVY:
                found.append(node)
            else:
                reached.update(node.outputs)
    return found


def _picture_axes(graph: Graph, value: Value) -> tuple[int, int] | None:
    dims = value.known_dims or ()
    if len(dims) not in (3, 4) or not (value.is_float or value.dtype.itemsize == 1) or value.dtype.kind == "b":
        return None
    for channels, axes in ((dims[-3], (-2, -1)), (dims[-1], (-3, -2))):
        if channels in (1, 3) and all(not isinstance(size := dims[i], int) or size >= _SMALLEST_SIDE for i in axes):
            # With three axes, a grey picture has the shape of a sequence of features.
            is_sequence = len(dims) == 3 and channels == 1
            if not is_sequence or all(node.output.rank == 4 for node in first_layers(graph, value)):
                return axes
    return None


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
    axes = None if counts else _picture_axes(graph, graph.inputs[name])
    return Domain(min(counts, default=None), positive, axes, list(graph.inputs).index(name))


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
    rng, dtype = np.random.default_rng([zlib.crc32(slot.name.encode(errors="replace")), index]), slot.value.dtype
    if image := slot.image:
        rows = 1 if 0 in image.missing else shape[0]
        return image.pixels(_scenes((image.width, image.height), rows, domain, index))
    pixels = pictures(shape, domain, index) if domain.picture_axes else None
    if pixels is not None and dtype.kind in "iu" and not domain.positive:
        return (pixels.astype(int) + np.iinfo(dtype).min).astype(dtype)
    if domain.count is not None:
        highest = min(domain.count, np.iinfo(dtype).max + 1) if dtype.kind in "iu" else domain.count
        return np.asarray(rng.integers(0, max(highest, 1), shape)).astype(dtype)
    if dtype.kind == "f":
        low = 0.1 if domain.positive else -(index % 2)
        return np.asarray(low + (1 - low) * (rng.random(shape, np.float32) if pixels is None else pixels / 255)).astype(
            dtype
        )
    if dtype.kind in "iu" and (dtype.itemsize == 1 or domain.positive):
        low, high = (1, 8) if domain.positive else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return np.asarray(rng.integers(low, high + 1, shape)).astype(dtype)
    # Masks, flags and integers of unknown use. A mask that hides a whole row gives NaN in many models.
    bits = np.asarray(rng.integers(0, 2, shape))
    bits[(..., slice(1)) if shape else ()] = 1
    return bits.astype(str if dtype.kind in "OUS" else dtype)


def _scenes(size: tuple[int, int], rows: int, domain: Domain, index: int) -> Array:
    return np.stack([scene(size, index + SCENES * row, domain.position) for row in range(rows)])


def pictures(shape: tuple[int, ...], domain: Domain, index: int) -> Array:
    """U8 pixels of this shape, for an input that may be a picture."""
    assert domain.picture_axes
    (height, width), channels = (shape[axis] for axis in domain.picture_axes), -3 if -1 in domain.picture_axes else -1
    rgb = _scenes((width, height), math.prod(shape[:-3]), domain, index)
    return np.moveaxis(rgb[..., : shape[channels]], -1, channels).reshape(shape)


def scene(size: tuple[int, int], index: int, seed: int = 0) -> Array:
    """A picture of "dead leaves": shapes of all sizes that hide one another, which gives a photo's edges.

    Shading at every scale gives it a photo's 1/f spectrum too, so that no area is flat and ties all its scores.
    """
    from PIL import Image, ImageDraw, ImageFilter

    rng = np.random.default_rng([seed, index])

    light = rng.normal(0, 15, 3)

    def color() -> tuple[int, ...]:
        return tuple((rng.uniform(30, 200) + light + rng.normal(0, 30, 3)).clip(0, 255).astype(int).tolist())

    picture = Image.new("RGB", size, color())
    pen = ImageDraw.Draw(picture)
    for rank in range(1, 8 * 4 ** (index % SCENES)):
        x, y = (rng.random(2) * size).tolist()
        circle = (x, y, max(min(size) * 0.35 / rank**0.5, 1))
        pen.regular_polygon(circle, int(rng.choice([3, 4, 6, 32])), float(rng.uniform(0, 360)), color())
    pixels = np.array(picture.filter(ImageFilter.GaussianBlur(min(min(size) / 170, 1.5))), np.float32)
    for octave in range(1, max(size).bit_length() - 1):
        shade = Image.fromarray(rng.normal(0, 3, (2**octave, 2**octave)).astype(np.float32))
        pixels += np.asarray(shade.resize(size, Image.Resampling.BICUBIC))[..., None]
    return (pixels + rng.normal(0, 3, pixels.shape)).clip(0, 255).astype(np.uint8)
