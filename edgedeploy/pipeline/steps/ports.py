"""A model's tensors as the ports that a manifest lists."""

from __future__ import annotations

from collections.abc import Mapping

from edgedeploy.contracts.manifest import Port
from edgedeploy.graph import Axis, Tensors, Value
from edgedeploy.passes.lower import Lowered
from edgedeploy.pipeline.steps.values import Decoded, Model
from edgedeploy.recipe.schema import Range
from edgedeploy.standalone.results import DECODED
from edgedeploy.tasks.decoder import ORIGIN
from edgedeploy.verify.boundary import read_from


def _port(model: Model, name: str, value: Value) -> Port:
    shape: list[int | Range | None] = []
    for dim in value.known_dims or ():
        if isinstance(dim, Axis):
            sizes = model.normalised.ranges.get(dim.name.partition("~")[0])
            shape.append(sizes and Range(**{key: size * dim.factor for key, size in sizes.model_dump().items()}))
        else:
            shape.append(dim)
    symbols = {axis: str(dim) for axis, dim in enumerate(value.known_dims or ()) if isinstance(shape[axis], Range)}
    return Port(name=name, dtype=value.dtype.name, shape=tuple(shape), symbols=symbols, image=model.images.get(name))


def ports_of(model: Model, values: Mapping[str, Value]) -> tuple[Port, ...]:
    return tuple(_port(model, name, value) for name, value in values.items())


def source_inputs(model: Model) -> tuple[Port, ...]:
    """What `run` takes: the source's own types, or frames."""
    types, ports = model.normalised.types, ports_of(model, model.graph.inputs)
    return tuple(port if port.image else port.model_copy(update={"dtype": types[port.name].name}) for port in ports)


def source_outputs(model: Model, example: Tensors) -> tuple[Port, ...]:
    """`example` gives the rank where the graph does not."""
    ports = []
    for port in ports_of(model, model.graph.outputs):
        known = model.graph.outputs[port.name].known_dims is not None
        shape = port.shape if known else (None,) * example[port.name].ndim
        dtype = model.normalised.types[port.name].name
        ports.append(port.model_copy(update={"dtype": dtype, "shape": shape, "image": None}))
    return tuple(ports)


def graph_inputs(model: Model, lowered: Lowered) -> tuple[Port, ...]:
    """The user's inputs as model.onnx and host.onnx take them."""
    used = {*lowered.device.inputs, *(lowered.host.inputs if lowered.host else ())}
    return ports_of(model, {name: value for name, value in lowered.rewritten.whole.inputs.items() if name in used})


def decoded_ports(model: Model, decoded: Decoded, lowered: Lowered) -> tuple[Port, ...]:
    """Those of a decode graph that has joined the model. `capped` says that its NMS has not seen every candidate."""
    rewritten = lowered.rewritten
    ports = [_port(model, output, decoded.graph.outputs[output]) for output in decoded.names.values()]
    found = [
        port.model_copy(update={"name": DECODED + name, "tensor": port.graph_name})
        for name, port in zip(decoded.names, read_from(ports, rewritten.lengths, rewritten.aliases), strict=True)
    ]
    flags = [cap.flag for cap in rewritten.detections.caps if cap.node == ORIGIN]
    return (*found, *(Port(name=f"{DECODED}capped", tensor=flag, dtype="float32", shape=(1,)) for flag in flags))
