"""The keys of a recipe."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from edgedeploy import limits
from edgedeploy.recipe.base import Section
from edgedeploy.recipe.head import Head
from edgedeploy.recipe.nms import Nms
from edgedeploy.recipe.task import Task

Precision = Literal["fp32", "fp16", "int8"]
Color = Literal["rgb", "bgr", "gray"]
Layout = Literal["nchw", "nhwc"]


class Source(Section):
    path: str
    """A model file or folder, or hf://owner/repo/file."""
    signature: str | None = None
    """The SavedModel or TFLite signature to convert."""
    op_libraries: tuple[Path, ...] = ()
    """TensorFlow custom op libraries to load."""
    allow_code: bool = False
    """Lets a Keras model run the Python code stored in its Lambda layers."""


class Range(Section):
    """The sizes that an axis may take, and the one to tune for."""

    min: PositiveInt
    opt: PositiveInt
    max: PositiveInt


class Frame(Section):
    """The U8 frame that the device delivers. The target chooses what is left out."""

    color: Color | None = None
    layout: Layout | None = None


class Image(Section):
    """What the model wants: (pixel - mean) / scale, in this channel order."""

    color: Color = "rgb"
    mean: float | tuple[float, ...] = 0.0
    scale: float | tuple[float, ...] = 1.0
    layout: Layout | None = None
    """The model's layout, where its shape leaves a doubt."""
    frame: Frame = Frame()
    resize: Literal["stretch", "crop", "letterbox"] = "stretch"
    """How an image file is fitted to the input."""


class Input(Section):
    shape: tuple[PositiveInt | Range, ...] | None = None
    image: Image | None = None
    value: Any = None
    """Freezes the input to this constant."""


class Settings(Section):
    """A recipe as it stands for one target, with absolute paths."""

    source: Source
    rename: dict[str, str] = Field(default_factory=dict)
    """New names for inputs and outputs. The other keys use the new names."""
    inputs: dict[str, Input] = Field(default_factory=dict)
    outputs: tuple[str, ...] | None = None
    """Any tensors. The graph is cut there."""
    batch: PositiveInt | Range | None = None
    opset: int | None = Field(default=None, ge=7)
    """A ceiling for model.onnx."""
    precision: Precision = "fp16"
    samples: tuple[Path, ...] = ()
    """Images, or .npz files of one sample each, or folders of them. Seeded random data if absent."""
    tolerance: PositiveFloat | None = None
    """The largest relative L2 error of an output: 0.02, or 0.1 for int8 and quantised sources."""
    task: Task | None = None
    head: Head | None = None
    nms: Nms = Nms()
    split: bool = True
    """Whether a tail that the device cannot run may move to the host."""
    rules: tuple[Path, ...] = ()
    """Python files with rules of your own."""
    custom_ops: tuple[Path, ...] = ()
    """Python files that define custom operators."""
    compile_timeout: PositiveFloat = limits.COMPILE_SECONDS
    """Seconds that the vendor's compiler may take."""
