"""Counts the work that each stage of a blob holds. It executes nothing, so any blob that can be read has a count."""

from __future__ import annotations

import contextlib
import math
import struct
from collections import Counter
from collections.abc import Iterable, Iterator

from edgedeploy_myriad.artifact.blob import ITEM_BYTES, Blob, BlobStage, Buffer, EngineTask, Region
from edgedeploy_myriad.artifact.stages import name_of

Work = Counter[str]  # an amount for each of these:
ENGINE_CYCLES, ENGINE_STAGES = "engine cycles", "engine stages"
MOVED_BYTES = "moved bytes"  # to and from main memory, by the engine and by copies
MEMORY_BOUND_BYTES, COMPUTE_BOUND_BYTES = "memory-bound bytes", "compute-bound bytes"  # of kernels on the shaves
SHAVE_STAGES, SHAVE_CONVOLUTIONS = "shave stages", "shave convolutions"  # the second rearrange their operands first
SHAVE_PRODUCTS, COMPARISONS = "shave products", "comparisons"
INFERENCES = "inferences"

SHARING_CYCLES = (0, 5, 11, 19, 31)  # what each pixel costs more, by the way in which the multipliers are shared
_POOLED_AT_ONCE = 16  # channels
_CHANNELS = 3  # the digit of that axis
_CONVOLUTIONS = ("Conv", "DepthConv", "Im2ColConv", "RefConvolution")
_MULTIPLYING = (*_CONVOLUTIONS, "Deconv", "DepthDeconv", "FC", "GEMM", "LSTMCell")
_LOOKING_UP = ("Gather", "GatherElements", "GatherND")
# They take a vector instruction or two for each element. The bytes of the others wait for exponentials and the like.
_MEMORY_BOUND = {
    *[
        "Abs",
        "Bias",
        "BiasLeakyRelu",
        "BiasRelu",
        "Clamp",
        "Convert",
        "LeakyRelu",
        "Max",
        "Min",
        "PRelu",
        "Prod",
        "Relu",
        "Scale",
        "ScaleShift",
        "SCRelu",
    ],
    *["Sum", "Broadcast", "Concat", "Gather", "Pad", "Permute", "Resample", "StridedSlice", "Tile", "Upsampling"],
    *_MULTIPLYING,  # whose products are counted too
}
_OVERLAP = 4  # comparisons, for that of two boxes
_RIVALS = 10  # boxes that survive in a list; only the picture decides it


class _Counter:
    def __init__(self, blob: Blob) -> None:
        self._constants = blob.constants

    def sizes(self, buffer: Buffer) -> tuple[int, ...]:
        """The innermost first. A tensor whose shape only the run knows counts as one row."""
        if buffer.data.region is Region.ABSENT:
            return (0,)
        if buffer.sizes.region is not Region.CONSTANTS:
            return (1,)
        return struct.unpack_from(f"<{len(buffer.axes)}I", self._constants, buffer.sizes.offset)

    def elements(self, buffer: Buffer) -> int:
        return math.prod(self.sizes(buffer))

    def size(self, buffer: Buffer) -> int:
        return self.elements(buffer) * ITEM_BYTES[buffer.dtype]

    def _cycles(self, task: EngineTask, stage: BlobStage) -> float:
        x, y = (self.sizes(stage.buffers[index]) for index in task.buffers[:2])
        pixels, taps = y[0] * y[1] * math.prod(task.pool or ()), math.prod(task.kernel)
        if task.kind != "convolution":
            return pixels * taps * math.ceil(len(task.channels) / _POOLED_AT_ONCE)
        return pixels * (SHARING_CYCLES[task.sharing] + x[2] / 2**task.sharing * taps)

    def _products(self, name: str, stage: BlobStage) -> int:
        """Of a layer that the engine does not take."""
        x, y = stage.buffers[0], stage.buffers[-1 if name == "GEMM" else 1]
        if name == "GEMM":  # (m k) (k n) (m n) is the square of m k n, in each matrix of a batch
            batch = math.prod(self.sizes(y)[2:])
            return math.isqrt(self.elements(x) * self.elements(stage.buffers[1]) * self.elements(y) // batch)
        if name == "LSTMCell":
            return self.elements(stage.buffers[3]) * math.prod(struct.unpack_from("<2i", stage.parameters, 4))
        if name not in _MULTIPLYING:
            return 0
        places = y if name in _CONVOLUTIONS else x
        channels = self.sizes(places)[places.axes[::-1].index(_CHANNELS)]
        return self.elements(stage.buffers[2]) * self.elements(places) // channels

    def _comparisons(self, name: str, stage: BlobStage) -> float:
        if name == "TopK":
            kept = self.elements(stage.buffers[2]) * self.sizes(stage.buffers[0])[_first_parameter(stage)]
            return self.elements(stage.buffers[0]) * math.log2(1 + kept / self.elements(stage.buffers[0]))
        return self.elements(stage.buffers[1]) * _RIVALS * _OVERLAP if name in ("NMS", "DetectionOutput") else 0

    def _bytes(self, name: str, stage: BlobStage) -> int:
        if name in _LOOKING_UP:  # it reads only what it gives
            return 2 * self.size(stage.buffers[1]) + self.size(stage.buffers[2])
        return 0 if name in ("LoopStart", "LoopEnd") else sum(map(self.size, stage.buffers))

    def _moved(self, buffers: Iterable[Buffer]) -> int:
        return sum(self.size(each) for each in buffers if each.data.region is not Region.CMX)

    def work(self, stage: BlobStage) -> Work:
        name, found = name_of(stage.code), Work()
        with contextlib.suppress(ArithmeticError, LookupError, ValueError, struct.error):  # in a damaged blob
            if stage.tasks:
                found[ENGINE_STAGES] = 1
                found[ENGINE_CYCLES] = round(sum(self._cycles(task, stage) for task in stage.tasks))
                # An injected stage runs beside the engine, and only competes with it for the memory.
                found[MOVED_BYTES] = self._moved((*stage.buffers, *(stage.injected.buffers if stage.injected else ())))
            elif name == "Copy":  # by DMA, which starts no kernel
                found[MOVED_BYTES] = self._moved(stage.buffers)
            else:
                is_affine = name == "Power" and struct.unpack_from("<f", stage.parameters, 8) == (1,)
                is_light = name in _MEMORY_BOUND or is_affine
                found[SHAVE_CONVOLUTIONS if name in _CONVOLUTIONS else SHAVE_STAGES] = 1
                found[MEMORY_BOUND_BYTES if is_light else COMPUTE_BOUND_BYTES] = self._bytes(name, stage)
                found[SHAVE_PRODUCTS] = self._products(name, stage)
                found[COMPARISONS] = round(self._comparisons(name, stage))
        return found


def _first_parameter(stage: BlobStage) -> int:
    return int.from_bytes(stage.parameters[:4], "little", signed=True)


def work_of_stages(blob: Blob) -> Iterator[Work]:
    """A stage in a loop counts for all its trips."""
    counter, trips = _Counter(blob), 1
    for stage in blob.stages:
        if name_of(stage.code) == "LoopStart":
            trips = max(_first_parameter(stage), 1)
        yield Work({kind: amount * trips * max(blob.batch, 1) for kind, amount in counter.work(stage).items()})
        trips = 1 if name_of(stage.code) == "LoopEnd" else trips
