"""PointNet++'s grouping operators.

QueryBallPoint gives, for each centre, the first `nsample` points that are strictly closer than `radius`, and their
number. Spare slots repeat the first hit, and an empty ball is filled with the nearest point.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from edgedeploy.custom.definition import define
from edgedeploy.graph.builder import Builder
from edgedeploy.graph.core import FLOAT, INT32, INT64, Array, Decline, Value

Shape = tuple[Any, ...]

_BLOCK = 2048  # FP16 holds every integer up to this one
_PAIRS_AT_ONCE = 1 << 22


def _ball_shapes(xyz1: Shape, xyz2: Shape, *, radius: float, nsample: int) -> list[Shape]:
    if any(len(shape) != 3 or (isinstance(shape[2], int) and shape[2] != 3) for shape in (xyz1, xyz2)):
        raise Decline("QueryBallPoint takes points and centres of the shape [batch, count, 3]")
    return [(*xyz2[:2], nsample), xyz2[:2]]


def _ball_reference(xyz1: Array, xyz2: Array, *, radius: float, nsample: int) -> tuple[Array, Array]:
    indices, counts = np.empty((*xyz2.shape[:2], nsample), INT32), np.empty(xyz2.shape[:2], INT32)
    step = max(_PAIRS_AT_ONCE // xyz1.shape[1], 1)
    for item, cloud in enumerate(xyz1):
        for start in range(0, xyz2.shape[1], step):
            rows = item, slice(start, start + step)
            x, y, z = (np.square(cloud[:, axis] - xyz2[rows][:, axis, None]) for axis in range(3))
            squared = x + y + z
            inside = np.sqrt(squared) < np.float32(radius)
            rank = inside.cumsum(axis=1, dtype=INT32)
            counts[rows] = np.minimum(rank[:, -1], nsample)
            indices[rows] = np.where(rank[:, -1] > 0, inside.argmax(axis=1), squared.argmin(axis=1))[:, None]
            ball, point = np.nonzero(inside & (rank <= nsample))
            indices[item, start + ball, rank[ball, point] - 1] = point
    return indices, counts


def _least_square_outside(radius: np.float32) -> np.float32:
    """The least float whose root is not below `radius`, so that no root need be taken."""
    if not 0 < radius < np.inf:
        return np.maximum(radius, np.float32(0))
    limit = np.nextafter(radius * radius, np.float32(np.inf))
    while np.sqrt(below := np.nextafter(limit, np.float32(0))) >= radius:
        limit = below
    return limit


def _first_marked(op: Builder, marks: Value, count: int) -> tuple[Value, Value]:
    """The int32 positions of the first `count` ones on the last axis of [B, M, N], and ones where there was one.

    A mark is weighted by its distance from the end, and TopK's values give the positions, so no order of ties is
    relied on. A long axis is searched in blocks whose weights FP16 holds exactly, and then their finds are searched.
    """
    length = marks.dim(2)
    blocks = -(-length // _BLOCK)
    size = max(-(-length // blocks), count)
    if blocks > 1 and 2 * count > size:
        raise Decline(f"nsample is {count}, and with more than {_BLOCK} points it may be at most {size // 2}")
    if size > _BLOCK:
        raise Decline(f"nsample is {count}, and may be at most {_BLOCK}")
    if blocks * size > length:
        marks = op.Pad(marks, [0, 0, 0, 0, 0, blocks * size - length])
    if blocks > 1:
        marks = op.Reshape(marks, [0, 0, blocks, size])
    best = op.node("TopK", [marks * np.arange(size, 0, -1, dtype=FLOAT), [count]], {"axis": -1}, 2)[0]
    found, positions = op.Min(best, 1.0), op.cast(size - op.Max(best, 1.0), INT32)
    if blocks == 1:
        return positions, found
    positions = positions + np.arange(0, blocks * size, size, dtype=INT32)[:, None]
    chosen, found = _first_marked(op, op.Reshape(found, [0, 0, blocks * count]), count)
    return op.GatherElements(op.Reshape(positions, [0, 0, blocks * count]), chosen, axis=2), found


def _ball_decomposition(op: Builder, xyz1: Value, xyz2: Value, *, radius: float, nsample: int) -> list[Value]:
    # A power of two changes no rounding, and puts the squares near the radius where FP16 has its full precision.
    scale = 2.0 ** (-1 - math.frexp(radius)[1]) if 0 < radius < math.inf else 1.0
    limit = float(_least_square_outside(np.float32(radius))) * scale**2
    points, centres = op.Transpose(xyz1 * scale, perm=[0, 2, 1]), xyz2 * scale
    # Differences first: |p|^2 - 2pc + |c|^2 would lose the distance to cancellation.
    x, y, z = (op.slice(points, 1, axis, axis + 1) - op.slice(centres, 2, axis, axis + 1) for axis in range(3))
    squared = x * x + y * y + z * z
    nearest = op.ReduceMin(squared, [2])
    # The nearest point is always marked, and so fills a ball that is otherwise empty.
    zero, one = np.float32(0), np.float32(1)
    marks = op.Where(op.Less(squared, limit), one, op.Where(op.Greater(squared, nearest), zero, one))
    positions, found = _first_marked(op, marks, nsample)
    found = op.Where(op.Less(nearest, limit), found, zero)
    first = op.slice(positions, 2, 0, 1)
    return [first + (positions - first) * op.cast(found, INT32), op.ReduceSum(found, [2], keepdims=0)]


def _group_shapes(points: Shape, idx: Shape) -> list[Shape]:
    if len(points) != 3 or len(idx) != 3:
        raise Decline("GroupPoint takes points [batch, count, channels] and indices [batch, centres, nsample]")
    return [(*idx, points[2])]


def _group_reference(points: Array, idx: Array) -> Array:
    """An index out of range gives zeros, as on the GPU."""
    inside = (idx >= 0) & (idx < points.shape[1])
    return np.where(inside[..., None], points[np.arange(len(points))[:, None, None], idx * inside], 0)


def _group_decomposition(op: Builder, points: Value, idx: Value) -> Value:
    if not points.is_static:
        return op.GatherND(points, op.Unsqueeze(op.cast(idx, INT64), [3]), batch_dims=1)
    batch, count, channels = points.shape
    starts = np.arange(0, batch * count, count, dtype=INT32).reshape(-1, 1, 1)
    return op.Gather(op.reshape(points, [batch * count, channels]), idx + starts if batch > 1 else idx, axis=0)


QUERY_BALL_POINT = define(
    "QueryBallPoint",
    inputs={"xyz1": "float32", "xyz2": "float32"},
    outputs={"idx": "int32", "pts_cnt": "int32"},
    attributes={"radius": float, "nsample": int},
    shapes=_ball_shapes,
    reference=_ball_reference,
    decompose=_ball_decomposition,
)
GROUP_POINT = define(
    "GroupPoint",
    inputs={"points": "float32", "idx": "int32"},
    outputs={"out": "float32"},
    shapes=_group_shapes,
    reference=_group_reference,
    decompose=_group_decomposition,
)
BUILT_IN = {op.name: op for op in (QUERY_BALL_POINT, GROUP_POINT)}
