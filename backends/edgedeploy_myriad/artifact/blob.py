"""Reads a Myriad X blob: its header, its ports, and its stages with their buffers. It trusts none of the bytes."""

from __future__ import annotations

import math
import struct
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import Any

from edgedeploy.support.errors import UsageError

MAGIC = 9709
NATIVE_VERSION = (6, 0)  # what the compiler stamps; OpenVINO loads no other, and depthai takes it too
MAX_RANK = 8
ENGINE_CODE = 38  # of a stage on the neural compute engine
_CUSTOM_CODE = 115  # of a stage that holds machine code, and lays out its buffers in its own way
_END_OF_STAGE = 0x7F83FF19
_HEADER_AT, _VERSION_AT = 52, 60
_TYPES = (("float16", 2), ("uint8", 1), ("int32", 4), ("float32", 4), ("int8", 1))
ITEM_BYTES = dict(_TYPES)
_AXES = "WHCND"  # by their digit in an order code, from 1
_MODEL_ORDER = (4, 3, 5, 2, 1)  # N, C, D, H, W. Above rank 5 the digits simply fall


class Region(IntEnum):
    """Where bytes lie."""

    ABSENT = 0
    INPUT = 1
    OUTPUT = 2
    CONSTANTS = 3
    SCRATCH = 4
    CMX = 5  # the fast memory on the chip


@dataclass(frozen=True)
class Address:
    region: Region
    offset: int  # in bytes, from the start of the region


@dataclass(frozen=True)
class Buffer:
    """A tensor in memory. Its sizes and its strides are in memory too, the innermost first, and may be computed."""

    dtype: str  # a NumPy name
    axes: tuple[int, ...]  # the compiler's digit for each axis, the outermost in memory first
    sizes: Address
    strides: Address
    data: Address

    @property
    def to_model_order(self) -> list[int]:
        """The permutation that takes the axes from their order in memory to the model's."""
        ranking = _MODEL_ORDER if max(self.axes) <= 5 else range(15, 0, -1)
        return [self.axes.index(digit) for digit in ranking if digit in self.axes]


@dataclass(frozen=True)
class BlobPort:
    name: str
    shape: tuple[int, ...]  # as it lies in memory, the outermost axis first; depthai lists it reversed
    buffer: Buffer

    @property
    def dtype(self) -> str:
        return self.buffer.dtype

    @property
    def model_shape(self) -> tuple[int, ...]:
        return tuple(self.shape[axis] for axis in self.buffer.to_model_order)

    @property
    def size(self) -> int:
        """In bytes."""
        return ITEM_BYTES[self.dtype] * math.prod(self.shape)

    @property
    def layout(self) -> str:
        """The compiler's names for the axes, such as NCHW."""
        return "".join(_AXES[digit - 1] if digit <= len(_AXES) else "?" for digit in self.buffer.axes)

    @property
    def is_plain(self) -> bool:
        """Whether the axes lie in memory in the model's own order."""
        return self.buffer.to_model_order == list(range(len(self.shape)))


@dataclass(frozen=True)
class EngineTask:
    """One descriptor of an engine stage. Those of a stage differ only in their channels."""

    kind: str  # "convolution", "maximum", "average" or "dense"
    padded_edges: int | None  # None without padding; else bits for the edges that repeat: right, bottom, top, left
    buffers: tuple[int, ...]  # indices among the stage's, or -1: input, output, weights, bias, scale
    kernel: tuple[int, int]  # height, width
    stride: int
    pool: tuple[int, int] | None  # of the maximum that is taken of a convolution's result
    rectifier: tuple[int, int, int] | None  # a threshold, and the slopes below and above it
    ceiling: float | None
    channels: range = field(compare=False)  # of the output
    sharing: int = field(compare=False)  # it takes 2 ** this input channels at once, for that many fewer outputs


@dataclass(frozen=True)
class BlobStage:
    code: int  # the firmware's number for its operation
    parameters: bytes
    buffers: tuple[Buffer, ...]
    tasks: tuple[EngineTask, ...] = ()
    injected: BlobStage | None = None  # runs on the shaves while this one runs on the engine


@dataclass(frozen=True)
class Blob:
    version: tuple[int, int]
    shaves: int
    cmx_slices: int
    batch: int  # how many times the device repeats the stages
    scratch_bytes: int
    input_bytes: int
    output_bytes: int
    size: int
    inputs: tuple[BlobPort, ...]
    outputs: tuple[BlobPort, ...]
    stages: tuple[BlobStage, ...] = field(repr=False)
    constants: memoryview = field(repr=False)

    @property
    def stage_count(self) -> int:
        return len(self.stages)

    @property
    def stage_codes(self) -> list[int]:
        return [stage.code for stage in self.stages]

    @property
    def injected_codes(self) -> list[int]:
        return [stage.injected.code for stage in self.stages if stage.injected]

    @property
    def memory_bytes(self) -> int:
        """What one inference at a time takes of the device's main memory."""
        return self.size + self.scratch_bytes + self.input_bytes + self.output_bytes


class _Damaged(Exception):
    pass


def is_blob(head: bytes) -> bool:
    """Whether a file that starts with these bytes (56 or more) claims to be a blob."""
    return head[_HEADER_AT : _HEADER_AT + 4] == MAGIC.to_bytes(4, "little")


def restamp(data: bytes, version: tuple[int, int] = NATIVE_VERSION) -> bytes:
    """The compiler writes the version of its format, and blobconverter that of OpenVINO in its place."""
    return data[:_VERSION_AT] + struct.pack("<2I", *version) + data[_VERSION_AT + 8 :]


class _Reader:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self.at = 0
        self.ports: dict[Region, tuple[BlobPort, ...]] = {}

    def take(self, layout: str) -> tuple[Any, ...]:
        try:
            values = struct.unpack_from(f"<{layout}", self.data, self.at)
        except struct.error:
            raise _Damaged("one of its tables lies past the end of the file") from None
        self.at += struct.calcsize(f"<{layout}")
        return values

    def word(self) -> int:
        return self.take("I")[0]

    def description(self) -> tuple[str, tuple[int, ...], tuple[int, ...]]:
        """How a port and a buffer start: the type, the axes, and the places of the sizes and the strides."""
        kind, order, rank, *places = self.take("7I")
        axes = tuple(int(digit, 16) for digit in f"{order:x}")
        if kind >= len(_TYPES) or rank != len(set(axes)) or rank != len(axes) or not 1 <= min(axes) <= max(axes) <= 8:
            raise _Damaged("it describes a tensor that makes no sense")
        return _TYPES[kind][0], axes, tuple(places)

    def port_table(self, at: int, count: int, region: Region, constants: int) -> None:
        ports = []
        self.at = at
        for expected in range(count):
            index, offset, length = self.take("3I")
            if index != expected:
                raise _Damaged("its table of ports makes no sense")
            name = self.take(f"{length}s")[0].partition(b"\0")[0].decode(errors="replace")
            dtype, axes, (_, sizes, _, strides) = self.description()
            places = Address(Region.CONSTANTS, sizes), Address(Region.CONSTANTS, strides), Address(region, offset)
            following, self.at = self.at, constants + sizes
            ports.append(BlobPort(name, self.take(f"{len(axes)}I")[::-1], Buffer(dtype, axes, *places)))
            self.at = following
        self.ports[region] = tuple(ports)

    def port_start(self, region: int) -> int:
        """A place in an input or an output is followed by the port's index and its size."""
        if region not in (Region.INPUT, Region.OUTPUT):
            if region > max(Region):
                raise _Damaged("a stage's tensor lies in no known memory")
            return 0
        index, ports = self.take("2I")[0], self.ports[Region(region)]
        if index >= len(ports):
            raise _Damaged("a stage names a port that does not exist")
        return ports[index].buffer.data.offset

    def buffer(self) -> Buffer:
        dtype, axes, (sizes_in, sizes, strides_in, strides) = self.description()
        data_in = self.word()
        data, sizes, strides = (
            self.port_start(each) + at for each, at in ((data_in, 0), (sizes_in, sizes), (strides_in, strides))
        )
        places = (sizes_in, sizes), (strides_in, strides), (data_in, data + self.word())
        return Buffer(dtype, axes, *(Address(Region(region), offset) for region, offset in places))

    def engine_task(self) -> EngineTask:
        code = self.word()
        if code not in (0, 1, 2, 4):
            raise _Damaged("an engine stage is of no known kind")
        kind = ("average" if self.word() else "maximum") if code == 4 else "dense" if code == 2 else "convolution"
        sharing = self.word()
        padded_edges = self.word() if self.word() else None
        buffers = self.take("5i")
        first, count, width, height, stride = self.take("5I")
        pool = self.take("2I")[::-1] if code == 1 else None
        rectifier = self.take("3i") if self.word() else None
        ceiling = self.take("f")[0] if self.word() else None
        self.take("2I")  # whether data and weights are still loaded
        channels = range(first, first + count)
        return EngineTask(
            kind, padded_edges, buffers, (height, width), stride, pool, rectifier, ceiling, channels, sharing
        )

    def stage(self, *, may_host: bool = True) -> BlobStage:
        start = self.at
        length, code, _shaves, parameter_bytes = self.take("4I")
        buffers_at, mark_at = start + 12 + parameter_bytes, start + length - 8
        if not self.at <= buffers_at <= mark_at <= len(self.data):
            raise _Damaged("its list of stages makes no sense")
        parameters, tasks, injected = self.data[self.at : buffers_at], [], None
        if code == ENGINE_CODE and may_host:
            tasks = [self.engine_task() for _ in range(self.word())]
            injected = self.stage(may_host=False) if self.word() else None
            buffers_at += 4  # after their count
        self.at, buffers = mark_at if code == _CUSTOM_CODE else buffers_at, []
        while self.at < mark_at:
            buffers.append(self.buffer())
        if self.at != mark_at or self.take("2I") != (code, _END_OF_STAGE):
            raise _Damaged("a stage does not end where it says")
        return BlobStage(code, parameters, tuple(buffers), tuple(tasks), injected)


def _read(data: bytes) -> Blob:
    if not is_blob(data):
        raise _Damaged("it lacks a blob's magic number")
    reader = _Reader(data)
    reader.at = _HEADER_AT
    _, size, major, minor, inputs, outputs, count, input_bytes, output_bytes, batch = reader.take("10I")
    scratch, slices, shaves, _, _, _, inputs_at, outputs_at, stages_at, constants = reader.take("10I")
    if size > len(data):
        raise _Damaged(f"it is cut short, at {len(data):,} of {size:,} bytes")
    if major < NATIVE_VERSION[0]:
        raise _Damaged(f"its format, {major}.{minor}, is older than OpenVINO 2020.4")
    reader.port_table(inputs_at, inputs, Region.INPUT, constants)
    reader.port_table(outputs_at, outputs, Region.OUTPUT, constants)
    reader.at = stages_at
    return Blob(
        version=(major, minor),
        shaves=shaves,
        cmx_slices=slices,
        batch=batch,
        scratch_bytes=scratch,
        input_bytes=input_bytes,
        output_bytes=output_bytes,
        size=len(data),
        inputs=reader.ports[Region.INPUT],
        outputs=reader.ports[Region.OUTPUT],
        stages=tuple(reader.stage() for _ in range(count)),
        constants=memoryview(data)[constants:size],
    )


def read_blob(source: bytes | Path, label: str = "the blob") -> Blob:
    """Raises UsageError for anything but a whole blob. A file is called by its path, and bytes by `label`."""
    data, label = (source.read_bytes(), str(source)) if isinstance(source, Path) else (source, label)
    try:
        return _read(data)
    except _Damaged as damage:
        message = f"{label} cannot be read as a Myriad X blob: {damage}"
        raise UsageError("bad-blob", message, "download or build it again") from None
