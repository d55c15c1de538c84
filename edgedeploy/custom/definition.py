"""`define`: one description of a custom operator, from which every stage of a build takes what it needs."""

from __future__ import annotations

import contextlib
import os
import re
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from edgedeploy.custom.sizes import Size, from_dim, to_dim
from edgedeploy.graph.builder import Builder, Result
from edgedeploy.graph.core import Array, CustomOp, Decline, DType, Node, TensorType, Value
from edgedeploy.support.errors import EdgeDeployError, ModelError

ATTRIBUTE_TYPES: dict[Any, Callable[[Any], Any]] = {
    int: int,
    float: float,
    bool: bool,
    str: str,
    list[int]: lambda items: tuple(map(int, items)),
    list[float]: lambda items: tuple(map(float, items)),
}


@dataclass(frozen=True)
class Launcher:
    """A C++ function of yours that starts the operator's CUDA kernels.

    `call` and `workspace` are C++ expressions. In them each input and output is a pointer by its name, with its sizes
    in `<name>_shape[axis]`, and each attribute is a variable. `call` also has `stream` and `workspace`.
    """

    sources: Sequence[str | os.PathLike[str]]  # .cu files and their headers, relative to the definition's file
    declaration: str
    call: str
    workspace: str = "0"  # bytes of scratch memory on the device


@dataclass(frozen=True)
class Definition:
    """What `define` was given. A CustomOp holds it as its `plugin`."""

    name: str
    inputs: Mapping[str, DType]
    outputs: Mapping[str, DType]
    attributes: Mapping[str, Any]
    shapes: Callable[..., Sequence[Sequence[Size | int]]]
    launcher: Launcher | None

    @property
    def file(self) -> Path:
        return Path(self.shapes.__code__.co_filename)

    def sources(self) -> list[Path]:
        """A build folder keeps the launcher's files beside its copy of the definition."""
        paths = [self.file.parent / source for source in (self.launcher.sources if self.launcher else ())]
        return [
            path if path.is_file() or not (flat := self.file.with_name(path.name)).is_file() else flat for path in paths
        ]

    def values(self, attrs: Mapping[str, Any]) -> dict[str, Any]:
        """A node's attributes, as the definition's functions take them."""
        if missing := [name for name in self.attributes if name not in attrs]:
            raise self.misfit(
                f"has the attribute '{missing[0]}', but the model's node has {', '.join(attrs) or 'none'}"
            )
        return {name: ATTRIBUTE_TYPES[kind](attrs[name]) for name, kind in self.attributes.items()}

    def misfit(self, fault: str) -> ModelError:
        hint = f"correct {self.file.name}, or write a definition of your own in a file that `custom_ops:` names"
        return ModelError("bad-definition", f"the definition of {self.name} {fault}", hint)

    @contextlib.contextmanager
    def blamed(self, function: str) -> Iterator[None]:
        """Turns a failure of the user's function into an error that names its line."""
        try:
            with placed(self.file):
                yield
        except (Decline, EdgeDeployError, MemoryError):
            raise
        except Exception as error:
            unwritten = isinstance(error, NotImplementedError)
            fault = "is still to be written" if unwritten else f"failed: {type(error).__name__}: {error}"
            message = f"{place(self.file, error)}: `{function}` of {self.name} {fault}"
            raise ModelError("bad-definition", message, f"edit {self.file.name}") from error

    def each_output(self, results: Any, function: str) -> list[Any]:
        listed = [results] if isinstance(results, Value | np.ndarray | np.generic) else list(results)
        if len(listed) != len(self.outputs):
            raise self.misfit(f"has {len(self.outputs)} outputs, but `{function}` returns {len(listed)}")
        return listed

    def output_shapes(self, shapes: Sequence[Sequence[Size | int]], values: Mapping[str, Any]) -> list[tuple[Any, ...]]:
        """`shapes` returns a list of shapes, or for one output just its shape."""
        if len(shapes) != len(self.inputs):
            raise self.misfit(f"has {len(self.inputs)} inputs, but the model's node has {len(shapes)}")
        results: Any = self.shapes(*map(tuple, shapes), **values)
        bare = len(self.outputs) == 1 and not any(isinstance(each, Sequence) for each in results)
        return [tuple(shape) for shape in self.each_output([results] if bare else results, "shapes")]


def place(file: Path, error: BaseException) -> str:
    """The file, with its last line in the traceback."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)]
    line = error.lineno if isinstance(error, SyntaxError) else lines[-1] if lines else None
    return f"{file}:{line}" if line else str(file)


@contextlib.contextmanager
def placed(file: Path) -> Iterator[None]:
    """Adds the user's line to a refusal of the builder's, such as for shapes that do not fit."""
    try:
        yield
    except Decline as error:
        raise Decline(f"{error} ({place(file, error)})") from error
    except ModelError as error:
        if (where := place(file, error)) == str(file):
            raise
        raise ModelError(error.code, f"{where}: {error.message}", f"edit {file.name}") from error


def define(
    name: str,
    *,
    inputs: Mapping[str, str],
    outputs: Mapping[str, str],
    attributes: Mapping[str, Any] | None = None,
    shapes: Callable[..., Any],
    reference: Callable[..., Any],
    decompose: Callable[..., Any] | None = None,
    launcher: Launcher | None = None,
) -> CustomOp:
    """Defines the operator that a model calls `name`. Assign the result to a variable at the top of the file.

    `inputs` and `outputs` map names to NumPy types, and `attributes` to int, float, bool, str, list[int] or
    list[float]. Each function takes the inputs in order and the attributes by name: `shapes` as tuples of sizes,
    `reference` as arrays, and `decompose` as values of the graph, after a builder.
    """
    kinds = dict(attributes or {})
    names = [*inputs, *outputs, *kinds]
    for each in (name, *names):
        if not re.fullmatch(r"[A-Za-z]\w*", each, re.ASCII):
            raise ValueError(f"{each!r} is not a name of letters, digits and underscores")
    if len(set(names) - {"stream", "workspace"}) < len(names) or not outputs:
        raise ValueError("it needs an output, and names that differ from each other and from `stream` and `workspace`")
    for key, kind in kinds.items():
        if kind not in ATTRIBUTE_TYPES:
            raise ValueError(f"attribute {key!r} must be int, float, bool, str, list[int] or list[float]")
    if launcher is not None and isinstance(launcher.sources, str):
        raise ValueError("the launcher's sources must be a list of files")
    typed = ({key: np.dtype(dtype) for key, dtype in side.items()} for side in (inputs, outputs))
    own = Definition(name, next(typed), next(typed), kinds, shapes, launcher)

    def infer(values: Sequence[Value], attrs: Mapping[str, Any]) -> list[TensorType]:
        with own.blamed("shapes"):
            results = own.output_shapes([[from_dim(dim) for dim in value.dims] for value in values], own.values(attrs))
            dims = [tuple(to_dim(size, name) for size in shape) for shape in results]
        return list(zip(own.outputs.values(), dims, strict=True))

    def run(arrays: Sequence[Array], attrs: Mapping[str, Any]) -> list[Array]:
        with own.blamed("shapes"):
            stated = own.output_shapes([array.shape for array in arrays], own.values(attrs))
        with own.blamed("reference"):
            # Copies, since the arrays may be a model's weights and the function may write to them.
            copies = [np.array(array, dtype) for array, dtype in zip(arrays, own.inputs.values(), strict=True)]
            results = own.each_output(reference(*copies, **own.values(attrs)), "reference")
            results = [np.asarray(result, dtype) for result, dtype in zip(results, own.outputs.values(), strict=True)]
        for key, result, shape in zip(own.outputs, results, stated, strict=True):
            if result.shape != shape:
                raise own.misfit(
                    f"gives '{key}' the shape {list(shape)}, but its reference returns {list(result.shape)}"
                )
        return results

    def lower(op: Builder, node: Node) -> Result:
        assert decompose is not None
        with own.blamed("decompose"):
            results = own.each_output(decompose(op, *node.inputs, **own.values(node.attrs)), "decompose")
            for key, result, stated in zip(own.outputs, results, node.outputs, strict=True):
                if result.is_static and stated.is_static and result.shape != stated.shape:
                    fault = f"gives '{key}' the shape {list(stated.shape)}, but decomposes to {list(result.shape)}"
                    raise own.misfit(fault)
            return [op.cast(result, stated.dtype) for result, stated in zip(results, node.outputs, strict=True)]

    return CustomOp(name, infer, run, lower if decompose else None, plugin=own)
