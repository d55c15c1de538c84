"""From a picture to what the model finds in it."""

import json
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Callable, Dict

import numpy as np
from PIL.Image import Image as Picture

from edgedeploy.tasks.finishing import finish
from edgedeploy.tasks.framing import frames_of
from edgedeploy.tasks.results import Result, result_of

HERE = Path(__file__).resolve().parent


def read_description() -> Any:
    return json.loads((HERE / "model.json").read_text("utf-8"), object_hook=lambda keys: SimpleNamespace(**keys))


class Model:
    """`infer` takes the frame in the device's type, and gives the device's outputs by name."""

    def __init__(self, description: Any, infer: Callable[[Any], Dict[str, Any]]) -> None:
        self.description, self.infer, self.tail = description, infer, None
        if description.tail_outputs:
            import onnxruntime

            self.tail = onnxruntime.InferenceSession(str(HERE / "host.onnx"), providers=["CPUExecutionProvider"])

    def __call__(self, picture: Picture, min_score: float) -> Result:
        about = self.description
        frames = frames_of(picture, about.frame, about.rows)
        tensors = {port.graph_name: frames.astype(port.dtype, copy=False) for port in about.graph_inputs}
        tensors.update(self.infer(frames.astype(about.device_inputs[0].dtype, copy=False)))
        if self.tail:
            feed = {port.name: np.atleast_1d(tensors[port.graph_name]) for port in about.tail_inputs}
            tensors.update(zip([port.graph_name for port in about.tail_outputs], self.tail.run(None, feed)))
        return result_of(about.task, about.frame, finish(tensors, about.outputs), picture.size, min_score)
