"""The recipe that builds a folder's portable.onnx again."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from edgedeploy.contracts.folder import BuildFolder
from edgedeploy.contracts.manifest import Manifest
from edgedeploy.pipeline.targets import registry
from edgedeploy.pipeline.targets.recipes import Recipe, load_recipe
from edgedeploy.recipe.schema import Frame
from edgedeploy.support.errors import UsageError

_KEPT = ("opset", "precision", "calibration", "tolerance", "task", "nms", "split", "compile_timeout")


def _with_frame(recipe: dict[str, Any], manifest: Manifest, frame: Frame, scratch: Path) -> Manifest:
    """portable.onnx is a model that wants the old frame, so the new one is baked in ahead of it."""
    from edgedeploy.samples.frames import as_pictures
    from edgedeploy.samples.npz import read_npz, write_npz
    from edgedeploy.standalone.transform import arrange

    (port,) = manifest.inputs
    assert port.image
    old, new = port.image, port.image.model_copy(update=frame.model_dump(exclude_none=True))
    fitting = old.model_dump(mode="json", exclude={"width", "height", "fill"})
    recipe["inputs"].setdefault(port.name, {})["image"] = fitting | {"frame": frame.model_dump()}
    for index, path in enumerate(recipe.get("samples", ())):
        pictures = as_pictures(read_npz(Path(path))[port.name], old.color, old.layout)
        recipe["samples"][index] = str(scratch / f"{index}.npz")
        write_npz(scratch / f"{index}.npz", {port.name: arrange(pictures, new.color, new.layout)})
    shape = (port.shape[0], *new.shape)
    return manifest.model_copy(update={"inputs": (port.model_copy(update={"image": new, "shape": shape}),)})


def portable_recipe(
    build: BuildFolder, settings: Mapping[str, Any], scratch: Path, allow_code: bool, frame: Frame | None = None
) -> tuple[Recipe, Manifest]:
    """Also gives the contract that the new build keeps."""
    manifest = build.manifest
    if "portable.onnx" not in manifest.files:
        raise UsageError("not-portable", f"{build.folder} has no portable.onnx", "build the source for this device")
    if (manifest.custom_ops or manifest.rules) and not allow_code:
        raise UsageError(
            "stored-code",
            f"lowering this build again runs Python code that is stored in it: "
            f"{', '.join(manifest.custom_ops + manifest.rules)}",
            "if you trust the folder, pass --allow-code; or build the recipe for what this device has",
        )
    kept = [*_KEPT, *(key for section in registry.family_keys() for key in section.model_fields)]
    recipe = {key: manifest.settings[key] for key in kept if manifest.settings.get(key) is not None}
    recipe |= {
        "source": str(build.folder / "portable.onnx"),
        "inputs": {
            port.name: {"shape": port.model_dump(mode="json")["shape"]} for port in manifest.inputs if port.symbols
        },
        "samples": [str(build.folder / name) for name in manifest.files if name.startswith("samples/")],
        "rules": [str(build.folder / name) for name in manifest.rules],
        "custom_ops": [str(build.folder / name) for name in manifest.custom_ops],
    }
    if not manifest.real_samples:
        del recipe["samples"]
    like = _with_frame(recipe, manifest, frame, scratch) if frame else manifest
    path = scratch / "portable.yaml"
    path.write_text(json.dumps(recipe))
    return load_recipe(path, sets={**manifest.options, **settings}), like
