"""The neural compute engine: convolutions and pools, each with its rectifier.

Depthwise and grouped convolutions arrive as dense ones on slices of the channels, and large layers as tiles.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from edgedeploy.graph.core import Array
from edgedeploy_myriad.artifact.blob import EngineTask
from edgedeploy_myriad.simulator.faults import StageFault, UnknownStage
from edgedeploy_myriad.simulator.memory import Tensor
from edgedeploy_myriad.simulator.windows import Window, convolve, fold

_RIGHT, _BOTTOM, _TOP, _LEFT = 1, 2, 4, 8
_LANES = 8  # the weights lie as [outputs / 8][inputs][kernel][8]


def run_engine(tasks: Sequence[EngineTask], tensors: Sequence[Tensor]) -> None:
    for task in _joined(tasks):
        x, y, weights, bias, scale = (tensors[index] if index >= 0 else None for index in task.buffers)
        if x is None or y is None:
            raise StageFault("lacks one of its tensors")
        if task.kind == "convolution" and weights is not None:
            _convolution(task, x.planes(), y.planes(), weights, bias, scale)
        elif task.kind in ("maximum", "average"):
            _pool(task, x.planes(), y.planes())
        else:
            raise UnknownStage(f"is a {task.kind} layer in a form that the simulator lacks")


def _joined(tasks: Sequence[EngineTask]) -> list[EngineTask]:
    """Tasks that continue one another's channels, as one."""
    joined = list(tasks[:1])
    for task in tasks[1:]:
        if task == joined[-1] and task.channels.start == joined[-1].channels.stop:
            joined[-1] = dataclasses.replace(task, channels=range(joined[-1].channels.start, task.channels.stop))
        else:
            joined.append(task)
    return joined


def _rectified(task: EngineTask, x: Array) -> Array:
    if task.rectifier is None:
        return x
    threshold, below, above = task.rectifier
    return np.maximum(x, 0) if task.rectifier == (0, 0, 1) else np.where(x < threshold, x * below, x * above)


def _window(task: EngineTask, result: Sequence[int]) -> tuple[Window, float]:
    """The amount of padding is not stored: it is half the kernel, or none. Then what lies past the edge is unknown."""
    if task.padded_edges is None:
        return Window(task.kernel, [task.stride] * 2, (0, 0), result), np.nan
    return Window(task.kernel, [task.stride] * 2, [size // 2 for size in task.kernel], result), 0.0


def _convolution(
    task: EngineTask, x: Tensor, y: Tensor, packed: Tensor, bias: Tensor | None, scale: Tensor | None
) -> None:
    channels = slice(task.channels.start, min(task.channels.stop, y.shape[1]))
    lanes = packed.read().reshape(packed.shape[0], packed.shape[1], *task.kernel, _LANES)
    weights = np.moveaxis(lanes, -1, 1).reshape(-1, *lanes.shape[1:-1])[channels]
    # The input has spare channels that nothing wrote, and they meet only zeros.
    used = max(np.flatnonzero(weights.any((0, 2, 3))), default=0) + 1
    if used > x.shape[1]:
        raise StageFault("has weights for more channels than its input has")
    pool = task.pool or (1, 1)
    if max(pool) > max(x.shape[2:]) + 1:
        raise StageFault("has a window that does not fit its tensors")
    window, fill = _window(task, [size * factor for size, factor in zip(y.shape[2:], pool, strict=True)])
    result = convolve(x.viewed(np.s_[:, :used]).read(), weights[:, :used], window, fill)
    if bias:
        result += bias.read().reshape(-1, 1, 1)[channels]
    result = _rectified(task, result)
    if scale:  # undoes the power of two that the weights were multiplied by, and holds a leaky slope's fraction
        result *= scale.read().reshape(-1, 1, 1)[channels]
    if task.ceiling is not None:
        result = np.clip(result, 0, task.ceiling)
    if task.pool:
        result = fold(np.maximum, result, Window(pool, pool, (0, 0), y.shape[2:]))
    y.viewed(np.s_[:, channels]).write(result)


def _pool(task: EngineTask, x: Tensor, y: Tensor) -> None:
    """Its channels count across the batch."""
    for image in range(y.shape[0]):
        first, end = (max(edge - image * y.shape[1], 0) for edge in (task.channels.start, task.channels.stop))
        part = np.s_[image : image + 1, first : min(end, y.shape[1])]
        values = x.viewed(part).read()
        result = _maximum(task, values, y.shape[2:]) if task.kind == "maximum" else _average(task, values, y.shape[2:])
        y.viewed(part).write(_rectified(task, result))


def _average(task: EngineTask, x: Array, result: Sequence[int]) -> Array:
    window, fill = _window(task, result)
    return fold(np.add, window.padded(x, fill), window) / np.float32(task.kernel[0] * task.kernel[1])


def _maximum(task: EngineTask, x: Array, result: Sequence[int]) -> Array:
    """Only the edges whose bits are set are padded, by repeating them."""
    edges = task.padded_edges or 0
    before = [size // 2 if edges & edge else 0 for size, edge in zip(task.kernel, (_TOP, _LEFT), strict=True)]
    window = Window(task.kernel, [task.stride] * 2, before, result)
    padded = window.padded(x, -np.inf)
    for axis, edge, overhang in zip((2, 3), (_BOTTOM, _RIGHT), window.after(x.shape[2:]), strict=True):
        if overhang > 0 and not edges & edge:
            padded[(slice(None),) * axis + (slice(-overhang, None),)] = np.nan
    return fold(np.maximum, padded, window)
