"""manifest.json of a recipe of several models. Each model's own build is a folder of its name beside it."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from edgedeploy.contracts.manifest import FORMAT_VERSION, Check, Record
from edgedeploy.recipe.crops import Crops


class CascadeEstimate(Record):
    """The networks' time for a picture with this many objects, from a model of the device."""

    label: Literal["estimated"] = "estimated"
    objects: int
    ms: float
    low_ms: float
    high_ms: float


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
    estimates: tuple[CascadeEstimate, ...] = ()
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()  # those warnings that leave it unproven, the models' own among them
    seconds: float = 0.0
    files: dict[str, str] = Field(default_factory=dict)
