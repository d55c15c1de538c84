"""The files that come with a model and describe it: its configuration and its labels."""

from __future__ import annotations

import re
from pathlib import Path

from edgedeploy.sources.values import Located

LARGEST = 16 << 20  # bytes
CONFIGURATIONS = ("config.json", "preprocessor_config.json", "pipeline.config", "metadata.yaml")
HUB_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin")  # the best first
_LABELS = re.compile(r"(?!\.).*((label|classes|dict|_keys).*\.(txt|pbtxt)|\.names|\.labels)", re.IGNORECASE)


def companion_files(located: Located) -> dict[str, Path]:
    """By name. An exporter may put the model one folder below them, as saved_model/ or onnx/."""
    path = located.path
    is_nested = path.parent.name in ("onnx", "saved_model") and not path.is_dir()
    is_whole = path.is_dir() and located.kind == "pytorch"
    folders = [path] * path.is_dir() + [path.parent] * (not is_whole) + [path.parent.parent] * is_nested
    found = (file for folder in reversed(folders) for file in sorted(folder.glob("*.*")))
    return {
        file.name: file
        for file in found
        if (file.name in CONFIGURATIONS or _LABELS.fullmatch(file.name))
        and file.is_file()
        and file.stat().st_size <= LARGEST
    }
