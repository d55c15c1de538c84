"""All that follows a build's artifact, as one graph: host.onnx, and then the task's decoding."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from edgedeploy.contracts.manifest import Port, frame_size
from edgedeploy.graph import Axis, Builder, Graph, Value, placeholder, rewrite
from edgedeploy.graph.load import load
from edgedeploy.graph.onnx_file import read_skeleton
from edgedeploy.graph.plain import HOST_OPSETS, save_plain
from edgedeploy.runtime.build import Build
from edgedeploy.standalone.results import DECODED
from edgedeploy.tasks.decoder import ORIGIN
from edgedeploy.tasks.outputs import Outputs, Table

OLDEST_OPSET = 15  # the newest that ONNX Runtime 1.10, the last for Python 3.6, reads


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


class AfterArtifact:
    """A graph in the making. Its `inputs` grow as more of the artifact's tensors are read."""

    def __init__(self, build: Build) -> None:
        manifest, self._build = build.manifest, build
        self.ports = {port.graph_name: port for port in (*manifest.graph_inputs, *manifest.device_outputs)}
        self.host = load(build.folder / "host.onnx", verbatim=True) if "host.onnx" in manifest.files else Graph({}, {})
        self.inputs = dict(self.host.inputs)

    def tensor(self, name: str) -> Value:
        if name not in self.host.outputs and name not in self.inputs:
            port = self.ports[name]
            dims = [size if isinstance(size, int) else Axis(f"{name}:{axis}") for axis, size in enumerate(port.shape)]
            self.inputs[name] = placeholder(name, port.dtype.replace("float16", "float32"), dims)
        return self.host.outputs.get(name) or self.inputs[name]

    def outputs(self, op: Builder) -> Outputs:
        """The source's, as the build's task reads them."""
        build, example = self._build, self._build.sample()[1]
        assert build.decoder
        read = (port for port in build.manifest.outputs if port.name in build.decoder.graph.inputs)
        tables = {port.name: Table(_finished(op, port, self.tensor), example[port.name].shape) for port in read}
        return Outputs(op, tables, frame_size(build.manifest.inputs))


def write_tail(build: Build, path: Path, columns: Collection[str] = ()) -> Tail:
    """For old runtimes and for servers. It takes the artifact's own types, and no port is a scalar.

    The tensors named in `columns` come with a last axis of 1 more.
    """
    after = AfterArtifact(build)
    with Builder().at(ORIGIN) as op:
        decoded = build.decoder.task.decode(op, after.outputs(op)) if build.decoder else {}
    graph = Graph(after.inputs, {**after.host.outputs, **{DECODED + name: value for name, value in decoded.items()}})
    if not graph.outputs:
        return Tail()
    op, ports, inputs, taken = Builder(), [], {}, {}
    for index, (tensor, value) in enumerate(graph.inputs.items()):
        like, more = after.ports[tensor], (1,) * (tensor in columns or not value.known_dims)
        ports.append(Port(name=f"tail input {index}", tensor=tensor, dtype=like.dtype, shape=like.shape + more))
        inputs[ports[-1].name] = new = placeholder(ports[-1].name, like.dtype, (*(value.known_dims or ()), *more))
        taken[value] = op.cast(op.Squeeze(new, [-1]) if more else new, value.dtype)
    made = rewrite(graph, builder=op, replace=taken, inputs=inputs).outputs
    outputs = {
        f"tail output {i}": each if each.known_dims != () else op.Unsqueeze(each, [0])
        for i, each in enumerate(made.values())
    }
    save_plain(Graph(inputs, outputs), path, (OLDEST_OPSET, *HOST_OPSETS))
    results = [_port(name, tensor, value) for (name, value), tensor in zip(outputs.items(), made, strict=True)]
    return Tail(ports, results, read_skeleton(path)[0].opset_import[0].version)
