"""From what a recipe says to a model on this machine, of a known kind."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from edgedeploy.sources.locating import formats
from edgedeploy.sources.locating.companions import CONFIGURATIONS, HUB_WEIGHTS
from edgedeploy.sources.values import Kind, Located
from edgedeploy.support.errors import UsageError, did_you_mean
from edgedeploy.support.model_files import refuse_stand_in_file

if TYPE_CHECKING:
    from edgedeploy.recipe.schema import Source

TITLES: dict[Kind, str] = {
    "onnx": "an ONNX model",
    "saved_model": "a SavedModel",
    "keras": "a Keras model",
    "frozen": "a frozen TensorFlow graph",
    "tflite": "a TFLite model",
    "pytorch": "a PyTorch model",
    "openvino_ir": "an OpenVINO IR",
    "caffe": "a Caffe model",
}
_SUFFIXES = {".onnx": "onnx", ".tflite": "tflite", ".h5": "keras", ".hdf5": "keras", ".keras": "keras", ".pb": "frozen"}
_SUFFIXES |= {".pt": "pytorch", ".pt2": "pytorch", ".xml": "openvino_ir", ".caffemodel": "caffe"}


def locate(source: Source, *, with_companions: bool = False) -> Located:
    """Raises UsageError for anything that is not a whole model of a kind that edgedeploy reads."""
    if source.path.startswith("hf://"):
        from edgedeploy.sources.locating.hub import download

        given, name = download(source.path, CONFIGURATIONS if with_companions else (), source.allow_code), source.path
    else:
        given = Path(source.path).absolute()
        name = given.name
    try:
        kind, path = _identify(given, name)
        for library in source.op_libraries:
            _must_exist(library, "the op library")
    except PermissionError as error:
        hint = "check its permissions"
        raise UsageError("unreadable-model", f"{error.filename} cannot be read: {error.strerror}", hint) from None
    if source.signature is not None and kind not in ("saved_model", "tflite"):
        raise UsageError(
            "no-signatures", f"{name} is {TITLES.get(kind, kind)}, which has no signatures", "remove source.signature"
        )
    if source.part is not None and kind != "pytorch":
        message = f"{name} is {TITLES.get(kind, kind)}, and source.part chooses a part of a PyTorch model"
        raise UsageError("no-parts", message, "remove source.part, and name the tensors that you want in `outputs:`")
    if source.op_libraries and kind not in ("saved_model", "keras", "frozen"):
        message = f"{name} is {TITLES.get(kind, kind)}, which cannot use TensorFlow op libraries"
        raise UsageError("no-op-libraries", message, "remove source.op_libraries, and define the ops in `custom_ops:`")
    misnamed = path == given and path.is_file() and _SUFFIXES.get(path.suffix.lower(), kind) != kind
    notes = (
        (f"{name} is {TITLES.get(kind, kind)}, whatever its extension says, and was read as one",) if misnamed else ()
    )
    if kind == "pytorch" and not source.allow_code:
        _refuse_code(path, name)
    path, weights = _pair(kind, path)
    return Located(kind, path, source, notes, weights)


def _refuse_code(path: Path, name: str) -> None:
    """Only safetensors are plain data."""
    if not path.is_dir() or not any(path.glob("*.safetensors")):
        raise UsageError(
            "pytorch-checkpoint",
            f"{name} is a PyTorch model or another pickle, and loading it may run any code that is in it",
            "if you trust it, pass --set source.allow_code=true; or export it yourself, with torch.onnx.export",
        )


def _pair(kind: Kind, path: Path) -> tuple[Path, Path | None]:
    """The file of the graph and that of the weights, where a format has two."""
    if kind not in ("openvino_ir", "caffe"):
        return path, None
    has_weights = path.suffix.lower() == ".caffemodel"
    suffix = ".bin" if kind == "openvino_ir" else ".prototxt" if has_weights else ".caffemodel"
    others = sorted(path.parent.glob(f"*{suffix}")) if kind == "caffe" else []
    others = [each for each in others if "deploy" in each.stem] or others
    other = path.with_suffix(suffix)
    other = others[0] if len(others) == 1 and not other.is_file() else other
    if not other.is_file():
        code = "weights-only" if has_weights else "missing-weights"
        raise UsageError(
            code, f"{path.name} is half of {TITLES.get(kind, kind)}", f"put the other half beside it, as {other.name}"
        )
    refuse_stand_in_file(other.name, other)
    return (other, path) if has_weights else (path, other)


def _must_exist(path: Path, what: str) -> None:
    if not path.exists():
        others = sorted(each.name for each in path.parent.iterdir()) if path.parent.is_dir() else []
        hint = did_you_mean(path.name, others) if others else "check the path; a recipe's paths are relative to it"
        raise UsageError("source-not-found", f"{what} {path} does not exist", hint)


def _identify(path: Path, name: str, *, unpacked: bool = False) -> tuple[Kind, Path]:
    if not path.exists() and path.with_name(f"{path.name}.index").exists():
        raise formats.weights_only(name)
    _must_exist(path, "the model")
    if path.is_dir():
        return _identify_folder(path, name)
    if not path.is_file():
        raise formats.not_a_model(name, "not a regular file")
    if path.name == "saved_model.pbtxt":
        return _saved_model(path.parent, name)
    if path.name in HUB_WEIGHTS and path.with_name("config.json").is_file():
        return _identify_folder(path.parent, name)
    if path.suffix == ".bin" and path.with_suffix(".xml").is_file():
        return _identify(path.with_suffix(".xml"), name)
    found = formats.file_format(path, name)
    if found == "zip" or found == "tar":
        from edgedeploy.sources.locating import archives

        if found == "zip" and archives.is_keras(path, name):
            return "keras", path
        if found == "zip" and archives.pytorch_form(path, name):
            return "pytorch", path
        if unpacked:
            raise formats.not_a_model(name, "an archive inside an archive")
        return _identify(archives.unpack(path, name, is_zip=found == "zip"), f"the model in {name}", unpacked=True)
    if found != "saved_model":
        return found, path
    if path.name != "saved_model.pb":
        hint = "name it saved_model.pb, in the folder that holds its variables/ folder"
        raise UsageError("misnamed-saved-model", f"{name} is the graph of a SavedModel", hint)
    return _saved_model(path.parent, name)


def _saved_model(folder: Path, name: str) -> tuple[Kind, Path]:
    for file in folder.glob("variables/variables.*"):
        refuse_stand_in_file(f"{file.name} of {name}", file)
    return "saved_model", folder


def _identify_folder(folder: Path, name: str) -> tuple[Kind, Path]:
    for graph in (folder / "saved_model.pb", folder / "saved_model.pbtxt"):
        if graph.is_file():
            return _identify(graph, f"{name}/{graph.name}")
    if (folder / "config.json").is_file() and (folder / "model.weights.h5").is_file():
        return "keras", folder
    if (folder / "config.json").is_file() and any((folder / each).is_file() for each in HUB_WEIGHTS):
        for file in folder.glob("*.safetensors"):
            refuse_stand_in_file(f"{file.name} of {name}", file)
        return "pytorch", folder
    nested = sorted(folder.glob("*/saved_model.pb"))
    if len(nested) == 1:  # as model zoos and TensorFlow Serving lay them out
        return _identify(nested[0], f"{name}/{nested[0].parent.name}")
    files = sorted(folder.iterdir())
    if len(graphs := [file for file in files if file.suffix in _SUFFIXES]) == 1 and graphs[0].suffix == ".xml":
        return _identify(graphs[0], f"{name}/{graphs[0].name}")  # an IR is two files, so exporters name its folder
    models = [graph.parent.name for graph in nested] + [file.name for file in files if file.suffix in _SUFFIXES]
    if models:
        message = f"{name} is a folder, and not a SavedModel"
        raise UsageError("not-a-model", message, f"give one of the models in it: {', '.join(models[:8])}")
    for file in folder.glob("*.weights"):
        formats.file_format(file, f"{name}/{file.name}")  # which names Darknet's
    if any(formats.is_checkpoint(file) or file.name == "variables" for file in files):
        raise formats.weights_only(name)
    raise formats.not_a_model(name, "a folder with no saved_model.pb")
