"""The recipe that builds a folder's portable.onnx again."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from edgedeploy.contracts.folder import BuildFolder
from edgedeploy.pipeline.targets import registry
from edgedeploy.pipeline.targets.recipes import Recipe, load_recipe
from edgedeploy.support.errors import UsageError

_KEPT = ("opset", "precision", "tolerance", "task", "nms", "split", "compile_timeout")


def portable_recipe(build: BuildFolder, settings: Mapping[str, Any], scratch: Path, allow_code: bool) -> Recipe:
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
    path = scratch / "portable.yaml"
    path.write_text(json.dumps(recipe))
    return load_recipe(path, sets={**manifest.options, **settings})
