"""Exports PyTorch models as ONNX, and runs them. The last model stays loaded, for the call that follows."""

from __future__ import annotations

import os
import shlex
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

# This file and those beside it form a package of their own in the worker.
__package__ = __name__
__path__ = [os.path.dirname(__file__)]

import json

from .refusal import Refusal, answers

_loaded: dict[str, Any] = {}


def _require(*modules: str) -> None:
    missing = [name for name in modules if find_spec(name) is None]
    if missing:
        raise Refusal(
            "missing-package",
            f"this model needs {' and '.join(missing)}, which {sys.executable} lacks",
            f"run: {shlex.join([sys.executable, '-m', 'pip', 'install', *missing])}; or name the Python that you "
            "train with, by --set source.python=PATH",
            missing=True,
        )


def _libraries(source: dict[str, Any]) -> list[str]:
    """Those that can be told before the model is loaded, so that one hint names them all."""
    if source["form"] == "hub":
        return [
            "timm" if "architecture" in json.loads(Path(source["path"], "config.json").read_bytes()) else "transformers"
        ]
    return ["onnxscript"] * (source["form"] == "exported")


def _load(source: dict[str, Any]) -> Any:
    _require("torch")
    from .pytorch.torch_models import load

    if repr(source) not in _loaded:
        _loaded.clear()
        try:
            _loaded[repr(source)] = load(source)
        except ModuleNotFoundError as error:
            name = (error.name or "").partition(".")[0]
            if name in ("timm", "transformers", "ultralytics", "torchvision", "safetensors"):
                _require(name)
            hint = f"install it in {sys.executable}, or name its file in the recipe's source.modules"
            raise Refusal(
                "missing-package", f"the model needs the module '{error.name}'", hint, missing=True
            ) from error
    return _loaded[repr(source)]


@answers
def import_model(source: dict[str, Any], outputs: list[str] | None, folder: str) -> dict[str, Any]:
    _require("torch", "onnx", *_libraries(source))
    from .pytorch.torch_export import export

    model = _load(source)
    for name in set(outputs or ()).difference(model.outputs):
        raise Refusal("unknown-output", f"the model has no output '{name}'", usage=True, near=(name, model.outputs))
    export(model, source["open_axes"], os.path.join(folder, "model.onnx"))
    return {"outputs": model.outputs}


@answers
def reference(source: dict[str, Any], feeds: list[dict[str, str]], folder: str) -> dict[str, Any]:
    import numpy as np

    model, files = _load(source), []
    import torch

    for row, feed in enumerate(feeds):
        given = [
            torch.from_numpy(np.load(feed[name])).to(each.dtype) if name in feed else each
            for name, each in model.inputs.items()
        ]
        files.append({name: str(Path(folder, f"result{row}-{index}.npy")) for index, name in enumerate(model.outputs)})
        for path, tensor in zip(files[-1].values(), model.run(given)):
            np.save(path, (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(), allow_pickle=False)
    return {"runtime": f"PyTorch {torch.__version__}", "outputs": files}


@answers
def preprocess(source: dict[str, Any], pictures: list[str], size: list[int]) -> dict[str, Any]:
    """Replaces each file of pixels by what the model's own library makes of it."""
    import numpy as np
    from PIL import Image

    from .pytorch.torch_preprocessing import preprocessing

    found = preprocessing(source, _load(source).metadata, size)
    if found is None:
        return {"library": None}
    library, prepare = found
    for path in pictures:
        np.save(path, prepare(Image.fromarray(np.load(path))).float().numpy())
    return {"library": library}
