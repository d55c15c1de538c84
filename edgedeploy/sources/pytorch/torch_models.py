"""Loads each form of PyTorch model, in the worker, as a module that takes and gives plain tensors."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import shlex
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch.utils import _pytree as pytree

from ..refusal import Refusal, cause
from ..user_modules import load_module
from .parts import Part, find_part, offering_parts

Json = Mapping[str, Any]
_TEXT_INPUTS = ("input_ids", "decoder_input_ids", "attention_mask", "token_type_ids")
_INTEGER_INPUTS = (*_TEXT_INPUTS, "pixel_mask")
USUAL_TOKENS = 128
_MOST_TRIES = 27  # of types for the inputs: all there are for three of them
_RUN_ERRORS = (RuntimeError, ValueError, TypeError, AssertionError, IndexError)


@dataclass
class Loaded:
    module: Any
    inputs: dict[str, Any]  # an example of each
    outputs: list[str]
    program: Any = None  # where torch.export has followed it already
    metadata: dict[str, str] = field(default_factory=dict)

    def run(self, given: Sequence[Any]) -> list[Any]:
        with torch.no_grad():
            return list(_named(self.module(*given)).values())


def _named(result: Any, name: str = "") -> dict[str, Any]:
    """The tensors in what a model returns: by their keys, or as output, or output_0, output_1 and so on."""
    if isinstance(result, torch.Tensor):
        return {name or "output": result}
    result = result._asdict() if hasattr(result, "_asdict") else result
    if isinstance(result, Mapping):
        parts = [(f"{name}_{key}" if name else str(key), part) for key, part in result.items()]
    elif isinstance(result, (list, tuple)):
        parts = [(f"{name or 'output'}_{index}", part) for index, part in enumerate(result)]
    else:
        return {}
    return {key: tensor for own, part in parts for key, tensor in _named(part, own).items()}


class _Flat(torch.nn.Module):  # type: ignore[misc]
    """Takes tensors in order, and passes them on by these names, if there are any. Gives those that are `kept`."""

    def __init__(self, part: Part, names: Sequence[str] = ()) -> None:
        super().__init__()
        self.model, self.part, self.names, self.kept = part.module, part, names, list[str]()

    def every_output(self, *given: Any) -> dict[str, Any]:
        return _named(self.part(**dict(zip(self.names, given))) if self.names else self.part(*given))

    def forward(self, *given: Any) -> tuple[Any, ...]:
        outputs = self.every_output(*given)
        return tuple(outputs[name] for name in self.kept)


def examples(
    needed: Sequence[str], possible: Sequence[str], shapes: Json, tokens: int = USUAL_TOKENS
) -> dict[str, Any]:
    """`tokens` is the length of text for a hint to offer."""
    for name in set(shapes).difference(possible):
        raise Refusal("unknown-input", f"the model has no input '{name}'", usage=True, near=(name, possible))
    if missing := [name for name in needed if name not in shapes]:
        usual = {name: f"1x{tokens}" if name in _TEXT_INPUTS else "1x3x224x224" for name in missing}
        flags = " ".join(f"--input {shlex.quote(f'{name}={shape}')}" for name, shape in usual.items())
        message = f"the model states no shape for input '{missing[0]}'"
        raise Refusal("dynamic-shape", message, f"pass {flags} with your own sizes, or set inputs.NAME.shape")
    noise = torch.Generator().manual_seed(0)
    return {
        name: torch.ones(shapes[name], dtype=torch.int64)
        if name in _INTEGER_INPUTS
        else torch.rand(shapes[name], generator=noise)
        for name in possible
        if name in shapes
    }


@contextlib.contextmanager
def _tried() -> Any:
    try:
        with torch.no_grad():
            yield
    except _RUN_ERRORS as error:
        last = str(error).strip().rpartition("\n")[2][:300]
        raise Refusal(
            "no-reference",
            f"PyTorch cannot run the model: {last}",
            "check the shapes of its inputs, and give --input for each that it needs",
        ) from error


def _in_types_that_run(model: Callable[..., Any], inputs: dict[str, Any]) -> tuple[dict[str, Any], Any]:
    """With the result. A shape says nothing of ids and masks, so as few floats as will do are tried as those."""
    choices = [(each, each.long(), each.bool()) if each.is_floating_point() else (each,) for each in inputs.values()]
    # The inputs that are not floats tend to come last, where the product varies first.
    tries = itertools.islice(itertools.product(*choices), 1, _MOST_TRIES)
    with _tried():
        try:
            return inputs, model(*inputs.values())
        except _RUN_ERRORS:
            for given in sorted(tries, key=lambda given: sum(not each.is_floating_point() for each in given)):
                with contextlib.suppress(*_RUN_ERRORS):
                    return dict(zip(inputs, given)), model(*given)
            raise


def _apart_from(inputs: Collection[str], outputs: Iterable[str]) -> list[str]:
    return [f"{name}_out" if name in inputs else name for name in outputs]


def eager(part: Part, inputs: dict[str, Any], by_name: bool, choose: Callable[[Json], list[str]] = list) -> Loaded:
    flat = _Flat(part, list(inputs) if by_name else ()).float().eval()
    inputs, outputs = _in_types_that_run(flat.every_output, inputs)
    if not outputs:
        hint = "choose a submodule or a method that returns tensors, with source.part"
        raise Refusal("no-outputs", f"{type(part.module).__name__}.{part.method} gives no tensor", hint, usage=True)
    flat.kept = choose(outputs)
    return Loaded(flat, inputs, _apart_from(inputs, flat.kept))


class _FlatProgram(torch.nn.Module):  # type: ignore[misc]
    """Takes tensors in order, however the program's arguments nest them."""

    def __init__(self, program: Any) -> None:
        super().__init__()
        self.model, self.nesting = program.module(), program.call_spec.in_spec

    def train(self, mode: bool = True) -> _FlatProgram:
        return self  # a program has its mode for good, and refuses to be asked

    def forward(self, *given: Any) -> tuple[Any, ...]:
        arguments, keywords = pytree.tree_unflatten(given, self.nesting)
        return tuple(_named(self.model(*arguments, **keywords)).values())


def _register_operators(path: str) -> None:
    """A file names torchvision's NMS and RoiAlign without importing them."""
    with zipfile.ZipFile(path) as archive:
        programs = [name for name in archive.namelist() if name.endswith((".py", ".json"))]
        if any(b"ops.torchvision." in archive.read(name) for name in programs):
            import torchvision  # noqa: F401


def _exported(path: str) -> Loaded:
    _register_operators(path)
    with open(path, "rb") as file:  # by its path, it would have to end in .pt2
        program = torch.export.load(file)
    for node in program.graph.nodes:
        schema = getattr(node.target, "_schema", None)
        given = dict(zip((each.name for each in schema.arguments), node.args)) if schema else {}
        if given.get("training") is True or (given.get("train") is True and given.get("p")):
            hint = "call model.eval() before torch.export.export"
            raise Refusal("training-mode", f"the model was exported in training mode, at node '{node.name}'", hint)
    inputs = dict(zip(program.graph_signature.user_inputs, pytree.tree_leaves(program.example_inputs)))
    if not all(isinstance(each, torch.Tensor) for each in inputs.values()):
        raise Refusal("unsupported-structure", "an argument of the model is no tensor", "export it with only tensors")
    flat = _FlatProgram(program)
    with _tried():
        outputs = list(_named(flat.model(*program.example_inputs[0], **program.example_inputs[1])))
    return Loaded(flat, inputs, _apart_from(inputs, outputs), program)


def _traced_types(path: str, names: Sequence[str]) -> dict[str, Any]:
    """From PyTorch 2 on, a traced file keeps the type and the shape of each tensor that it was traced with."""
    with contextlib.suppress(TypeError, RuntimeError):
        ports = list(torch.jit.load(path, map_location="cpu", _restore_shapes=True).graph.inputs())[1:]
        types = {name: port.type() for name, port in zip(names, ports)}
        return {name: each for name, each in types.items() if each.kind() == "TensorType" and each.sizes()}
    return {}


def _script(path: str, shapes: Json) -> Loaded:
    """Ultralytics stores its metadata in the archive."""
    _register_operators(path)
    files = {"config.txt": b""}
    module = torch.jit.load(path, map_location="cpu", _extra_files=files).eval().float()
    facts = json.loads(files["config.txt"] or "{}")
    arguments = module.forward.schema.arguments[1:]
    names = ["images"] if "imgsz" in facts else [each.name for each in arguments]
    stated = {"images": [facts.get("batch", 1), facts.get("channels", 3), *facts["imgsz"]]} if "imgsz" in facts else {}
    needed = [name for name, each in zip(names, arguments) if not each.has_default_value()]
    traced = {} if facts else _traced_types(path, names)
    inputs = examples(needed, names, {name: each.sizes() for name, each in traced.items()} | stated | dict(shapes))
    for name, each in traced.items():
        if not each.dtype().is_floating_point:
            inputs[name] = inputs[name].to(each.dtype())
    inputs, result = _in_types_that_run(module, inputs)
    outputs = _apart_from(inputs, _named(result))
    outputs = [f"output{index}" for index in range(len(outputs))] if facts else outputs
    return Loaded(module, inputs, outputs, metadata={key: str(value) for key, value in facts.items()})


def _ultralytics(path: str, shapes: Json) -> Loaded:
    """Its own exporter puts the head into the form that it deploys, and writes beside the weights."""
    from ultralytics import YOLO

    shape = shapes.get("images")
    sizes = {"batch": shape[0], "imgsz": shape[2:]} if shape and len(shape) == 4 else {}
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copyfile(path, os.path.join(folder, "model.pt"))
        return _script(str(YOLO(copy).export(format="torchscript", device="cpu", **sizes)), shapes)


def _refuse_part(part: str | None, what: str) -> None:
    if part is not None:
        hint = "remove source.part; choose among its outputs with `outputs:`, or save that part alone"
        raise Refusal("no-parts", f"source.part cannot choose a part of {what}", hint, usage=True)


def _pickled(path: str, shapes: Json, name: str | None) -> Loaded:
    try:
        stored = torch.load(path, map_location="cpu", weights_only=False)
    except AttributeError as error:
        hint = "name the Python file that defines it in the recipe's source.modules"
        raise Refusal("missing-class", f"the model's class is not here: {cause(error)}", hint, usage=True) from error
    parts = [stored.get(key) for key in ("ema", "model")] if isinstance(stored, Mapping) else [stored]
    model = next((each for each in parts if isinstance(each, torch.nn.Module)), None)
    if model is None:
        hint = (
            "make the model in Python, load these weights into it, and pass it to edgedeploy.build; or save all of it"
        )
        raise Refusal(
            "weights-only", f"{Path(path).name} is a file of weights without an architecture", hint, usage=True
        )
    if type(model).__module__.startswith("ultralytics."):
        _refuse_part(name, "an Ultralytics model")
        return _ultralytics(path, shapes)
    part = find_part(model, name)
    needed, names = part.arguments()
    with offering_parts(model, name):
        return eager(part, examples(needed or ["x"], names or ["x"], shapes), by_name=bool(names))


def load(source: Json) -> Loaded:
    # A class that a script saved is known as one of __main__. Those of an earlier model must not stand in for it.
    main = sys.modules["__main__"] = ModuleType("__main__")
    for file in source["modules"]:
        vars(main).update({name: item for name, item in vars(load_module(file)).items() if isinstance(item, type)})
    if source["form"] == "hub":
        from .hub_models import load_folder

        return load_folder(source)
    if source["form"] == "pickle":
        return _pickled(source["path"], source["shapes"], source["part"])
    _refuse_part(source["part"], "a traced, scripted or exported model")
    return _exported(source["path"]) if source["form"] == "exported" else _script(source["path"], source["shapes"])
