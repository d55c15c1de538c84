"""Holds a task against a model's ports, with edgedeploy's own errors."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np

from edgedeploy.contracts.manifest import Port
from edgedeploy.graph.core import Array, Tensors
from edgedeploy.recipe.task import Task
from edgedeploy.support.errors import UsageError, did_you_mean
from edgedeploy.tasks import decoding
from edgedeploy.tasks.tables import FrameSize, Misfit, UnknownOutput


@contextlib.contextmanager
def decoding_of(outputs: Sequence[str]) -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):
            yield
    except UnknownOutput as name:
        message = f"the recipe's task names the output '{name}', which the model lacks"
        raise UsageError("task-mismatch", message, did_you_mean(str(name), list(outputs))) from None
    except Misfit as problem:
        message = f"the recipe's task does not fit the model: {problem}"
        raise UsageError("task-mismatch", message, "correct the keys under task:") from None


def frame_size(inputs: Sequence[Port]) -> FrameSize | None:
    """The size of the picture that the model takes."""
    for port in inputs:
        if port.image:
            return port.image.width, port.image.height
    for port in inputs:
        sizes = [size if isinstance(size, int) else size.opt for size in port.shape[-3:] if size is not None]
        if len(sizes) == 3:
            return (sizes[2], sizes[1]) if sizes[0] <= 4 else (sizes[1], sizes[0])
    return None


def as_rows(task: Task, outputs: Tensors, size: FrameSize) -> Array:
    """The first image's best candidates before the task's NMS: rows of class, score, and corners as shares."""
    found = decoding.suppress(decoding.candidates(task, outputs, size)[0], float(np.finfo("float32").tiny), 1)
    corners = found.corners / (np.tile(size, 2) if decoding.in_pixels(task, found.corners) else 1)
    return np.column_stack([found.classes, found.scores, corners]).astype("float32")
