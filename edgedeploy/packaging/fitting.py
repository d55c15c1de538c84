"""A platform's own resizer does all that an input's transform says, or the package is refused."""

from __future__ import annotations

import shlex
from collections.abc import Collection

from edgedeploy.contracts.manifest import Port
from edgedeploy.support.errors import UsageError


def require_fitting(port: Port, resizer: str, does: Collection[str] = ()) -> None:
    """Every resizer can stretch, and letterbox about the centre, bilinearly. `does` names what else it can do."""
    if (image := port.image) is None:
        return
    resize = "letterbox" if image.resize == "border" else "stretch"
    needs = {
        image.resize: (
            image.resize not in ("stretch", "letterbox"),
            f"fit a frame by 'resize: {image.resize}'",
            f"resize={resize}",
        ),
        "crop_share": (image.resize == "crop" and image.crop_share < 1, "leave out a crop's margin", "crop_share=1"),
        "padded_crop": (image.resize == "crop" and image.crop_share > 1, "pad a crop", "crop_share=1"),
        "top_left": (image.anchor == "top_left", "pad on one side only", "anchor=centre"),
        image.interpolation: (
            image.interpolation != "bilinear",
            f"resize by {image.interpolation} interpolation",
            "interpolation=bilinear",
        ),
    }
    if lacking := {name: rest for name, (is_needed, *rest) in needs.items() if is_needed and name not in does}:
        whats, settings = zip(*lacking.values(), strict=True)
        flags = " ".join(f"--set {shlex.quote(f'inputs.{port.name}.image.{each}')}" for each in settings)
        hint = f"use --format app, which fits frames itself; or, if the model bears it, build with {flags}"
        message = f"{resizer} cannot {' or '.join(whats)}, which input '{port.name}' asks for"
        raise UsageError("cannot-crop" if "crop" in lacking else "cannot-fit", message, hint)
