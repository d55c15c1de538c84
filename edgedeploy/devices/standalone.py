"""What a package needs to finish and decode a build's outputs where edgedeploy is not installed."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper

from edgedeploy import tasks
from edgedeploy.contracts.manifest import Manifest, Port
from edgedeploy.graph import Value, schemas
from edgedeploy.graph.load import load
from edgedeploy.pipeline.folder import HOST_OPSETS, save_plain
from edgedeploy.runtime.build import Build

DESCRIPTION = "model.json"
OLDEST_OPSET = 15  # the newest that ONNX Runtime 1.10, the last for Python 3.6, reads
_ONLY_FOR_US = ("TYPE_CHECKING", "TYPE_CHECKING or __package__")


def copy_code(source: Path, target: Path) -> None:
    """Drops what only the type checker reads, and points our imports at the files that travel with this one."""
    lines = source.read_text("utf-8").splitlines(keepends=True)
    for node in reversed(ast.parse("".join(lines)).body):
        if isinstance(node, ast.If) and ast.unparse(node.test) in _ONLY_FOR_US:
            otherwise = lines[node.orelse[0].lineno - 1 : node.end_lineno] if node.orelse else []
            lines[node.lineno - 1 : node.end_lineno] = [line.removeprefix("    ") for line in otherwise]
    text = re.sub(r"(?m)^from edgedeploy\.tasks\b", "from tasks", "".join(lines))
    text = re.sub(r"(?m)^from edgedeploy[\w.]*\.(?:app_)?(\w+) import", r"from \1 import", text)
    text = re.sub(r"\bTYPE_CHECKING, | +# type: ignore.*", "", text)
    target.write_text(re.sub(r"\n{4,}", "\n\n\n", text), "utf-8")


def copy_decoder(folder: Path) -> None:
    (folder / "tasks").mkdir()
    (folder / "tasks/__init__.py").write_text('"""From pictures to frames, and from outputs to results."""\n')
    for name in tasks.STANDALONE:
        copy_code(Path(tasks.__file__).with_name(name), folder / "tasks" / name)


@dataclass(frozen=True)
class Tail:
    """Each port's `name` is that in the tail's file, and its `tensor` the name that the rest of the build uses."""

    inputs: Sequence[Port] = ()
    outputs: Sequence[Port] = ()
    opset: int = OLDEST_OPSET


def _declared(port: Port) -> onnx.ValueInfoProto:
    sizes = [size if isinstance(size, int) else None for size in port.shape]
    return helper.make_tensor_value_info(port.name, schemas.type_code(np.dtype(port.dtype)), sizes)


def _port(name: str, tensor: str, value: Value) -> Port:
    shape = tuple(size if isinstance(size, int) else None for size in value.known_dims or ())
    return Port(name=name, tensor=tensor, dtype=value.dtype.name, shape=shape or (1,))


def write_tail(build: Build, path: Path) -> Tail:
    """host.onnx for old runtimes and for servers: it takes the artifact's own types, and no port is a scalar."""
    manifest = build.manifest
    if "host.onnx" not in manifest.files:
        return Tail()
    graph = load(build.folder / "host.onnx", verbatim=True)
    save_plain(graph, path, (OLDEST_OPSET, *HOST_OPSETS))
    model, inputs, outputs = onnx.load(path), [], []
    given = {port.graph_name: port for port in (*manifest.graph_inputs, *manifest.device_outputs)}
    before, after = [], []
    for index, (tensor, value) in enumerate(graph.inputs.items()):
        name, like = f"tail input {index}", given[tensor]
        inputs.append(Port(name=name, tensor=tensor, dtype=like.dtype, shape=like.shape or (1,)))
        before.append(helper.make_node("Cast", [name], [f"{name} cast"], to=schemas.type_code(value.dtype)))
        before.append(helper.make_node("Identity" if value.known_dims else "Squeeze", [f"{name} cast"], [tensor]))
    if not all(value.known_dims for value in graph.outputs.values()):
        after.append(helper.make_node("Constant", [], ["first axis"], value_ints=[0]))
    for index, (tensor, value) in enumerate(graph.outputs.items()):
        outputs.append(port := _port(f"tail output {index}", tensor, value))
        operands = [tensor] if value.known_dims else [tensor, "first axis"]
        after.append(helper.make_node("Identity" if value.known_dims else "Unsqueeze", operands, [port.name]))
    nodes = [*before, *model.graph.node, *after]
    ports = list(map(_declared, inputs)), list(map(_declared, outputs))
    model.graph.CopyFrom(helper.make_graph(nodes, "tail", *ports, model.graph.initializer))
    onnx.save(model, path)
    return Tail(inputs, outputs, model.opset_import[0].version)


def _plain(port: Port) -> dict[str, Any]:
    """An axis that may vary has no size."""
    shape = [size if isinstance(size, int) else None for size in port.shape]
    names = {"name": port.name, "graph_name": port.graph_name}
    return names | {"dtype": port.dtype, "shape": shape, "lengths": [*port.lengths.items()]}


def write_description(folder: Path, manifest: Manifest, tail: Tail, **more: Any) -> None:
    """The ports, the frame and the task, with every default spelled out."""
    ports = {key: getattr(manifest, key) for key in ("graph_inputs", "device_inputs", "device_outputs", "outputs")}
    ports |= {"tail_inputs": tail.inputs, "tail_outputs": tail.outputs}
    frame = next((port.image for port in manifest.inputs if port.image), None)
    description = {
        **{key: list(map(_plain, each)) for key, each in ports.items()},
        "frame": frame and frame.model_dump(),
        "task": manifest.task and manifest.task.model_dump(mode="json"),
    }
    (folder / DESCRIPTION).write_text(json.dumps(description | more, indent=1) + "\n")
