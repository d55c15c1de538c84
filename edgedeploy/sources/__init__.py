"""Finds a source model, imports it as ONNX, and runs it in its own runtime. Importing this package is cheap."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from edgedeploy.sources.identity import fingerprint
from edgedeploy.sources.locating import locate
from edgedeploy.sources.values import Imported, Located, Reference, Request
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


def tool_versions(located: Located) -> dict[str, str]:
    """The tools whose versions decide the import and the reference outputs."""
    tools = ["onnx", "onnxruntime"]
    if located.kind != "onnx":
        tools += ["tensorflow", "tf2onnx", "ai-edge-litert" if located.kind == "tflite" else "keras"]
    return {tool: version for tool in tools if (version := extras.version(tool))}


def warm(located: Located) -> None:
    """Starts the source's runtime now, so that its imports overlap with other work."""
    if located.kind != "onnx":
        from edgedeploy.sources import converted

        converted.worker(located).warm()


def import_model(located: Located, request: Request, folder: Path) -> Imported:
    """Writes the source as ONNX in `folder`, unless it already is ONNX."""
    if located.kind == "onnx":
        from edgedeploy.sources import onnx_source

        return onnx_source.describe(located, request)
    from edgedeploy.sources import converted

    return converted.import_model(located, request, folder)


def reference_outputs(
    located: Located, request: Request, feeds: Sequence[Tensors], *, second_opinion: bool = False
) -> Reference:
    """What the source computes for each feed. `second_opinion` runs an ONNX source in onnx.reference."""
    if located.kind == "onnx":
        from edgedeploy.sources import onnx_reference

        return onnx_reference.reference_outputs(located, request, feeds, second_opinion=second_opinion)
    from edgedeploy.sources import converted

    return converted.reference_outputs(located, request, feeds)
