"""What a package needs to finish and decode a build's outputs where edgedeploy is not installed."""

from __future__ import annotations

import json
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgedeploy import standalone
from edgedeploy.contracts.manifest import Manifest, Port
from edgedeploy.graph import Axis, Builder, Graph, Value, placeholder, rewrite
from edgedeploy.graph.load import load
from edgedeploy.graph.onnx_file import read_skeleton
from edgedeploy.graph.plain import HOST_OPSETS, save_plain
from edgedeploy.runtime.build import Build
from edgedeploy.standalone.results import DECODED
from edgedeploy.tasks.decoder import ORIGIN
from edgedeploy.tasks.outputs import Outputs, Table

DESCRIPTION = "model.json"
OLDEST_OPSET = 15  # the newest that ONNX Runtime 1.10, the last for Python 3.6, reads


def copy_standalone(folder: Path) -> None:
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(
        Path(standalone.__file__).parent, folder / "standalone", ignore=ignore, copy_function=shutil.copyfile
    )


@dataclass(frozen=True)
class Tail:
    """Each port's `name` is that in the tail's file, and its `tensor` the name that the rest of the build uses."""

    inputs: Sequence[Port] = ()
    outputs: Sequence[Port] = ()
    opset: int = OLDEST_OPSET


def _port(name: str, tensor: str, value: Value) -> Port:
    shape = tuple(size if isinstance(size, int) else None for size in value.known_dims or ())
    return Port(name=name, tensor=tensor, dtype=value.dtype.name, shape=shape or (1,))


def _finished(op: Builder, port: Port, tensor: Callable[[str], Value]) -> Value:
    """One of the source's outputs, as standalone/finishing.py makes it."""
    value = tensor(port.graph_name)
    if len(value.known_dims or ()) > len(port.shape):
        value = op.Squeeze(value, [0 if value.dims[0] == 1 else -1])
    for axis, name in port.lengths.items():
        value = op.Slice(value, [0], op.slice(op.Reshape(op.cast(tensor(name), "int64"), [-1]), 0, 0, 1), [axis])
    return op.cast(value, port.dtype) if not port.dtype.startswith("float") else value


def _with_decoding(build: Build, host: Graph, given: Mapping[str, Port]) -> Graph:
    if build.decoder is None:
        return host
    inputs, example = dict(host.inputs), build.sample()[1]

    def tensor(name: str) -> Value:
        if name not in host.outputs and name not in inputs:
            dims = [
                size if isinstance(size, int) else Axis(f"{name}:{axis}") for axis, size in enumerate(given[name].shape)
            ]
            inputs[name] = placeholder(name, given[name].dtype.replace("float16", "float32"), dims)
        return host.outputs.get(name) or inputs[name]

    with Builder().at(ORIGIN) as op:
        read = (port for port in build.manifest.outputs if port.name in build.decoder.graph.inputs)
        tables = {port.name: Table(_finished(op, port, tensor), example[port.name].shape) for port in read}
        decoded = build.decoder.task.decode(op, Outputs(op, tables, build.decoder.size))
    return Graph(inputs, {**host.outputs, **{DECODED + name: value for name, value in decoded.items()}})


def write_tail(build: Build, path: Path) -> Tail:
    """host.onnx and the decode graph as one model, for old runtimes and for servers.

    It takes the artifact's own types, and no port is a scalar.
    """
    manifest = build.manifest
    given = {port.graph_name: port for port in (*manifest.graph_inputs, *manifest.device_outputs)}
    host = load(build.folder / "host.onnx", verbatim=True) if "host.onnx" in manifest.files else Graph({}, {})
    if not (graph := _with_decoding(build, host, given)).outputs:
        return Tail()
    op, ports, replace = Builder(), [], {}
    for index, (tensor, value) in enumerate(graph.inputs.items()):
        like = given[tensor]
        ports.append(Port(name=f"tail input {index}", tensor=tensor, dtype=like.dtype, shape=like.shape or (1,)))
        replace[value] = placeholder(ports[-1].name, like.dtype, value.known_dims or (1,))
    inputs = {each.name: each for each in replace.values()}
    taken = {old: op.cast(new if old.known_dims else op.Squeeze(new, [0]), old.dtype) for old, new in replace.items()}
    made = rewrite(graph, builder=op, replace=taken, inputs=inputs).outputs
    outputs = {
        f"tail output {i}": each if each.known_dims != () else op.Unsqueeze(each, [0])
        for i, each in enumerate(made.values())
    }
    save_plain(Graph(inputs, outputs), path, (OLDEST_OPSET, *HOST_OPSETS))
    results = [_port(name, tensor, value) for (name, value), tensor in zip(outputs.items(), made, strict=True)]
    return Tail(ports, results, read_skeleton(path)[0].opset_import[0].version)


def _plain(port: Port) -> dict[str, Any]:
    """An axis that may vary has no size."""
    shape = [size if isinstance(size, int) else None for size in port.shape]
    names = {"name": port.name, "graph_name": port.graph_name}
    return names | {"dtype": port.dtype, "shape": shape, "lengths": [*port.lengths.items()]}


def write_description(folder: Path, manifest: Manifest, tail: Tail, **more: Any) -> None:
    """The ports, the frame and the task, with every default spelled out."""
    ports = {key: getattr(manifest, key) for key in ("graph_inputs", "device_inputs", "device_outputs", "outputs")}
    made = {port.graph_name for port in manifest.device_outputs}
    ports["decoded"] = manifest.decoded if all(port.graph_name in made for port in manifest.decoded) else ()
    ports |= {"tail_inputs": tail.inputs, "tail_outputs": tail.outputs}
    frame = next((port.image for port in manifest.inputs if port.image), None)
    description = {
        **{key: list(map(_plain, each)) for key, each in ports.items()},
        "frame": frame and frame.model_dump(),
        "task": manifest.task and manifest.task.model_dump(mode="json"),
    }
    (folder / DESCRIPTION).write_text(json.dumps(description | more, indent=1) + "\n")
