"""Cuts a source at the places that --input names. That comes before its import, which what is cut away could stop."""

from __future__ import annotations

from pathlib import Path

from edgedeploy.sources import Located
from edgedeploy.sources.converted import cut_inputs
from edgedeploy_myriad.conversion.flags import Flags
from edgedeploy_myriad.conversion.onnx_names import as_optimizer_reads
from edgedeploy_myriad.conversion.ports import shapes_of
from edgedeploy_myriad.ir import caffe


def _frozen(source: Located, flags: Flags, scratch: Path) -> tuple[Path, Flags]:
    shapes, path = shapes_of(flags, flags.inputs), scratch / source.path.name
    names = cut_inputs(source, {name: shapes.get(name) for name in flags.inputs}, flags.outputs or None, path)
    return path if names else source.path, flags.renamed(names)


def _caffe(source: Located, weights: Path, flags: Flags, scratch: Path) -> tuple[Path, Flags]:
    """Model Optimizer reads Caffe in any case, so it makes the cut itself. It calls a cut at NODE 0:NODE."""
    shapes = {name: f"[{' '.join(map(str, each))}]" for name, each in shapes_of(flags, flags.inputs).items()}
    cuts = {"--input": [name + shapes.get(name, "") for name in flags.inputs], "--output": flags.outputs}
    words = [f"{flag}={','.join(names)}" for flag, names in cuts.items() if names]
    xml = caffe.convert(source.path, weights, scratch, *words)
    layers = xml.read_text("utf-8")
    return xml, flags.renamed({name: f"0:{name}" for name in flags.inputs if f'"{name}/placeholder_port_0"' in layers})


def with_named_inputs(source: Located, flags: Flags, version: str, scratch: Path) -> tuple[Path, Flags]:
    """A source that has the inputs of the flags, and those flags in its names."""
    if source.kind == "onnx":
        return as_optimizer_reads(source.path, flags, flags.legacy_frontend or version < "2022", scratch)
    if flags.inputs and source.kind == "frozen":
        return _frozen(source, flags, scratch)
    if flags.inputs and source.kind == "caffe" and source.weights:
        return _caffe(source, source.weights, flags, scratch)
    return source.path, flags
