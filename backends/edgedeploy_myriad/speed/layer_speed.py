"""The model of estimate.py, for layers that are not compiled yet. It chooses between equivalent forms."""

from __future__ import annotations

import math

from edgedeploy.graph import Node
from edgedeploy_myriad.speed import workload
from edgedeploy_myriad.speed.estimate import milliseconds

MULTIPLIERS = 256
LARGEST_KERNEL = 15
TILE_ELEMENTS = 196_608  # a larger result does not fit half the memory of 6 shaves, so it is made in tiles and copied
_COEFFICIENTS = 256  # that a block of multipliers holds for each output
_BYTES = 2


def engine_cycles(inputs: int, outputs: int, taps: int) -> int:
    """For each pixel, with the best way to share the multipliers. Too many weights are split over the inputs."""
    ways = [(2**sharing, extra) for sharing, extra in enumerate(workload.SHARING_CYCLES)]
    fitting = [way for way in ways if math.ceil(inputs / way[0]) * taps <= _COEFFICIENTS] or ways[-1:]
    return min(
        math.ceil(outputs * blocks / MULTIPLIERS) * (math.ceil(inputs / blocks) * taps + extra)
        for blocks, extra in fitting
    )


def dense_ms(inputs: int, outputs: int, taps: int, pixels: int) -> float:
    tiles = math.ceil(outputs * pixels / TILE_ELEMENTS)
    return milliseconds(
        {
            workload.ENGINE_CYCLES: engine_cycles(inputs, outputs, taps) * pixels,
            workload.ENGINE_STAGES: tiles,
            workload.MOVED_BYTES: inputs * outputs * taps * _BYTES * tiles,
        }
    )


def shave_ms(elements: int, products: int = 0) -> float:
    """Of a memory-bound stage that reads and writes this many elements in all. With `products`, it is a convolution."""
    stage = workload.SHAVE_CONVOLUTIONS if products else workload.SHAVE_STAGES
    return milliseconds({stage: 1, workload.MEMORY_BOUND_BYTES: elements * _BYTES, workload.SHAVE_PRODUCTS: products})


def copy_ms(elements: int) -> float:
    return milliseconds({workload.MOVED_BYTES: 2 * elements * _BYTES})


def pixels_of(conv: Node) -> int:
    return math.prod(conv.output.shape[2:])


def conv_ms(conv: Node, taps: int | None = None) -> float:
    """On the engine, with its own kernel or one of this many `taps`.

    The compiler cuts a depthwise layer into two or more dense ones, by their cycles alone.
    """
    (outputs, inputs, *kernel), groups = conv.inputs[1].shape, conv.attrs["group"]
    taps, pixels = taps or math.prod(kernel), pixels_of(conv)
    if groups == outputs > 1 == inputs:
        size = min(range(1, groups), key=lambda size: math.ceil(groups / size) * engine_cycles(size, size, taps))
        return math.ceil(groups / size) * dense_ms(size, size, taps, pixels)
    return groups * dense_ms(inputs, outputs // groups, taps, pixels)
