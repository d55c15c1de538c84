"""nvinfer letterboxes on black and tells no parser where the picture lies, so the engine finds the bars itself."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np
import onnx

from edgedeploy.contracts.manifest import ImageContract, Manifest, Port
from edgedeploy.graph import FLOAT, Builder, Graph, Value, placeholder
from edgedeploy.graph.export import export
from edgedeploy.standalone.transform import arrange
from edgedeploy_trt.scripts.nvidia_stack import SPEC, read_spec

_PREFIX = "letterbox/"
CORNER = f"{_PREFIX}corner"  # an output: where the picture starts in each frame, across and down


def _span(op: Builder, frames: Value, axis: int, is_centred: bool) -> tuple[Value, Value]:
    """Along one axis: 1 for the picture and 0 for the bars, and where the picture starts.

    Bars are lines of pure black at the ends. A centred picture has two, of which the second may be one line wider.
    """
    size = frames.dim(axis)
    lit = op.Min(op.ReduceMax(frames, [each for each in (1, 2, 3) if each != axis], keepdims=1), 1.0)
    steps = np.arange(size, dtype=FLOAT).reshape([-1 if each == axis else 1 for each in range(4)])
    end, start = op.ReduceMax(lit * (steps + 1), [axis]), size - op.ReduceMax(lit * (size - steps), [axis])
    if is_centred:
        start, end = op.Min(start, size - end), op.Max(end, size - 1 - start)
    else:
        start = start * 0.0
    return op.Clip(op.Min(end - steps, steps + 1 - start), 0.0, 1.0), start


def _graph(port: Port, image: ImageContract) -> Graph:
    frames = placeholder("frames", FLOAT, (1, *(size for size in port.shape[1:] if isinstance(size, int))))
    rows = 2 if image.layout == "nchw" else 1
    fill = arrange(np.full((1, 1, 1, 3), image.fill, np.uint8), image.color, image.layout).astype(FLOAT)
    with Builder().at("letterbox") as op:
        (down, top), (across, left) = (_span(op, frames, axis, image.anchor == "centre") for axis in (rows, rows + 1))
        outputs = {"filled": frames + (1.0 - down * across) * fill, "corner": op.Concat(left, top, axis=3)}
    return Graph({"frames": frames}, outputs)


def find_bars(folder: Path, manifest: Manifest, image: ImageContract) -> None:
    """Changes a bundle's model.onnx: the bars get the recipe's `fill`, and it also gives CORNER."""
    (port,), model = manifest.device_inputs, onnx.load(folder / "model.onnx", load_external_data=False)
    added = export(_graph(port, image), manifest.opset).model().graph
    added = onnx.compose.add_prefix_graph(added, _PREFIX, rename_inputs=False)
    for nodes, old, new in (
        (model.graph.node, port.graph_name, f"{_PREFIX}filled"),
        (added.node, "frames", port.graph_name),
    ):
        for node in nodes:
            node.input[:] = [new if name == old else name for name in node.input]
    nodes = [*added.node, *model.graph.node]
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    model.graph.initializer.extend(added.initializer)
    model.graph.output.append(added.output[1])
    model.graph.output[-1].type.tensor_type.shape.dim[0].CopyFrom(model.graph.input[0].type.tensor_type.shape.dim[0])
    onnx.save(model, folder / "model.onnx")
    spec = read_spec(str(folder))
    (folder / SPEC).write_text(json.dumps(spec | {"outputs": [*spec["outputs"], CORNER]}, indent=1) + "\n")
