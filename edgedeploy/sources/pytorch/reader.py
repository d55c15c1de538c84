"""PyTorch's sources, in a worker under the interpreter that has the user's own PyTorch."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edgedeploy.recipe.schema import Range
from edgedeploy.sources.locating.archives import pytorch_form
from edgedeploy.sources.locating.companions import companion_files
from edgedeploy.sources.locating.identity import fingerprint
from edgedeploy.sources.runtimes import ask, loaded, saved
from edgedeploy.sources.values import Imported, Located, Reference, Request
from edgedeploy.support.errors import MissingError
from edgedeploy.support.workers import Worker

if TYPE_CHECKING:
    from edgedeploy.graph.core import Array, Tensors

_PACKAGES = ("torch", "onnxscript", "timm", "transformers", "ultralytics")
_VERSIONS = """
import importlib.metadata, json
print(json.dumps({each.metadata["Name"]: each.version for each in importlib.metadata.distributions()}))
"""
# Nothing is fetched, installed or reported, and a GPU's own rounding stays out of the reference.
_SETTINGS = {
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "YOLO_OFFLINE": "true",
    "YOLO_AUTOINSTALL": "false",
    "CUDA_VISIBLE_DEVICES": "",
}


def _python(located: Located) -> Path:
    """A virtual environment's folder stands for its interpreter."""
    given = located.source.python or Path(sys.executable)
    return next(filter(Path.is_file, (given / "bin/python", given / "Scripts/python.exe")), given)


@cache
def _installed(python: Path) -> dict[str, str]:
    try:
        found = json.loads(
            subprocess.run([python, "-c", _VERSIONS], capture_output=True, check=True, timeout=60).stdout
        )
    except (OSError, ValueError, subprocess.SubprocessError):
        hint = "give source.python the path that this prints: python -c 'import sys; print(sys.executable)'"
        raise MissingError("missing-python", f"{python} is not a Python that runs", hint) from None
    return {name: found[name] for name in _PACKAGES if name in found}


def tool_versions(located: Located) -> dict[str, str]:
    return _installed(_python(located))


def _worker(located: Located) -> Worker:
    return Worker(
        "PyTorch", Path(__file__).parent.with_name("pytorch_worker.py"), _python(located), tuple(_SETTINGS.items())
    )


def warm(located: Located) -> None:
    _worker(located).warm()


def _stated_size(located: Located) -> Sequence[int] | None:
    from edgedeploy.recognition import hub

    return hub.stated_size({name: path.read_bytes() for name, path in companion_files(located).items()})


def _source(located: Located, request: Request) -> dict[str, Any]:
    path = located.path
    with_zip = not path.is_dir() and zipfile.is_zipfile(path)
    return {
        "form": "hub" if path.is_dir() else (with_zip and pytorch_form(path, path.name)) or "pickle",
        "path": path,
        "content": fingerprint(located),
        "part": located.source.part,
        "modules": located.source.modules,
        "allow_code": located.source.allow_code,
        "size": _stated_size(located) if path.is_dir() else None,
        "shapes": {
            name: [size.opt if isinstance(size, Range) else size for size in shape]
            for name, shape in request.shapes.items()
        },
        "open_axes": {
            name: [axis for axis, size in enumerate(shape) if isinstance(size, Range)]
            for name, shape in request.shapes.items()
        },
    }


def import_model(located: Located, request: Request, folder: Path) -> Imported:
    folder.mkdir(parents=True, exist_ok=True)
    answer = ask(
        _worker(located), "import_model", source=_source(located, request), outputs=request.outputs, folder=folder
    )
    return Imported("model.onnx", tuple(request.outputs or answer["outputs"]), located.notes)


def reference_outputs(located: Located, request: Request, feeds: Sequence[Tensors]) -> Reference:
    with tempfile.TemporaryDirectory(prefix="edgedeploy-") as folder:
        job = {"source": _source(located, request), "feeds": saved(feeds, folder), "folder": folder}
        answer = ask(_worker(located), "reference", **job)
        return Reference(answer["runtime"], loaded(answer["outputs"]))


def trainers_frames(
    located: Located, request: Request, pictures: Sequence[Array], size: Sequence[int]
) -> tuple[str, list[Array]] | None:
    """The name of the model's own library, and what that makes of RGB pictures. `size` is the height and width."""
    with tempfile.TemporaryDirectory(prefix="edgedeploy-") as folder:
        files = saved([{"pixels": each} for each in pictures], folder)
        job = {"source": _source(located, request), "pictures": [each["pixels"] for each in files], "size": size}
        library = ask(_worker(located), "preprocess", **job)["library"]
        return (library, [each["pixels"] for each in loaded(files)]) if library else None
