"""The TensorRT backend's recipe keys."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, PositiveInt, WithJsonSchema, model_validator

from edgedeploy.support.section import Section

Version = tuple[int, int]

OLDEST: Version = (7, 1)
RTX_SMS = (75, 80, 86, 89, 120, 121)
DLA_SMS = (72, 87)
# The TensorRT of each JetPack, and the SMs of the boards that it runs on.
JETPACKS = {
    **dict.fromkeys(("4.4", "4.5"), ("7.1", (53, 62, 72))),
    "4.6": ("8.0", (53, 62, 72)),
    **{f"4.6.{patch}": ("8.2", (53, 62, 72)) for patch in range(1, 7)},
    "5.1": ("8.5", (72, 87)),
    "6.0": ("8.6", (87,)),
    **dict.fromkeys(("6.1", "6.2"), ("10.3", (87,))),
    **dict.fromkeys(("7.0", "7.1"), ("10.13", (110,))),
    "7.2": ("10.16", (87, 110)),
}
_CHOICES = ("auto", "rtx", "classic")


def parse_version(text: str) -> Version:
    major, minor, *_ = *text.split("."), "0"
    return int(major), int(minor)


def show_version(version: Version) -> str:
    return f"{version[0]}.{version[1]}"


def has_dla(version: Version) -> bool:
    return version <= (10, 7) or version >= (11, 4)


def _library(value: object) -> str:
    if value == 10.1:
        raise ValueError('YAML reads both 10.1 and 10.10 as this number; put the version in quotes, as in "10.10"')
    text = str(value).strip("\"'")
    if text in _CHOICES:
        return text
    if not re.fullmatch(r"\d{1,2}(\.\d{1,3}){0,3}", text):
        raise ValueError(f'give a version such as "8.2", or one of {", ".join(_CHOICES)}')
    if parse_version(text) < OLDEST:
        raise ValueError(f"the oldest TensorRT that is supported is {show_version(OLDEST)}")
    return show_version(parse_version(text))


class Options(Section):
    tensorrt: Annotated[str, BeforeValidator(_library), WithJsonSchema({"type": ["string", "number"]})] = "auto"
    """What to lower for: a version such as "8.2", rtx, classic (the installed TensorRT), or auto."""
    jetpack: Annotated[str | None, WithJsonSchema({"type": ["string", "number", "null"]})] = None
    """The board's JetPack, such as "7.2". It sets `tensorrt` to the version that this one ships."""
    sm: int | None = Field(default=None, ge=50, le=999)
    """The compute capability of the GPU that will run the engine, such as 87."""
    bundle: bool = False
    """Writes a bundle even where an engine could be built here."""
    uint8_inputs: bool = True
    """Whether the engine takes uint8 inputs as such, where TensorRT can. Otherwise it takes them as float32."""
    with_decoding: bool = False
    """Gives the engine the task's decoded tensors as further outputs. `package --format app` sets this by itself."""
    nvinfer: bool = False
    """Gives the engine the ports that DeepStream needs. `package --format deepstream` sets this by itself."""
    dla_core: int | None = Field(default=None, ge=0, le=1)
    """Runs what it can on this DLA core, and the rest on the GPU."""
    has_dla: bool = True
    """false for a board that lacks the DLA of its chip, as an Orin Nano does."""
    workspace_mb: PositiveInt | None = None
    """The most scratch memory that a layer may use."""
    plugin_libraries: tuple[Path, ...] = ()
    """Plugin libraries that are already built, for the machine that will run the engine."""
    tensorrt_include: Path | None = None
    """The folder of NvInfer.h on this machine, if it is not in a standard place."""

    @model_validator(mode="before")
    @classmethod
    def _by_jetpack(cls, keys: Any) -> Any:
        """A build keeps only the TensorRT, so that it can be lowered again for another."""
        if not isinstance(keys, dict) or keys.get("jetpack") is None:
            return keys
        name = str(keys["jetpack"]).strip("\"'")
        suited = [each for each, (_, sms) in JETPACKS.items() if keys.get("sm") in (None, *sms)]
        if not (known := next((each for each in (name, name.rpartition(".")[0]) if each in suited), None)):
            raise ValueError(f"this target has no JetPack {name}; choose from {', '.join(suited) or 'a Jetson target'}")
        return keys | {"jetpack": None, "tensorrt": JETPACKS[known][0]}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.tensorrt == "rtx" and self.sm not in (None, *RTX_SMS):
            raise ValueError(f"TensorRT-RTX has no SM {self.sm}; it runs on {', '.join(map(str, RTX_SMS))}")
        if self.tensorrt == "rtx" and self.plugin_libraries:
            raise ValueError("TensorRT-RTX takes no plugins; use plugin_libraries with a Jetson or the desktop target")
        if len({path.name for path in self.plugin_libraries}) < len(self.plugin_libraries):
            raise ValueError("two plugin_libraries have the same file name")
        if self.dla_core is not None:
            if self.sm not in DLA_SMS or not self.has_dla:
                raise ValueError("dla_core needs a board with a DLA: jetson-xavier, jetson-orin-nx or jetson-agx-orin")
            if self.tensorrt not in _CHOICES and not has_dla(parse_version(self.tensorrt)):
                raise ValueError(f"TensorRT {self.tensorrt} cannot use the DLA; up to 10.7 and from 11.4 can")
        return self
