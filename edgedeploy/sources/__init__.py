"""Finds a source model, imports it as ONNX, and runs it in its own runtime. Importing this package is cheap."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module, metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edgedeploy.sources.locating.identity import fingerprint
from edgedeploy.sources.locating.locate import locate
from edgedeploy.sources.values import TENSORFLOW_KINDS, Imported, Located, Reader, Reference, Request
from edgedeploy.support import extras

if TYPE_CHECKING:
    from edgedeploy.graph.core import Tensors

__all__ = [
    "Imported",
    "Located",
    "Reference",
    "Request",
    "fingerprint",
    "import_model",
    "locate",
    "reference_outputs",
    "tool_versions",
    "warm",
]


def _reader(located: Located) -> Reader:
    """A format that needs a vendor's tools, or that a plug-in adds, is read by that package."""
    if located.kind not in (*TENSORFLOW_KINDS, "pytorch"):
        return metadata.entry_points(group="edgedeploy.sources")[located.kind].load()
    module: Any = import_module(f"{__package__}.{'pytorch.reader' if located.kind == 'pytorch' else 'converted'}")
    return module


def tool_versions(located: Located) -> dict[str, str]:
    """The tools whose versions decide the import and the reference outputs."""
    own = {tool: version for tool in ("onnx", "onnxruntime") if (version := extras.version(tool))}
    return own if located.kind == "onnx" else own | _reader(located).tool_versions(located)


def warm(located: Located) -> None:
    """Starts the source's runtime now, so that its imports overlap with other work."""
    if located.kind != "onnx":
        _reader(located).warm(located)


def import_model(located: Located, request: Request, folder: Path) -> Imported:
    """Writes the source as ONNX in `folder`, unless it already is ONNX."""
    if located.kind == "onnx":
        from edgedeploy.sources.onnx_models import ports

        return ports.describe(located, request)
    return _reader(located).import_model(located, request, folder)


def reference_outputs(
    located: Located, request: Request, feeds: Sequence[Tensors], *, second_opinion: bool = False
) -> Reference:
    """What the source computes for each feed. `second_opinion` runs an ONNX source in onnx.reference."""
    if located.kind == "onnx":
        from edgedeploy.sources.onnx_models import reference

        return reference.reference_outputs(located, request, feeds, second_opinion=second_opinion)
    return _reader(located).reference_outputs(located, request, feeds)
