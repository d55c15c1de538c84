"""Runs the preprocessing that a model's own library has for it, in the worker."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np


def _of_ultralytics(path: str, size: Sequence[int]) -> Callable[[Any], Any]:
    """Its predictor takes BGR, and exists once it has run. Without `rect` it pads as for an export."""
    from ultralytics import YOLO

    model = YOLO(path)
    model.predict(np.zeros((*size, 3), np.uint8), imgsz=list(size), rect=False, device="cpu", verbose=False)
    return lambda picture: model.predictor.preprocess([np.asarray(picture)[..., ::-1].copy()])[0]


def preprocessing(source: Mapping[str, Any], metadata: Mapping[str, str], size: Sequence[int]) -> Any:
    """The library's name, and its function from a picture to [channels, height, width]. None if there is none."""
    path = Path(source["path"])
    if source["form"] == "pickle" and "stride" in metadata:
        return "Ultralytics", _of_ultralytics(str(path), size)
    config = json.loads((path / "config.json").read_bytes()) if source["form"] == "hub" else {}
    if "architecture" in config:
        import timm.data

        own = timm.data.resolve_data_config(pretrained_cfg=config.get("pretrained_cfg", config))
        return "timm", timm.data.create_transform(**own)
    if config and (path / "preprocessor_config.json").exists():
        from transformers import AutoImageProcessor

        processor = AutoImageProcessor.from_pretrained(path, trust_remote_code=source["allow_code"])
        return "transformers", lambda picture: processor(images=picture, return_tensors="pt")["pixel_values"][0]
    return None
