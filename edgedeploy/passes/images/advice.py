"""Warnings about a mean and scale that would give a model other numbers than it was trained on."""

from __future__ import annotations

import numpy as np

from edgedeploy.graph import Graph, Node, Value, traits
from edgedeploy.recipe.schema import example_image
from edgedeploy.samples.wanted import Wanted
from edgedeploy.support.journal import Journal

_KEEP_THE_SCALE = traits.COPYING | {"Cast", "Concat", "Pad", "Resize"}
_PIXEL_SIZED = 32  # a divisor or an offset from this size up is meant for pixels of 0 to 255


def advise(graph: Graph, name: str, wanted: Wanted, journal: Journal) -> None:
    key = f"inputs.{name}.image"
    if np.abs(wanted.scale).max() < 1:
        journal.warn(
            f"{key} divides pixels of 0 to 255 by {np.abs(wanted.scale).max():g}, which enlarges them. If the mean and "
            "scale were meant for pixels of 0 to 1, multiply both by 255; if the scale was a factor, give its inverse"
        )
    if wanted.dtype.kind in "iu" and np.abs(wanted.scale).max() >= _PIXEL_SIZED:
        journal.warn(
            f"input '{name}' is {wanted.dtype}, so the scale of {key} leaves it only a few levels; "
            f"such a model usually wants {example_image(wanted.dtype.name, wanted.color)}"
        )
    first, gain, offset = _own_normalisation(graph, graph.inputs[name])
    expects_pixels = gain * _PIXEL_SIZED <= 1 or abs(offset) >= _PIXEL_SIZED * gain
    if first and wanted.normalises and (expects_pixels or (offset < 0 and wanted.mean.any())):
        journal.warn(
            f"the model already seems to normalise input '{name}', from {first.label} on, so {key} may do it a second "
            "time. If so, remove its mean and scale"
        )


def _own_normalisation(graph: Graph, value: Value) -> tuple[Node | None, float, float]:
    """The constant arithmetic that the model starts with: its first node, and roughly `gain * x + offset`."""
    first, gain, offset = None, 1.0, 0.0
    while node := next((use for use in graph.uses(value) if use.op != "Shape"), None):
        if node.op in ("Add", "Sub", "Mul", "Div"):
            other = node.inputs[node.inputs[0] is value].const
            if other is None or not other.size or (node.op in ("Sub", "Div") and node.inputs[0] is not value):
                break
            number = float(other.mean())
            if node.op in ("Add", "Sub"):
                offset += number if node.op == "Add" else -number
            elif number:
                factor = number if node.op == "Mul" else 1 / number
                gain, offset = gain * abs(factor), offset * factor
            first = first or node
        elif node.op not in _KEEP_THE_SCALE:
            break
        value = node.output
    return first, gain, offset
