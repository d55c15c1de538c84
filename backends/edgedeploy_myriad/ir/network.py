"""Reads the layers and the edges of an IR's XML file, versions 10 and 11."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

import ml_dtypes
import numpy as np

from edgedeploy.graph import Decline
from edgedeploy.graph.core import DType
from edgedeploy.support.errors import UsageError
from edgedeploy.support.model_files import damaged

VERSIONS = ("10", "11")
Place = tuple[int, int]  # a layer's id, and the number of one of its outputs
_SHORT = {"fp16": "f16", "fp32": "f32", "fp64": "f64", "bool": "boolean"}
_TYPES = {f"{kind[0]}{bits}": np.dtype(f"{kind}{bits}") for kind in ("int", "uint") for bits in (8, 16, 32, 64)}
_TYPES |= {f"f{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)}
_TYPES |= {"boolean": np.dtype(bool), "bf16": np.dtype(ml_dtypes.bfloat16)}


def stored_type(name: str) -> DType:
    key = _SHORT.get(name.lower(), name.lower())
    if key not in _TYPES:
        raise Decline(f"it has a tensor of type {name}")
    return _TYPES[key]


def working_type(name: str) -> DType:
    """Every float is computed as FP32, as OpenVINO's CPU plugin does."""
    return np.dtype("float32") if "float" in stored_type(name).name else stored_type(name)


@dataclass
class Layer:
    element: ElementTree.Element
    operands: dict[int, Place] = field(default_factory=dict)  # by the number of its input

    def __post_init__(self) -> None:
        self.id, self.name, self.kind = (
            int(self.element.attrib["id"]),
            self.element.attrib["name"],
            self.element.attrib["type"],
        )
        self.opset = int(re.sub(r"\D", "", self.element.get("version", "")) or 1)
        self.inputs, self.outputs = self.element.findall("input/port"), self.element.findall("output/port")
        data = self.element.find("data")
        self._data: Mapping[str, str] = {} if data is None else data.attrib

    def text(self, key: str, default: str | None = None) -> str:
        """In lower case, since writers differ."""
        found = self._data.get(key, default)
        if found is None:
            raise Decline(f"it lacks the attribute {key}")
        return found.strip().lower()

    def flag(self, key: str, default: bool = False) -> bool:
        return self.text(key, str(default)) in ("true", "1")

    def floats(self, key: str) -> list[float]:
        return [float(each) for each in self.text(key, "").split(",") if each.strip()]

    def ints(self, key: str) -> list[int]:
        return [int(each) for each in self.floats(key)]

    def real(self, key: str, default: float | None = None) -> float:
        return float(self.text(key, None if default is None else str(default)) or default or 0)

    def whole(self, key: str, default: int | None = None) -> int:
        return int(self.real(key, default))

    def dims(self, output: int = 0) -> list[int | None]:
        sizes = [(each.text or "").strip() for each in self.outputs[output].findall("dim")]
        return [int(size) if size.isdigit() else None for size in sizes]

    def tensor_names(self, output: int) -> list[str]:
        listed = re.split(r"(?<!\\),", self.outputs[output].get("names", ""))
        return [name.replace("\\,", ",") for name in listed if name]

    def port_name(self, output: int, preferred: str = "") -> str:
        """Version 11 names a tensor, perhaps in several ways. Version 10 names only its layer."""
        names, own = self.tensor_names(output), self.name + (f".{output}" if self.outputs[1:] else "")
        return next((each for each in (preferred, own) if each in names), names[0] if names else own)


class Network:
    """A whole model, or the body of a loop or a branch."""

    def __init__(self, element: ElementTree.Element) -> None:
        self.layers = {layer.id: layer for layer in map(Layer, element.findall("layers/layer"))}
        for edge in element.findall("edges/edge"):
            source, target = (self.layers[int(edge.attrib[f"{end}-layer"])] for end in ("from", "to"))
            output = [port.get("id") for port in source.outputs].index(edge.get("from-port"))
            target.operands[[port.get("id") for port in target.inputs].index(edge.get("to-port"))] = source.id, output

    def of_kind(self, kind: str) -> Sequence[Layer]:
        return [layer for layer in self.layers.values() if layer.kind == kind]

    def upstream(self, ends: Iterable[int]) -> dict[int, set[int]]:
        """These layers and all that they depend on, each with the ids of the layers that it reads."""
        reads: dict[int, set[int]] = {}
        pending = list(ends)
        for number in pending:
            if number not in reads:
                reads[number] = {source for source, _ in self.layers[number].operands.values()}
                pending += reads[number]
        return reads

    @property
    def inputs(self) -> dict[str, Layer]:
        return {layer.port_name(0): layer for layer in self.of_kind("Parameter")}

    @property
    def outputs(self) -> dict[str, Place]:
        places = (
            (re.sub(r"/sink_port_\d+$", "", result.name), result.operands[0]) for result in self.of_kind("Result")
        )
        return {self.layers[place[0]].port_name(place[1], name): place for name, place in places}

    def tensors(self) -> dict[str, Place]:
        """Every name by which the graph can be cut."""
        places = [(layer, output) for layer in self.layers.values() for output in reversed(range(len(layer.outputs)))]
        named = {
            name: (layer.id, output)
            for layer, output in places
            for name in (layer.name, layer.port_name(output), *layer.tensor_names(output))
        }
        return named | self.outputs


def read_network(path: Path) -> Network:
    try:
        root = ElementTree.parse(path).getroot()
        if root.get("version") not in VERSIONS:
            message = f"{path.name} is an OpenVINO IR of version {root.get('version')}, and only 10 and 11 are read"
            raise UsageError("old-ir", message, "give the model that it was made from, or convert that again")
        network = Network(root)
        if not network.outputs or any(len(each.operands) < len(each.inputs) for each in network.layers.values()):
            raise ValueError("an edge is missing")
    except (ElementTree.ParseError, KeyError, ValueError) as error:
        raise damaged(path.name, f"its XML does not describe a network ({error})") from None
    return network
