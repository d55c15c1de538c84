"""manifest.json of a recipe of several models. Each model's own build is a folder of its name beside it."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from edgedeploy.contracts.manifest import FORMAT_VERSION, Check, Record, frame_rates
from edgedeploy.recipe.crops import Crops


class ApplicationEstimate(Record):
    """The time for each frame, from the camera to the result. No device measured it."""

    label: Literal["estimated"] = "estimated"
    objects: int | None = None  # in a picture, where later models run on them
    ms: float
    low_ms: float
    high_ms: float
    ms_by_part: dict[str, float] = Field(default_factory=dict)  # each network, the link and the host
    bottleneck: str = ""

    @property
    def summary(self) -> str:
        objects = f" with {self.objects} object{'s' * (self.objects > 1)}" if self.objects else ""
        parts = ", ".join(f"{name} {ms:.3g} ms" for name, ms in self.ms_by_part.items())
        rates = frame_rates(self.ms, self.low_ms, self.high_ms)
        return f"{rates}{objects}. The bottleneck is {self.bottleneck} ({parts})"


class CascadeManifest(Record):
    format_version: int = FORMAT_VERSION
    artifact: Literal["models"] = "models"
    target: str
    backend: str
    name: str
    key: str
    models: dict[str, Crops | None]  # in the order that they run; None for the whole picture
    samples: str  # the pictures that the whole was verified on
    checks: tuple[Check, ...] = ()  # of the whole; `level` is a model's name
    estimates: tuple[ApplicationEstimate, ...] = ()
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()  # those warnings that leave it unproven, the models' own among them
    seconds: float = 0.0
    files: dict[str, str] = Field(default_factory=dict)
