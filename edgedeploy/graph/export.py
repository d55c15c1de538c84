"""Writes a graph as an ONNX model of a given opset."""

from __future__ import annotations

import re
import shutil
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgedeploy._version import __version__
from edgedeploy.graph import schemas
from edgedeploy.graph.core import Array, Graph, Node, Value
from edgedeploy.graph.downgrade import downgrade

LARGE = 4096  # bytes from which a weight stays out of the protobuf until it is written
PROTOBUF_LIMIT = 2**31 - 2**24


@dataclass(frozen=True)
class Exported:
    skeleton: onnx.ModelProto  # without the large weights
    weights: Mapping[str, Array]
    node_names: Mapping[Node, str]
    value_names: Mapping[Value, str]  # of the results of the nodes
    origins: Mapping[str, str]  # a node or tensor name -> the user's node name

    def model(self) -> onnx.ModelProto:
        model = onnx.ModelProto()
        model.CopyFrom(self.skeleton)
        model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in self.weights.items())
        return model

    def save(self, path: Path) -> None:
        """Streams the weights to the file, where protobuf would copy them twice."""
        if sum(array.nbytes for array in self.weights.values()) > PROTOBUF_LIMIT:
            onnx.save(self.model(), path, save_as_external_data=True, location=f"{path.name}.data")
            shutil.copymode(path, f"{path}.data")  # onnx makes it private
            return
        rest = onnx.ModelProto()
        rest.CopyFrom(self.skeleton)
        rest.ClearField("graph")
        graph = self.skeleton.graph.SerializeToString()
        heads = []
        for name, array in self.weights.items():
            head = onnx.TensorProto(name=name, dims=array.shape, data_type=schemas.type_code(array.dtype))
            tensor = head.SerializeToString() + _field(onnx.TensorProto.RAW_DATA_FIELD_NUMBER, array.nbytes)
            heads.append(_field(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, len(tensor) + array.nbytes) + tensor)
        size = len(graph) + sum(map(len, heads)) + sum(array.nbytes for array in self.weights.values())
        with path.open("wb") as file:
            file.write(rest.SerializeToString() + _field(onnx.ModelProto.GRAPH_FIELD_NUMBER, size) + graph)
            for start, array in zip(heads, self.weights.values(), strict=True):
                file.write(start)
                file.write(np.ascontiguousarray(array).data)


def _field(number: int, length: int) -> bytes:
    """The protobuf header of a field that holds `length` bytes."""
    header = bytearray([number << 3 | 2])
    while length > 0x7F:
        header.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*header, length])


def _plain(name: str) -> str:
    """Inner names are plain ASCII, since vendors' parsers and logs give meaning to much else."""
    return re.sub(r"[^\w/.-]", "_", name, flags=re.ASCII)[-96:]


def is_named_after(name: str, origin: str) -> bool:
    """Whether `export` gives this name to a node of that origin."""
    op = name.rpartition("/")[2].partition("_")[0]
    return name.removeprefix(_plain(f"{origin}/{op}")).strip("_0123456789") == ""


class _Writer:
    def __init__(self, opset: int, reserved: set[str]) -> None:
        self.opset = opset
        self.taken = reserved
        self.counts: dict[str, int] = {}
        self.weights: dict[str, Array] = {}
        self.small: list[onnx.TensorProto] = []
        self.constants: dict[Hashable, str] = {}
        self.node_names: dict[Node, str] = {}
        self.value_names: dict[Value, str] = {}
        self.origins: dict[str, str] = {}
        self.domains: set[str] = set()

    def fresh(self, hint: str) -> str:
        name = stem = _plain(hint)
        while name in self.taken:
            self.counts[stem] = self.counts.get(stem, 0) + 1
            name = f"{stem}_{self.counts[stem]}"
        self.taken.add(name)
        return name

    def constant(self, value: Value) -> str:
        array = value.array
        large = array.nbytes >= LARGE and array.dtype.isbuiltin == 1 and array.dtype.kind != "O"
        key = value if array.nbytes >= LARGE else (array.dtype, array.shape, array.tobytes())
        if key not in self.constants:
            name = self.constants[key] = self.fresh(value.name or "constant")
            if large:
                self.weights[name] = array
            else:
                self.small.append(numpy_helper.from_array(array, name))
        return self.constants[key]

    def graph(self, graph: Graph, inputs: Mapping[Value, str], outputs: list[str], ports: int) -> onnx.GraphProto:
        """The first `ports` of `inputs` are the graph's own, and the rest belong to an outer one."""
        names = dict(inputs)
        results = list(zip(outputs, graph.outputs.values(), strict=True))
        for name, value in results:
            if value.node is not None:
                names.setdefault(value, name)
        proto = onnx.GraphProto(name=self.fresh("graph"))
        for node in graph.nodes:
            proto.node.append(self.node(node, names))
            proto.value_info.extend(_info(names[v], v) for v in node.outputs if not graph.is_output(v))
        for name, value in results:
            if names.get(value) != name:
                source = names.get(value) or self.constant(value)
                proto.node.append(helper.make_node("Identity", [source], [name], self.fresh(f"{name}/Identity")))
        proto.input.extend(_info(name, value) for value, name in list(inputs.items())[:ports])
        proto.output.extend(_info(name, value) for name, value in results)
        return proto

    def node(self, node: Node, names: dict[Value, str]) -> onnx.NodeProto:
        op, operands, attrs = downgrade(node, self.opset)
        inputs = ["" if value is None else names.get(value) or self.constant(value) for value in operands]
        own = len(inputs) - node.attribute("captures", 0)
        for key, body in attrs.items():
            if isinstance(body, Graph):
                count = len(body.inputs) - len(inputs[own:])
                bound = [*(self.fresh(f"{node.origin}/in") for _ in range(count)), *inputs[own:]]
                results = [self.fresh(f"{node.origin}/out") for _ in body.outputs]
                attrs[key] = self.graph(body, dict(zip(body.inputs.values(), bound, strict=True)), results, count)
        name = self.node_names[node] = self.fresh(f"{node.origin}/{op.rpartition('::')[2]}")
        for value in node.outputs:
            if value not in names:
                names[value] = self.fresh(value.name or f"{name}_out")
            self.value_names[value] = names[value]
            self.origins[names[value]] = node.origin
        self.origins[name] = node.origin
        outputs = [names[value] for value in node.outputs]
        proto = schemas.node_proto(op, inputs[:own], outputs, attrs, schemas.schema(op, self.opset))
        proto.name = name
        self.domains.add(proto.domain)
        return proto


def _info(name: str, value: Value) -> onnx.ValueInfoProto:
    info = onnx.ValueInfoProto(name=name, type=schemas.type_proto(value.dtype, value.known_dims))
    if not value.is_static:
        for dim in info.type.tensor_type.shape.dim:
            if dim.dim_param.startswith("?"):  # numbered as they arose, which would make equal builds differ
                dim.ClearField("dim_param")
    return info


def export(graph: Graph, opset: int) -> Exported:
    """Raises Decline for a node that `opset` cannot express; the legaliser leaves none."""
    writer = _Writer(opset, {*graph.inputs, *graph.outputs})
    inputs = {value: name for name, value in graph.inputs.items()}
    proto = writer.graph(graph, inputs, list(graph.outputs), len(inputs))
    proto.initializer.extend(writer.small)
    standard = helper.make_opsetid("", opset)
    model = helper.make_model(
        proto,
        opset_imports=[standard, *(helper.make_opsetid(domain, 1) for domain in sorted(writer.domains - {""}))],
        ir_version=max(helper.find_min_ir_version_for([standard]), 4),  # before 4, every weight had to be an input
        producer_name="edgedeploy",
        producer_version=__version__,
    )
    return Exported(model, writer.weights, writer.node_names, writer.value_names, writer.origins)
