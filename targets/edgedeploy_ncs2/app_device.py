"""Runs model.blob on a Neural Compute Stick 2 with OpenVINO 2022.1."""

import contextlib
from pathlib import Path
from typing import Any, Dict, Iterator, List, Optional

from openvino.runtime import Core

PATIENCE_SECONDS = 30


def tensor_of(request: Any, ports: List[Any], name: str) -> Any:
    """A blob names a port after its tensor, or after the layer that makes it."""
    for port in ports:
        node = port.get_node()
        layers = [node, *(value.get_node() for value in node.input_values())]
        if len(ports) == 1 or name in port.get_names() or name in (layer.get_friendly_name() for layer in layers):
            return request.get_tensor(port).data
    raise RuntimeError(f"OpenVINO finds no port '{name}' in the blob")


@contextlib.contextmanager
def connect(description: Any, address: Optional[str]) -> Iterator[Any]:
    """Gives the function that runs the model."""
    core = Core()
    sticks = core.get_property("MYRIAD", "AVAILABLE_DEVICES")
    if not sticks or address not in (None, *sticks):
        raise RuntimeError(f"no such stick was found; in reach: {', '.join(sticks) or 'none'}")
    core.set_property("MYRIAD", {"MYRIAD_THROUGHPUT_STREAMS": "1"})  # one frame at a time, with room for any blob
    network = core.import_model(Path(__file__).with_name("model.blob").read_bytes(), f"MYRIAD.{address or sticks[0]}")
    request = network.create_infer_request()
    request.set_callback(lambda _: None, None)  # the default one of 2022.1 writes to freed memory

    def infer(frame: Any) -> Dict[str, Any]:
        entry = request.get_tensor(network.inputs[0]).data
        entry[...] = frame.reshape(entry.shape)
        request.start_async()
        if not request.wait_for(1000 * PATIENCE_SECONDS):
            raise TimeoutError(f"the stick gave nothing within {PATIENCE_SECONDS} s")
        return {
            port.graph_name: tensor_of(request, network.outputs, port.graph_name).reshape(port.shape).copy()
            for port in description.device_outputs
        }

    yield infer
