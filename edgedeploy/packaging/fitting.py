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
    needs = {
        "crop": (image.resize == "crop", "take a crop of a frame's centre", "resize=stretch"),
        "crop_share": (image.resize == "crop" and image.crop_share < 1, "leave out a crop's margin", "crop_share=1"),
        "top_left": (
            image.resize == "letterbox" and image.anchor == "top_left",
            "pad on one side only",
            "anchor=centre",
        ),
        image.interpolation: (
            image.interpolation != "bilinear",
            f"resize by {image.interpolation} interpolation",
            "interpolation=bilinear",
        ),
    }
    for name, (is_needed, what, setting) in needs.items():
        if is_needed and name not in does:
            flag = shlex.quote(f"inputs.{port.name}.image.{setting}")
            hint = f"use --format app, which fits frames exactly; or, if the model bears it, build with --set {flag}"
            code = "cannot-crop" if name == "crop" else "cannot-fit"
            raise UsageError(code, f"{resizer} cannot {what}, which input '{port.name}' asks for", hint)
