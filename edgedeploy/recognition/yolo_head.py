"""Finds a YOLO's grids in its graph, by the arithmetic that turns them into boxes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from edgedeploy.graph import Graph, Node, Value
from edgedeploy.graph.runner import Runner
from edgedeploy.standalone.transform import Size


@dataclass(frozen=True)
class AnchorFree:
    """Each cell gives the distances from its centre to a box's sides."""

    near: Value  # [images, 2, cells]: to the left and the top
    far: Value
    scores: Value  # [images, classes, cells]
    grids: tuple[Size, ...]
    gives_corners: bool  # and not a centre and a size


@dataclass(frozen=True)
class AnchoredGrid:
    raw: Value  # [images, anchors * columns, down, across]
    activated: Value  # [images, anchors, down, across, columns]
    anchors: list[list[float]]


def _cell_centres(value: Value) -> tuple[Size, ...]:
    """The grids, if this constant lists the centres of their cells."""
    if value.const is None or value.rank < 2 or value.shape[-2] != 2 or value.size != 2 * value.shape[-1]:
        return ()
    places = value.array.reshape(2, -1).T - 0.5
    grids = []
    for part in np.split(places, np.flatnonzero(~places.any(1))[1:]):
        across, down = (int(each) + 1 for each in np.nan_to_num(part[-1], posinf=0))
        if (
            across * down != len(part)
            or across < 1
            or (part != np.indices((down, across)).reshape(2, -1)[::-1].T).any()
        ):
            return ()
        grids.append((across, down))
    return tuple(grids)


def _beside_centres(graph: Graph, op: str) -> list[tuple[Node, Value, tuple[Size, ...]]]:
    return [
        (node, other, grids)
        for node in graph.nodes
        if node.op == op and node.output.is_static and node.output.rank == 3
        for centres, other in (node.inputs, node.inputs[::-1])[: 1 if op == "Sub" else 2]
        if (grids := _cell_centres(centres)) and other.made_by("Slice", "Split")
    ]


def anchor_free(graph: Graph) -> AnchorFree | None:
    before = _beside_centres(graph, "Sub")
    if len(before) != 1:
        return None
    ((corner, near, grids),) = before
    assert near.node
    after = [
        far for _, far, _ in _beside_centres(graph, "Add") if far.node and far.node.inputs[0] is near.node.inputs[0]
    ]
    sigmoids = [node.output for node in graph.nodes if node.op == "Sigmoid" and node.output.is_static]
    scores = [each for each in sigmoids if each.rank == 3 and each.shape[::2] == near.shape[::2]]
    if len(after) != 1 or len(scores) != 1:
        return None
    return AnchorFree(near, after[0], scores[0], grids, any(use.op == "Concat" for use in graph.uses(corner.output)))


def _anchored_grid(graph: Graph, sigmoid: Node, size: Size) -> AnchoredGrid | None:
    activated = decoded = sigmoid.output
    turned = sigmoid.inputs[0].made_by("Transpose")
    shaped = turned and turned.inputs[0].made_by("Reshape")
    if not turned or not shaped or list(turned.attrs["perm"]) != [0, 1, 3, 4, 2] or not activated.is_static:
        return None
    while not decoded.made_by("Concat") and graph.uses(decoded):
        decoded = graph.uses(decoded)[0].output
    part, (images, count, down, across, columns) = Graph({"x": activated}, {"y": decoded}), activated.shape
    reads_no_more = all(each.node or each.const is not None for node in part.nodes for each in node.inputs)
    if (
        not reads_no_more
        or decoded.known_dims != activated.dims
        or shaped.inputs[0].dims != (images, count * columns, down, across)
    ):
        return None
    # At 0.75 a box lies on its cell's far corner, and is 2.25 times its anchor.
    boxes = Runner(part)({"x": np.full(activated.shape, 0.75)})["y"][0]
    corners = (np.indices((down, across))[::-1].transpose(1, 2, 0) + 1) * np.divide(size, (across, down))
    if not np.allclose(boxes[..., :2], corners) or not np.allclose(boxes[..., 2:4], boxes[:, :1, :1, 2:4]):
        return None
    return AnchoredGrid(shaped.inputs[0], activated, (boxes[:, 0, 0, 2:4].astype(float) / 2.25).round(3).tolist())


def anchored(graph: Graph, size: Size) -> list[AnchoredGrid]:
    """YOLOv5's and YOLOv7's grids, the finest first."""
    found = (_anchored_grid(graph, node, size) for node in graph.nodes if node.op == "Sigmoid")
    return sorted(filter(None, found), key=lambda grid: -grid.raw.shape[-1])


def classes(graph: Graph, size: Size | None) -> int | None:
    """How many the head has, if there is one."""
    if free := anchor_free(graph):
        return free.scores.shape[1]
    return grids[0].activated.shape[-1] - 5 if size and (grids := anchored(graph, size)) else None


def has_grids(graph: Graph, size: Size | None) -> bool:
    return classes(graph, size) is not None
