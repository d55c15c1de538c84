"""Reads the header, the ports and the stage list of a Myriad X blob."""

from __future__ import annotations

import math
import struct
from dataclasses import dataclass
from pathlib import Path

from edgedeploy.support.errors import UsageError

MAGIC = 9709
NATIVE_VERSION = (6, 0)  # what the compiler stamps; OpenVINO loads no other, and depthai takes it too
MAX_RANK = 8
ENGINE_CODE = 38  # of a stage on the neural compute engine
_END_OF_STAGE = 0x7F83FF19
_HEADER_AT, _VERSION_AT = 52, 60
_HEADER = struct.Struct("<20I")
_TYPES = (("float16", 2), ("uint8", 1), ("int32", 4), ("float32", 4), ("int8", 1))
_AXES = "WHCND"  # by their digit in an order code, from 1
_PLAIN_ORDERS = {1: 0x3, 2: 0x43, 3: 0x321, 4: 0x4321, 5: 0x43521}


@dataclass(frozen=True)
class BlobPort:
    name: str
    dtype: str  # a NumPy name
    shape: tuple[int, ...]  # as it lies in memory, the outermost axis first; depthai lists it reversed
    order: int  # a hexadecimal digit for each axis
    offset: int  # in the buffer that holds all inputs, or all outputs
    size: int  # in bytes

    @property
    def layout(self) -> str:
        """The compiler's names for the axes, such as NCHW."""
        return "".join(_AXES[int(d, 16) - 1] if "1" <= d <= "5" else "?" for d in f"{self.order:x}")

    @property
    def is_plain(self) -> bool:
        """Whether the axes lie in memory in the model's own order."""
        rank = len(self.shape)
        return self.order == _PLAIN_ORDERS.get(rank, 0x87654321 % 16**rank)


@dataclass(frozen=True)
class Blob:
    version: tuple[int, int]
    shaves: int
    cmx_slices: int
    batch: int  # how many times the device repeats the stages
    scratch_bytes: int
    size: int
    inputs: tuple[BlobPort, ...]
    outputs: tuple[BlobPort, ...]
    stage_codes: tuple[int, ...]  # the firmware's number for each stage's operation
    injected_codes: tuple[int, ...]  # likewise for the work that runs beside an engine stage, and is not counted

    @property
    def stage_count(self) -> int:
        return len(self.stage_codes)


class _Damaged(Exception):
    pass


def is_blob(head: bytes) -> bool:
    """Whether a file that starts with these bytes (56 or more) claims to be a blob."""
    return head[_HEADER_AT : _HEADER_AT + 4] == MAGIC.to_bytes(4, "little")


def restamp(data: bytes) -> bytes:
    """The blob with the compiler's own version in place of the one that blobconverter writes."""
    return data[:_VERSION_AT] + struct.pack("<2I", *NATIVE_VERSION) + data[_VERSION_AT + 8 :]


def _words(data: bytes, at: int, count: int, what: str) -> tuple[int, ...]:
    if at + 4 * count > len(data):
        raise _Damaged(f"{what} lies past the end of the file")
    return struct.unpack_from(f"<{count}I", data, at)


def _ports(data: bytes, at: int, count: int, constants: int) -> tuple[BlobPort, ...]:
    ports = []
    for expected in range(count):
        index, offset, length = _words(data, at, 3, "a port")
        kind, order, rank, _, dims_at, _, _ = _words(data, at + 12 + length, 7, "a port")
        if index != expected or kind >= len(_TYPES) or not 1 <= rank <= MAX_RANK:
            raise _Damaged("its table of ports makes no sense")
        name = data[at + 12 : at + 12 + length].partition(b"\0")[0].decode(errors="replace")
        shape = _words(data, constants + dims_at, rank, f"the shape of '{name}'")[::-1]
        dtype, width = _TYPES[kind]
        ports.append(BlobPort(name, dtype, shape, order, offset, width * math.prod(shape)))
        at += 12 + length + 28
    return tuple(ports)


def _stage_codes(data: bytes, at: int, count: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    codes, injected = [], []
    for _ in range(count):
        length, code, _shaves, parameters = _words(data, at, 4, "a stage")
        if not 12 + parameters <= length or parameters < 4:
            raise _Damaged("its list of stages makes no sense")
        codes.append(code)
        # An injected stage is the last of an engine stage's parameters, and every stage ends with its code and a mark.
        inner, mark = _words(data, at + 4 + parameters, 2, "a stage")
        if code == ENGINE_CODE and mark == _END_OF_STAGE:
            injected.append(inner)
        at += length
    return tuple(codes), tuple(injected)


def read_blob(source: bytes | Path) -> Blob:
    """Raises UsageError for anything but a whole blob."""
    data, label = (source.read_bytes(), str(source)) if isinstance(source, Path) else (source, "the blob")
    try:
        if not is_blob(data):
            raise _Damaged("it lacks a blob's magic number")
        header = _words(data, _HEADER_AT, _HEADER.size // 4, "the header")
        _, size, major, minor, inputs, outputs, stages, _, _, batch, scratch, slices, shaves = header[:13]
        inputs_at, outputs_at, stages_at, constants = header[16:]
        if size > len(data):
            raise _Damaged(f"it is cut short, at {len(data):,} of {size:,} bytes")
        if major < NATIVE_VERSION[0]:
            raise _Damaged(f"its format, {major}.{minor}, is older than OpenVINO 2020.4")
        return Blob(
            (major, minor),
            shaves,
            slices,
            batch,
            scratch,
            len(data),
            _ports(data, inputs_at, inputs, constants),
            _ports(data, outputs_at, outputs, constants),
            *_stage_codes(data, stages_at, stages),
        )
    except _Damaged as damage:
        message = f"{label} cannot be read as a Myriad X blob: {damage}"
        raise UsageError("bad-blob", message, "download or build it again") from None
