"""Writes the IR that the reference runs: the same layers and weights, in FP32, with just the ports that are wanted."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Collection, Sequence
from pathlib import Path
from xml.etree import ElementTree

from edgedeploy_myriad.ir.network import Network, Place

_NARROW = ("f16", "fp16", "bf16")
_OLDER = {("MaxPool", 14): 8, ("AvgPool", 14): 1, ("Interpolate", 11): 4, ("TopK", 11): 3}


End = tuple[str, str]  # a layer's id, and that of one of its ports


class _Body:
    """Adds layers to a network, or to the body of a loop or a branch."""

    def __init__(self, element: ElementTree.Element) -> None:
        self.layers, self.edges = element.findall("layers")[0], element.findall("edges")[0]
        self._free = itertools.count(1 + max(int(layer.attrib["id"]) for layer in self.layers))
        self._readers: dict[End, list[ElementTree.Element]] = {}
        for edge in self.edges:
            self._readers.setdefault((edge.attrib["from-layer"], edge.attrib["from-port"]), []).append(edge)

    def add(self, kind: str, opset: int, *operands: End, **data: str) -> End:
        own = str(next(self._free))
        layer = ElementTree.SubElement(self.layers, "layer", id=own, name=f"added {own}", type=kind)
        layer.set("version", f"opset{opset}")
        ElementTree.SubElement(layer, "data", data)
        inputs = ElementTree.SubElement(layer, "input")
        for index, (source, port) in enumerate(operands):
            ElementTree.SubElement(inputs, "port", id=str(index))
            link = {"from-layer": source, "from-port": port, "to-layer": own, "to-port": str(index)}
            ElementTree.SubElement(self.edges, "edge", link)
        if kind != "Result":  # OpenVINO wants a precision, and then works out its own
            ElementTree.SubElement(
                ElementTree.SubElement(layer, "output"), "port", id=str(len(operands)), precision="FP32"
            )
        return own, str(len(operands))

    def replace(self, old: End, new: End) -> None:
        """For the layers that were here from the start."""
        for edge in self._readers.get(old, ()):
            edge.attrib.update({"from-layer": new[0], "from-port": new[1]})


def _outputs(layer: ElementTree.Element) -> list[End]:
    return [(layer.attrib["id"], port.attrib["id"]) for port in layer.findall("output/port")]


def _widen(body: _Body) -> None:
    """Version 10 has FP16 all through. Here, as in version 11, only the weights have it, each behind a Convert."""
    for layer in list(body.layers):
        for data in layer.findall("data"):
            narrow = [key for key in ("element_type", "destination_type") if data.get(key, "").lower() in _NARROW]
            if layer.get("type") != "Const":
                data.attrib.update(dict.fromkeys(narrow, "f32"))
            elif narrow:
                (weights,) = _outputs(layer)
                body.replace(weights, body.add("Convert", 1, weights, destination_type="f32"))


def _trim_suppressions(body: _Body) -> None:
    """Where the boxes have a fixed shape, the CPU plugin fills NMS's list up with rows of -1, which the IR lacks."""
    for layer in body.layers.findall("layer[@type='NonMaxSuppression']"):
        if len(ends := _outputs(layer)) == 3:
            count = body.add("Convert", 1, ends[2], destination_type="i64")
            zero, one = body.add("Subtract", 1, count, count, auto_broadcast="numpy"), body.add("ShapeOf", 1, count)
            for rows in ends[:2]:
                body.replace(rows, body.add("Slice", 8, rows, zero, count, one))


def opset_needed(layer: ElementTree.Element, own: int) -> int:
    """A newer layer that uses nothing new is an older one. Ultralytics' exports have no others."""
    data = {k: v for each in layer.findall("data") for k, v in each.items()}
    is_new = (
        data.get("rounding_type") == "ceil_torch" or "pillow" in data.get("mode", "") or data.get("stable") == "true"
    )
    return own if is_new else _OLDER.get((layer.attrib["type"], own), own)


def _as_older_layers(network: ElementTree.Element) -> None:
    for layer in (each for each in network.findall("layers/layer") if each.get("type") in {kind for kind, _ in _OLDER}):
        if layer.get("version") == (
            older := f"opset{opset_needed(layer, int(layer.attrib['version'].removeprefix('opset')))}"
        ):
            continue
        if layer.get("type") != "Interpolate":
            layer.set("version", older)
            continue
        # The older one takes both sizes and scales, and reads the one that its mode names.
        body = _Body(network)
        edges = {edge.get("to-port"): edge for edge in body.edges if edge.get("to-layer") == layer.get("id")}
        x, given, *axes = (
            (edges[port.get("id")].attrib["from-layer"], edges[port.get("id")].attrib["from-port"])
            for port in layer.findall("input/port")
        )
        both = (body.add("Convert", 1, given, destination_type=kind) for kind in ("i64", "f32"))
        body.replace(_outputs(layer)[0], body.add("Interpolate", 4, x, *both, *axes, **layer.findall("data")[0].attrib))
        body.layers.remove(layer)
        for edge in edges.values():
            body.edges.remove(edge)


def write_twin(network: Network, wanted: Sequence[Place], fed: Collection[int], path: Path) -> list[int]:
    """Gives the ids of its inputs, in their order. It is of version 11, whose ports OpenVINO leaves as they are."""
    root = ElementTree.Element("net", name="twin", version="11")
    layers, edges = ElementTree.SubElement(root, "layers"), ElementTree.SubElement(root, "edges")

    def end_of(place: Place) -> End:
        return _outputs(network.layers[place[0]].element)[place[1]]

    kept = sorted(network.upstream([*fed, *(layer for layer, _ in wanted)]))
    for layer in map(network.layers.__getitem__, kept):
        layers.append(copy.deepcopy(layer.element))
        for index, (source, port) in ((index, end_of(place)) for index, place in layer.operands.items()):
            link = {"from-layer": source, "from-port": port, "to-layer": str(layer.id)}
            ElementTree.SubElement(edges, "edge", link | {"to-port": layer.inputs[index].attrib["id"]})
    whole = _Body(root)
    for place in wanted:
        whole.add("Result", 1, end_of(place))
    for body in [_Body(each) for each in root.iter() if each.find("layers") is not None]:
        _widen(body)
        _trim_suppressions(body)
    for each in [each for each in root.iter() if each.find("layers") is not None]:
        _as_older_layers(each)
    ElementTree.ElementTree(root).write(path, "utf-8")
    return [number for number in kept if network.layers[number].kind == "Parameter"]
