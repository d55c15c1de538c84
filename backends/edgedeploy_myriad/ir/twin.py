"""Writes the IR that the reference runs: the same layers and weights, in FP32, with just the ports that are wanted."""

from __future__ import annotations

import copy
from collections.abc import Collection, Sequence
from pathlib import Path
from xml.etree import ElementTree

from edgedeploy_myriad.ir.network import Network, Place

_NARROW = ("f16", "fp16", "bf16")


def _port(parent: ElementTree.Element, side: str, number: str) -> None:
    ElementTree.SubElement(ElementTree.SubElement(parent, side), "port", id=number, precision="FP32")


def _widen(body: ElementTree.Element) -> None:
    """Version 10 has FP16 all through. Here, as in version 11, only the weights have it, each behind a Convert."""
    layers, edges = body.findall("layers")[0], body.findall("edges")[0]
    free = 1 + max(int(layer.attrib["id"]) for layer in layers)
    readers: dict[str | None, list[ElementTree.Element]] = {}
    for edge in edges:
        readers.setdefault(edge.get("from-layer"), []).append(edge)
    for layer in list(layers):
        for data in layer.findall("data"):
            narrow = [key for key in ("element_type", "destination_type") if data.get(key, "").lower() in _NARROW]
            if layer.get("type") != "Const":
                data.attrib.update(dict.fromkeys(narrow, "f32"))
            elif narrow:
                own, free = {"id": str(free), "name": f"widened {free}"}, free + 1
                convert = ElementTree.SubElement(layers, "layer", own, type="Convert", version="opset1")
                ElementTree.SubElement(convert, "data", destination_type="f32")
                _port(convert, "input", "0")
                _port(convert, "output", "1")
                for edge in readers.get(layer.get("id"), ()):
                    edge.attrib.update({"from-layer": own["id"], "from-port": "1"})
                link = {"from-layer": layer.attrib["id"], "from-port": layer.findall("output/port")[0].attrib["id"]}
                ElementTree.SubElement(edges, "edge", link | {"to-layer": own["id"], "to-port": "0"})


def write_twin(network: Network, wanted: Sequence[Place], fed: Collection[int], path: Path) -> list[int]:
    """Gives the ids of its inputs, in their order. It is of version 11, whose ports OpenVINO leaves as they are."""
    root = ElementTree.Element("net", name="twin", version="11")
    layers, edges = ElementTree.SubElement(root, "layers"), ElementTree.SubElement(root, "edges")
    needed, pending = set(), [*fed, *(layer for layer, _ in wanted)]
    for number in pending:
        if number not in needed:
            needed.add(number)
            pending += [source for source, _ in network.layers[number].operands.values()]

    def link(place: Place, target: int, port: str) -> None:
        source = {"from-layer": str(place[0]), "from-port": network.layers[place[0]].outputs[place[1]].attrib["id"]}
        ElementTree.SubElement(edges, "edge", source | {"to-layer": str(target), "to-port": port})

    kept = sorted(needed)
    for layer in map(network.layers.__getitem__, kept):
        layers.append(copy.deepcopy(layer.element))
        for index, place in layer.operands.items():
            link(place, layer.id, layer.inputs[index].attrib["id"])
    for number, place in enumerate(wanted, max(network.layers) + 1):
        _port(
            ElementTree.SubElement(
                layers, "layer", id=str(number), name=f"result {number}", type="Result", version="opset1"
            ),
            "input",
            "0",
        )
        link(place, number, "0")
    for body in [each for each in root.iter() if each.find("layers") is not None]:
        _widen(body)
    ElementTree.ElementTree(root).write(path, "utf-8")
    return [number for number in kept if network.layers[number].kind == "Parameter"]
