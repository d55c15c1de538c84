"""Model Optimizer's steps and the Myriad compiler, under OpenVINO 2022.1.

The native module is imported directly, since `openvino.runtime` spends most of a small compile on pkg_resources.
"""

import math
import os
import re
from typing import Any, Callable, Dict, List

from openvino.pyopenvino import Core, Type, get_version, offline_transformations, preprocess

TYPES = {"float16": Type.f16, "uint8": Type.u8, "int32": Type.i32, "float32": Type.f32}
_PLACE = re.compile(rb' offset="(\d+)" size="(\d+)"')

core = Core()


def version() -> str:
    """Loads the Myriad plugin, which looks for no device."""
    core.get_versions("MYRIAD")
    return get_version()


def _align(xml: str, weights: str) -> None:
    """An odd number of booleans leaves the weights after it at odd addresses, where the compiler crashes."""
    with open(xml, "rb") as file:
        text = file.read()
    if all(int(offset) % 2 == 0 for offset, _ in _PLACE.findall(text)):
        return
    with open(weights, "rb") as old, open(weights + ".aligned", "wb") as new:

        def move(place: "re.Match[bytes]") -> bytes:
            old.seek(int(place[1]))
            offset = new.seek(new.tell() + -new.tell() % 8)
            return b' offset="%d" size="%d"' % (offset, new.write(old.read(int(place[2]))))

        text = _PLACE.sub(move, text)
    os.replace(weights + ".aligned", weights)
    with open(xml, "wb") as aligned:
        aligned.write(text)


def convert(onnx: str, xml: str, weights: str) -> List[str]:
    """Writes the IR that `mo --data_type FP16` would, and returns the types of its layers."""
    model = core.read_model(onnx)
    offline_transformations.apply_moc_transformations(model, False)
    offline_transformations.compress_model_transformation(model)
    offline_transformations.serialize(model, xml, weights)
    _align(xml, weights)
    return sorted({layer.get_type_name() for layer in model.get_ops()})


def compile_ir(
    xml: str,
    blob: str,
    inputs: List[List[str]],
    outputs: List[List[str]],
    config: Dict[str, str],
    progress: Callable[[str], None],
) -> List[Dict[str, Any]]:
    """Ports are [name, type], in the model's order. Returns the stages."""
    model = core.read_model(xml)
    ports = preprocess.PrePostProcessor(model)
    for index, (_, dtype) in enumerate(inputs):
        ports.input(index).tensor().set_element_type(TYPES[dtype])
    for index, (_, dtype) in enumerate(outputs):
        ports.output(index).tensor().set_element_type(TYPES[dtype])
    model = ports.build()
    # The blob names an output after the layer that makes it.
    for (name, _), parameter in zip(inputs, model.get_parameters()):
        parameter.set_friendly_name(name)
    for (name, _), result in zip(outputs, model.get_results()):
        result.input(0).get_source_output().get_node().set_friendly_name(name)
    compiled = core.compile_model(model, "MYRIAD", config)
    with open(blob, "wb") as file:
        file.write(compiled.export_model())
    progress("written")
    return [_stage(layer) for layer in compiled.get_runtime_model().get_ordered_ops()]


def _stage(layer: Any) -> Dict[str, Any]:
    info = layer.get_rt_info()
    return {
        "name": layer.get_friendly_name(),
        "operation": info["primitiveType"],
        "layers": info["originalLayersNames"],
        "index": int(info["execOrder"]),
        "elements": sum(math.prod(port.get_shape()) for port in layer.outputs()),
    }
