"""manifest.json. Released formats must keep opening: migration.py brings them to this one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field

from edgedeploy.contracts.set_outputs import SetOutputs
from edgedeploy.recipe.schema import Anchor, Color, Interpolation, Layout, Precision, Range, Resize
from edgedeploy.support.journal import Rewrite
from edgedeploy.tasks.task import Task

FORMAT_VERSION = 2

DISAGREEMENT = "1 - "  # how the metric of a task's check starts
Label = Literal["device", "emulated", "estimated", "not run"]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class ImageContract(Record):
    """The U8 frame that an input takes. The mean and scale are already in the graph."""

    color: Color
    layout: Layout
    width: int
    height: int
    resize: Resize = "stretch"
    fill: int | tuple[int, int, int] = 0  # red, green and blue
    crop_share: float = 1.0
    anchor: Anchor = "centre"
    interpolation: Interpolation = "bilinear"
    antialias: bool = True

    @property
    def shape(self) -> tuple[int, int, int]:
        """Of one frame."""
        channels = 1 if self.color == "gray" else 3
        return (channels, self.height, self.width) if self.layout == "nchw" else (self.height, self.width, channels)


class Port(Record):
    """A tensor at a boundary. An axis is a size, a range, or null where the run decides it."""

    name: str
    dtype: str  # a NumPy name
    shape: tuple[int | Range | None, ...]
    image: ImageContract | None = None
    tensor: str | None = None  # its name in model.onnx or host.onnx, where that differs
    lengths: dict[int, str] = Field(default_factory=dict)  # padded axis -> the tensor that holds its true length
    symbols: dict[int, str] = Field(default_factory=dict)  # ranged axis -> its name; equal names have equal sizes

    @property
    def signature(self) -> str:
        axes = (f"{a.min}..{a.max}" if isinstance(a, Range) else "?" if a is None else str(a) for a in self.shape)
        return f"{self.dtype}[{', '.join(axes)}]"

    @property
    def usual_shape(self) -> tuple[int, ...]:
        """With the `opt` of each range, and 1 where the run decides."""
        return tuple(size.opt if isinstance(size, Range) else 1 if size is None else size for size in self.shape)

    @property
    def graph_name(self) -> str:
        return self.tensor or self.name


def frame_size(inputs: Sequence[Port]) -> tuple[int, int] | None:
    """The width and height of the picture that the model takes."""
    for port in inputs:
        if port.image:
            return port.image.width, port.image.height
    for port in inputs:
        sizes = [size if isinstance(size, int) else size.opt for size in port.shape[-3:] if size is not None]
        if len(sizes) == 3:
            return (sizes[2], sizes[1]) if sizes[0] <= 4 else (sizes[1], sizes[0])
    return None


def batch_of(shapes: Iterable[Sequence[int]]) -> int:
    """The frames in an inference, from its inputs' shapes."""
    return next((shape[0] for shape in shapes if len(shape) == 4), 1) or 1


class State(Record):
    """Of an input that carries a model's memory from one run to the next."""

    output: str | None  # which gives its next value
    initial: Any  # a number that fills it, or nested lists


class NmsCap(Record):
    """An NMS that considers only its best candidates, because the recipe asks for that or for a mode on the device."""

    node: str
    candidates: int
    flag: str  # an output of the artifact: not 0 in a run that may have lost detections

    REMEDY: ClassVar[str] = "remove nms.candidates and nms.mode from the recipe, and NMS considers every candidate"

    @property
    def reached(self) -> str:
        return f"NMS at node '{self.node}' reached its cap of {self.candidates:,} candidates"


class Check(Record):
    """One comparison of one output with the reference, over all samples."""

    level: str  # what was run
    label: Label
    output: str | None = None
    metric: str = "relative L2 error"
    error: float | None = None  # null if it was not run, or is not finite
    tolerance: float | None = None
    passed: bool | None = None
    detail: str = ""


class LayerTime(Record):
    layer: str  # the user's name for it, where that is known
    ms: float
    stages: int
    operations: str


class Estimate(Record):
    """The time for each inference at full throughput, from a model of the device. No device measured it."""

    label: Literal["estimated"] = "estimated"
    ms: float
    low_ms: float
    high_ms: float
    # From one inference's input to its output. Format 1 stores none, and its estimates are for two inferences at once.
    latency_ms: float = Field(default_factory=lambda given: 2 * given.get("ms", 0))
    batch: int = 1  # the frames in an inference
    assumes: str = ""  # how the device is run
    memory_bytes: int | None = None
    ms_by_kind: dict[str, float]
    layers: tuple[LayerTime, ...]  # those that cost most
    unlike: tuple[str, ...] = ()  # how the artifact differs from those that the model was fitted to

    @property
    def frame_rates(self) -> str:
        return frame_rates(self.ms / self.batch, self.low_ms / self.batch, self.high_ms / self.batch)


def frame_rates(*times_ms: float) -> str:
    """For a frame's likeliest, least and longest time."""
    likely, high, low = (f"{float(f'{1000 / ms:.2g}'):,g}" for ms in times_ms)
    return f"about {likely} frames a second ({low} to {high})"


class Manifest(Record):
    format_version: int = FORMAT_VERSION
    artifact: str  # its kind, in the backend's word. Its file is model.<kind>, unless the device has yet to make it
    target: str
    backend: str
    name: str  # of the source
    key: str  # the last cache key of the Plan, which identifies the build
    precision: Precision
    opset: int
    inputs: tuple[Port, ...]  # what `run` takes
    outputs: tuple[Port, ...]  # what `run` gives
    decoded: tuple[Port, ...] = ()  # what the task's decode graph gives, where that has joined the artifact
    device_inputs: tuple[Port, ...]  # what the artifact takes
    device_outputs: tuple[Port, ...]
    graph_inputs: tuple[Port, ...]  # the user's inputs as model.onnx and host.onnx take them
    frozen: dict[str, Any] = Field(default_factory=dict)  # inputs that became constants
    state: dict[str, State] = Field(default_factory=dict)  # by input
    nms_caps: tuple[NmsCap, ...] = ()
    typed: bool = False  # the precision is written into model.onnx, and is not left to the compiler
    fp32_nodes: tuple[str, ...] = ()  # nodes of an untyped model.onnx that must stay in FP32
    fp16_beside_int8: bool = False  # otherwise what is not quantised is FP32
    host_ops: dict[str, int] = Field(default_factory=dict)
    custom_ops: tuple[str, ...] = ()  # the user's stored definitions, relative to the folder
    rules: tuple[str, ...] = ()  # likewise their rules
    needs_code: bool = False  # model.onnx holds one of those operators
    runtime: str  # a sentence: what can load the artifact
    details: dict[str, Any] = Field(default_factory=dict)  # the backend's own
    settings: dict[str, Any] = Field(default_factory=dict)  # the recipe for this target, without paths
    options: dict[str, Any] = Field(default_factory=dict)  # the backend's keys, likewise
    reference: str  # the runtime that gave the expected outputs
    samples: str  # what they were
    real_samples: bool = True
    covered: dict[str, tuple[float, float]] = Field(default_factory=dict)  # input -> the values that it held in them
    policy: dict[str, Any]  # the facts that decided the bounds, as verify/policy.py names them
    tolerance: float
    sets: tuple[SetOutputs, ...] = ()  # outputs that are compared as sets
    tools: dict[str, str]
    estimate: Estimate | None = None
    arithmetic: dict[str, float] = Field(default_factory=dict)  # the share in each precision, where there is a choice
    rewrites: tuple[Rewrite, ...] = ()
    artifact_executed: bool = False  # the checks ran the artifact's own bytes, on the CPU or on a device
    checks: tuple[Check, ...] = ()
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()  # those warnings that leave the build unproven
    seconds: float = 0.0  # the time that the uncached build took
    files: dict[str, str] = Field(default_factory=dict)  # relative path -> SHA-256

    @property
    def task(self) -> Task | None:
        return Task.model_validate(self.settings["task"]) if self.settings.get("task") else None

    @property
    def float_precision(self) -> Precision:
        """Of the nodes that are neither quantised nor listed in `fp32_nodes`."""
        return "fp16" if self.precision == "fp16" or self.fp16_beside_int8 else "fp32"

    def without_evidence(self) -> dict[str, Any]:
        """For a package or a device: how to run the artifact, with nothing that was measured on the user's samples."""
        kept = """format_version artifact target backend name key precision opset inputs outputs decoded device_inputs
            device_outputs graph_inputs frozen state nms_caps host_ops runtime details settings options tools
            typed fp32_nodes fp16_beside_int8 needs_code estimate"""
        return self.model_dump(mode="json", include=set(kept.split()))
