"""The keys of a recipe."""

from __future__ import annotations

import re
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    PositiveFloat,
    PositiveInt,
    SerializeAsAny,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from edgedeploy.recipe.crops import Crops
from edgedeploy.recipe.nms import Nms
from edgedeploy.support import limits
from edgedeploy.support.section import Section
from edgedeploy.tasks.task import Task

Calibration = Literal["max", "percentile", "entropy"]
Precision = Literal["fp32", "fp16", "int8"]
Color = Literal["rgb", "bgr", "gray"]
Layout = Literal["nchw", "nhwc"]
Resize = Literal["stretch", "crop", "letterbox", "squash", "border", "fit_height"]
Level = Annotated[int, Field(ge=0, le=255)]
Anchor = Literal["centre", "top_left"]
Interpolation = Literal["nearest", "bilinear", "bicubic", "lanczos"]


class Source(Section):
    main_key = "path"

    path: str
    """A model file or folder, or hf://owner/repo/file."""
    signature: str | None = None
    """The SavedModel or TFLite signature to convert."""
    part: str | None = None
    """The submodule or the method of a PyTorch model to convert, such as model.encoder or get_image_features."""
    op_libraries: tuple[Path, ...] = ()
    """TensorFlow custom op libraries to load."""
    allow_code: bool = False
    """Lets the model's own code run: a Keras Lambda layer, or whatever a PyTorch file unpickles."""
    modules: tuple[Path, ...] = ()
    """Python files that define the model's own layers or classes."""
    python: Path | None = None
    """The interpreter that has your PyTorch. By default, edgedeploy's own."""


class Range(Section):
    """The sizes that an axis may take, and the one to tune for."""

    min: PositiveInt
    opt: PositiveInt
    max: PositiveInt

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if not self.min <= self.opt <= self.max:
            raise ValueError(
                f"min {self.min}, opt {self.opt} and max {self.max} are out of order; keep min <= opt <= max"
            )
        return self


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
    resize: Resize = "stretch"
    """How a picture is fitted to the input. A YOLO's default is letterbox."""
    fill: Level | tuple[Level, Level, Level] = 0
    """What is padded with: a grey, or a number for each channel."""
    crop_share: float = Field(default=1.0, gt=0, le=2)
    """The part of each side that crop, squash and border keep, beyond what the shape takes. Above 1, they pad."""
    anchor: Anchor = "centre"
    """Where a letterboxed picture lies. With top_left, the bars are at the right and at the bottom."""
    interpolation: Interpolation = "bilinear"
    antialias: bool = True
    """false takes each pixel from its four neighbours alone, as OpenCV's and TensorFlow's resizing do."""

    @model_validator(mode="after")
    def _per_channel(self) -> Self:
        for name, given in (("mean", self.mean), ("scale", self.scale)):
            if isinstance(given, tuple) and len(given) not in (1, 1 if self.color == "gray" else 3):
                raise ValueError(f"{name} has {len(given)} numbers; give one, or one for each channel")
        if 0 in (self.scale if isinstance(self.scale, tuple) else (self.scale,)):
            raise ValueError("scale is 0; the model gets (pixel - mean) / scale, so use 1 for no scaling")
        if not self.antialias and self.interpolation in ("bicubic", "lanczos"):
            raise ValueError(f"{self.interpolation} is Pillow's filter, which always antialiases; remove antialias")
        if self.anchor != "centre" and self.resize != "letterbox":
            raise ValueError("anchor places a letterbox; set resize: letterbox, or remove anchor")
        return self


class Input(Section):
    main_key = "shape"

    shape: tuple[PositiveInt | Range, ...] | None = None
    image: Image | None = None
    value: Any = None
    """Freezes the input to this constant."""

    @model_validator(mode="after")
    def _one_role(self) -> Self:
        if self.value is not None and self.image is not None:
            raise ValueError("it has both value and image; a frozen input takes no frames, so remove one")
        return self

    @field_validator("value")
    @classmethod
    def _tensor(cls, value: Any) -> Any:
        level = [value]
        while level and all(isinstance(each, list | tuple) and len(each) == len(level[0]) for each in level):
            level = [item for each in level for item in each]
        if value is not None and not all(isinstance(each, int | float | str) for each in level):
            raise ValueError("this is not a tensor; give a number, or lists of numbers that are equally long")
        return value


def parse_size(given: Any) -> Any:
    """From a side, or from WIDTHxHEIGHT, to a width and a height."""
    if given is None:
        return None
    text = "x".join(map(str, given)) if isinstance(given, list | tuple) else str(given)
    if not (sides := re.fullmatch(r"\s*([1-9]\d{0,5})\s*(?:[xX\xd7,]\s*([1-9]\d{0,5})\s*)?", text)):
        raise ValueError("give a square's side, as in 320, or a width and a height, as in 640x384")
    return int(sides[1]), int(sides[2] or sides[1])


class Settings(Section):
    """A recipe as it stands for one target, with absolute paths."""

    source: Source
    auto: bool = False
    """Fills in what the recipe leaves unsaid from what the model says of itself, and chooses ports for the target."""
    preset: str | Path | None = None
    """A model family's preprocessing and task: a name from `edgedeploy presets`, or a .yaml file. It implies auto."""
    rename: dict[str, str] = Field(default_factory=dict)
    """New names for inputs and outputs. The other keys use the new names."""
    inputs: dict[str, Input] = Field(default_factory=dict)
    size: Annotated[
        tuple[PositiveInt, PositiveInt] | None,
        BeforeValidator(parse_size),
        WithJsonSchema({"type": ["integer", "string", "array", "null"]}),
    ] = None
    """The picture input's width and height, as in 320 or 640x384, in place of those that the model or `inputs` has."""
    outputs: tuple[str, ...] | None = None
    """Any tensors. The graph is cut there."""
    batch: PositiveInt | Range | None = None
    opset: int | None = Field(default=None, ge=7)
    """A ceiling for model.onnx."""
    precision: Precision = "fp16"
    calibration: Calibration = "max"
    """How int8 finds a tensor's range. percentile and entropy clip its rare large values."""
    samples: tuple[Path, ...] = ()
    """Images, or .npz files of one sample each, or folders of them. Generated data if absent."""
    tolerance: PositiveFloat | None = None
    """The largest relative L2 error of an output: 0.02, or 0.1 for int8 and quantised sources."""
    task: SerializeAsAny[Task] | None = None
    crops: Crops | None = None
    """For an entry of `models`: runs it on each detection of another."""
    track: bool = False
    """Gives each detection a track_id that lasts across a video's frames."""
    locate: bool = False
    """Gives each detection a position in metres, from stereo depth."""
    nms: Nms = Nms()
    split: bool = True
    """Whether a tail that the device cannot run may move to the host."""
    rules: tuple[Path, ...] = ()
    """Python files with rules of your own."""
    custom_ops: tuple[Path, ...] = ()
    """Python files that define custom operators."""
    compile_timeout: PositiveFloat = limits.COMPILE_SECONDS
    """Seconds that the vendor's compiler may take."""

    @model_validator(mode="before")
    @classmethod
    def _preset_implies_auto(cls, keys: Any) -> Any:
        return keys | {"auto": True} if isinstance(keys, dict) and keys.get("preset") else keys

    @field_validator("outputs")
    @classmethod
    def _distinct_outputs(cls, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if names == ():
            raise ValueError("the list is empty; name a tensor, or remove the key to keep the model's own outputs")
        _refuse_repeats(names or ())
        return names

    @field_validator("rename")
    @classmethod
    def _distinct_names(cls, rename: dict[str, str]) -> dict[str, str]:
        _refuse_repeats(tuple(rename.values()))
        return rename


def _refuse_repeats(names: tuple[str, ...]) -> None:
    for name, count in Counter(names).items():
        if not name or count > 1:
            raise ValueError(f"the name '{name}' is {'used twice' if name else 'empty'}; give each tensor its own name")


def example_image(dtype: str, color: str = "rgb") -> str:
    """For hints: the usual `image` of an input of this type. Integers take pixels as they are, or centred."""
    numbers = {"int8": ", mean: 128"}.get(dtype, ", mean: 127.5, scale: 127.5" if "float" in dtype else "")
    return f"{{color: {color}{numbers}}}"
