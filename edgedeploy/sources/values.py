"""The plain values that pass between the pipeline and a source."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from edgedeploy.graph.core import Tensors
    from edgedeploy.recipe.schema import Range, Source

Kind = str  # a key of locating.locate.TITLES, or the name of an `edgedeploy.sources` entry point
TENSORFLOW_KINDS = ("saved_model", "keras", "frozen", "tflite")
SIZED_KINDS = ("pytorch", "openvino_ir", "caffe")  # whose import depends on the sizes of the inputs


@dataclass(frozen=True)
class Located:
    """A source on this machine: downloaded and unpacked if need be, and known by its content."""

    kind: Kind
    path: Path
    source: Source
    notes: tuple[str, ...] = ()
    weights: Path | None = None  # where they are in a file of their own


@dataclass(frozen=True)
class Request:
    """What to import, in the source's own names."""

    outputs: tuple[str, ...] | None = None
    frozen: Mapping[str, Any] = field(default_factory=dict)
    ranks: Mapping[str, int] = field(default_factory=dict)  # for inputs whose rank the source leaves open
    custom_ops: tuple[Path, ...] = ()
    shapes: Mapping[str, tuple[int | Range, ...]] = field(default_factory=dict)  # only SIZED_KINDS read them

    def key(self, kind: str) -> str:
        """What decides the import of that kind of source."""
        return repr([self.outputs, self.frozen, self.ranks, self.shapes if kind in SIZED_KINDS else None])


@dataclass(frozen=True)
class Imported:
    model: str | None  # a file name in the import's folder; None where the source is itself the ONNX file
    outputs: tuple[str, ...]
    notes: tuple[str, ...] = ()
    quantised: bool = False
    state: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # an input -> the fields of its `State`


@dataclass(frozen=True)
class Reference:
    runtime: str
    outputs: Sequence[Tensors]
    notes: tuple[str, ...] = ()


class Reader(Protocol):
    """A module that knows one or more kinds of source.

    One for a format that edgedeploy does not know also has `claims(path) -> bool`, which tells it by the file.
    """

    def tool_versions(self, located: Located) -> dict[str, str]: ...

    def warm(self, located: Located) -> None: ...

    def import_model(self, located: Located, request: Request, folder: Path) -> Imported: ...

    def reference_outputs(self, located: Located, request: Request, feeds: Sequence[Tensors]) -> Reference: ...
