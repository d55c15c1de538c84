"""Runs a blob's stages in their order, between its inputs and its outputs."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from edgedeploy.graph.core import Array, Tensors
from edgedeploy_myriad.artifact.blob import Blob, BlobPort, BlobStage
from edgedeploy_myriad.artifact.stages import name_of
from edgedeploy_myriad.simulator import detection, elementwise, layers, movement, recurrent, reductions  # noqa: F401
from edgedeploy_myriad.simulator.engine import run_engine
from edgedeploy_myriad.simulator.faults import StageFault, UnknownStage
from edgedeploy_myriad.simulator.memory import CMX_SLICE_BYTES, Memory, Tensor
from edgedeploy_myriad.simulator.registry import KERNELS

LARGEST_MEMORY = 1 << 30  # twice what any Myriad X has
SHAPE_SUFFIX = "@shape"  # of the output that holds another output's true shape
_BUILT_IN = ("Engine", "LoopStart", "LoopEnd")
# What NumPy and Python raise when parameters and tensors do not fit together.
_MISFITS = (ArithmeticError, LookupError, StopIteration, TypeError, ValueError, struct.error)


class Simulator:
    """Takes and gives arrays by the ports' names, in the model's own axis order. Raises StageFault.

    With `unrounded`, no tensor is rounded to FP16. That shows what the stages mean, apart from their precision.
    """

    def __init__(self, blob: Blob, *, unrounded: bool = False) -> None:
        self._blob, self._unrounded = blob, unrounded
        if (needed := blob.memory_bytes - blob.size + blob.cmx_slices * CMX_SLICE_BYTES) > LARGEST_MEMORY:
            raise StageFault(f"it asks for {needed / 1e6:,.0f} MB of memory, which no Myriad X has")
        if blob.batch != 1:
            raise UnknownStage(f"it repeats its stages for a batch of {blob.batch}, which the simulator does not")
        for ports, room in ((blob.inputs, blob.input_bytes), (blob.outputs, blob.output_bytes)):
            if odd := next((port for port in ports if not 0 < port.size <= room), None):
                raise StageFault(f"its port '{odd.name}' does not fit the memory that it sets aside")
        for number, stage in enumerate(blob.stages, 1):
            for name in (name_of(each.code) for each in (stage, stage.injected) if each):
                if name not in KERNELS and name not in _BUILT_IN:
                    raise UnknownStage(f"stage {number} is a {name}, which the simulator lacks")

    @property
    def outputs(self) -> list[BlobPort]:
        return [port for port in self._blob.outputs if not port.name.endswith(SHAPE_SUFFIX)]

    def __call__(self, feed: Mapping[str, Array]) -> Tensors:
        """Floats come back as float32."""
        doing = "an input"
        try:
            with np.errstate(all="ignore"):
                memory = Memory(self._blob, unrounded=self._unrounded)
                for port in self._blob.inputs:
                    Tensor(memory, port.buffer).in_model_order().write(np.asarray(feed[port.name]))
                for index, stage, trip in _schedule(self._blob.stages):
                    doing = f"stage {index + 1} ({name_of(stage.code)})"
                    _execute(stage, trip, memory)
                results = {}
                for port in self.outputs:
                    doing = f"output '{port.name}'"
                    results[port.name] = self._output(port, memory)
                return results
        except StageFault as fault:
            raise type(fault)(f"{doing} {fault}") from None
        except _MISFITS as error:
            raise StageFault(f"{doing} does not fit its tensors ({error or type(error).__name__})") from error

    def _output(self, port: BlobPort, memory: Memory) -> Array:
        tensor = Tensor(memory, port.buffer).in_model_order()
        for other in self._blob.outputs:
            if other.name == port.name + SHAPE_SUFFIX:
                tensor = tensor.viewed(tuple(map(slice, Tensor(memory, other.buffer).ints())))
        return tensor.read().astype("float32" if tensor.is_float else port.dtype, order="C")


def _schedule(stages: Sequence[BlobStage]) -> Iterator[tuple[int, BlobStage, int]]:
    """Each stage's index as it runs, with the trip of the loop that it is in. Loops do not nest."""
    index, start, trip = 0, 0, 0
    while index < len(stages):
        stage = stages[index]
        yield index, stage, trip
        name = name_of(stage.code)
        start = index if name == "LoopStart" else start
        again = name == "LoopEnd" and trip + 1 < struct.unpack_from("<i", stage.parameters)[0]
        index, trip = (start, trip + 1) if again else (index + 1, 0 if name == "LoopEnd" else trip)


def _execute(stage: BlobStage, trip: int, memory: Memory) -> None:
    name, tensors = name_of(stage.code), [Tensor(memory, buffer) for buffer in stage.buffers]
    if name == "Engine":
        run_engine(stage.tasks, tensors)
        if stage.injected:
            _execute(stage.injected, trip, memory)
    elif name == "LoopStart":
        for piece, whole in _pieces(stage.parameters, 12, trip, tensors):
            piece.copy_from(whole)
    elif name == "LoopEnd":
        for piece, whole in _pieces(stage.parameters, 8, trip, tensors):
            whole.copy_from(piece)
    else:
        KERNELS[name](stage.parameters, tensors)


def _pieces(parameters: bytes, rules_at: int, trip: int, tensors: Sequence[Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
    """Each tensor of a loop's body that stands for a slice of an outer one, and that slice on this trip."""
    if struct.unpack_from("<i", parameters)[0] < 0 or not tensors:
        raise UnknownStage("has no fixed number of trips, which the simulator needs")
    rules = struct.iter_unpack("<4i", parameters[rules_at:])
    for (axis, start, stride, _), whole, piece in zip(rules, tensors[::2], tensors[1::2], strict=True):
        along = whole.axis(axis)
        size = piece.shape[piece.axis(axis)] if axis < piece.rank else 1
        first = start % (whole.shape[along] + 1) + trip * stride - (size if stride < 0 else 0)
        if stride == 0 or not 0 <= first <= whole.shape[along] - size:
            raise StageFault("steps outside its tensor")
        yield piece, whole.viewed((slice(None),) * along + (slice(first, first + size),))
