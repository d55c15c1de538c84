"""Writes the outline of a definition from an op's TensorFlow registration, or from an ONNX node."""

from __future__ import annotations

import keyword
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from edgedeploy.sources import converted
from edgedeploy.sources.onnx_models import operators
from edgedeploy.sources.runtimes import ask
from edgedeploy.support.errors import UsageError

_PYTHON_TYPES = {
    **{kind: kind for kind in ("int", "float", "bool")},
    **dict.fromkeys(("string", "type"), "str"),
    **dict.fromkeys(("shape", "list(int)", "list(bool)"), "list[int]"),
    "list(float)": "list[float]",
}
_C_ATTRIBUTES = {"str": "const char*", "list[int]": "const int*", "list[float]": "const float*"}
_C_TYPES = {"float32": "float", "float16": "__half", "int32": "int", "bool": "bool"}

_OUTLINE = '''"""The custom op {name}. Name this file in the recipe: custom_ops: [{stem}.py]"""

import numpy as np

from edgedeploy.custom import Launcher, define


def shapes({parameters}):
    """Each input is a tuple of sizes. Return the shape of {results}, using only +, -, * and // on sizes."""
    raise NotImplementedError


def reference({parameters}):
    """Each input is a NumPy array. Return {results}, as the op computes it."""
    raise NotImplementedError


def decompose(op, {parameters}):
    """The same in ONNX operators, such as op.Relu(x) or x * 2. Myriad X and TensorRT-RTX need this."""
    raise NotImplementedError


# Your function that starts the CUDA kernels, for TensorRT on a Jetson or a desktop GPU. Make this match it.
# In `call`, {first}_shape[0] is the size of that tensor's first axis.
launcher = Launcher(
    sources=["{stem}.cu"],
    declaration="void {function}({declared})",
    call="{function}({passed})",
)

{name} = define(
    "{name}",
    inputs={{{inputs}}},
    outputs={{{outputs}}},
    attributes={{{attributes}}},
    shapes=shapes,
    reference=reference,
    # Enable one of these, or both:
    # decompose=decompose,
    # launcher=launcher,
)
'''


def _registered(names: Sequence[str], libraries: Sequence[Path]) -> list[dict[str, Any]]:
    paths = [library.absolute() for library in libraries]
    worker = converted.tensorflow(paths, "reading an op's registration")
    if not (ops := ask(worker, "describe_ops", op_libraries=paths, names=list(names))["ops"]):
        raise UsageError("unknown-op", f"{libraries[0]} registers no op", "give the library that has REGISTER_OP")
    return list(ops)


def scaffold(names: Sequence[str], libraries: Sequence[Path], folder: Path, model: Path | None = None) -> list[Path]:
    """Writes a file for each op, or with no names for each op of the libraries or the model. It replaces nothing."""
    if (not names and not libraries and not model) or (libraries and model):
        hint = "run: edgedeploy plugin new MyOp --library my_ops.so; or, for an ONNX node, with --model model.onnx"
        raise UsageError("no-op", "--library and --model are both given" if model else "no op is named", hint)
    for library in libraries:
        if not library.is_file():
            raise UsageError("source-not-found", f"the op library {library} does not exist", "correct --library")
    if model and not model.is_file():
        raise UsageError("source-not-found", f"the model {model} does not exist", "give --model your ONNX file")
    ops = operators.describe_ops(model, names) if model else _registered(names, libraries)
    texts = {folder / f"{_snake(op['name'])}.py": _outline(op) for op in ops}
    for path in texts:
        if path.exists():
            raise UsageError("file-exists", f"{path} already exists", "remove it, or choose another folder with --out")
    folder.mkdir(parents=True, exist_ok=True)
    for path, text in texts.items():
        path.write_text(text, encoding="utf-8")
    return list(texts)


def _is_plain(name: str) -> bool:
    """A model's names become code, so they must be nothing but names."""
    return bool(re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII)) and not keyword.iskeyword(name)


def _snake(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|\W", "_", name).lower()


def _outline(op: Mapping[str, Any]) -> str:
    name = op["name"]
    lists = [port["name"] for port in (*op["inputs"], *op["outputs"]) if port["list"]]
    attributes = {each["name"]: _PYTHON_TYPES.get(each["type"], "") for each in op["attributes"]}
    odd = [key for key, kind in attributes.items() if not kind or not _is_plain(key)]
    if not _is_plain(name):
        raise UsageError("unsupported-op", f"{name!r} is not a plain name", "rename the op in the model")
    if lists or odd or not op["outputs"]:
        fault = f"'{lists[0]}' is a list of tensors" if lists else f"its attribute '{odd[0]}'" if odd else "no output"
        hint = "write the definition by hand, with one entry for each tensor and only the attributes that it needs"
        raise UsageError("unsupported-op", f"{name} cannot be outlined: {fault}", hint)
    taken = {"op", "stream", "workspace", *keyword.kwlist, *attributes}
    inputs: dict[str, str] = {}
    outputs: dict[str, str] = {}
    for side, ports in ((inputs, op["inputs"]), (outputs, op["outputs"])):
        for port in ports:
            key = port["name"]
            while key in taken:
                key += "_"
            taken.add(key)
            side[key] = port["dtype"]
    declared = [f"{_C_ATTRIBUTES.get(kind, kind)} {key}" for key, kind in attributes.items()]
    declared += [f"const {_C_TYPES.get(dtype, f'{dtype}_t')}* {key}" for key, dtype in inputs.items()]
    declared += [f"{_C_TYPES.get(dtype, f'{dtype}_t')}* {key}" for key, dtype in outputs.items()]
    passed = [f"{key}.data()" if kind in _C_ATTRIBUTES else key for key, kind in attributes.items()]
    first = next(iter(inputs or outputs))
    return _OUTLINE.format(
        name=name,
        stem=_snake(name),
        first=first,
        function=f"{name[0].lower()}{name[1:]}Launcher",
        parameters=", ".join([*inputs, *(["*", *attributes] if attributes else [])]),
        results=" and ".join(outputs),
        declared=", ".join(["int batch", *declared, "cudaStream_t stream"]),
        passed=", ".join([f"{first}_shape[0]", *passed, *inputs, *outputs, "stream"]),
        inputs=", ".join(f'"{key}": "{dtype}"' for key, dtype in inputs.items()),
        outputs=", ".join(f'"{key}": "{dtype}"' for key, dtype in outputs.items()),
        attributes=", ".join(f'"{key}": {kind}' for key, kind in attributes.items()),
    )
