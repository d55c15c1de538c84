"""From a picture to what the model finds in it."""

import json
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Callable, Dict

import numpy as np
import onnxruntime
from PIL.Image import Image as Picture
from standalone.finishing import finish
from standalone.results import Entry, decoded, named_tensors, results_of
from standalone.transform import fit, frames_of

HERE = Path(__file__).resolve().parent


def read_description() -> Any:
    return json.loads((HERE / "model.json").read_text("utf-8"), object_hook=lambda keys: SimpleNamespace(**keys))


class Model:
    """`infer` takes the frame in the device's type, and gives the device's outputs by name."""

    def __init__(self, description: Any, infer: Callable[[Any], Dict[str, Any]]) -> None:
        self.description, self.infer = description, infer
        self.tail = onnxruntime.InferenceSession(str(HERE / "host.onnx"), providers=["CPUExecutionProvider"])

    def _on_host(self, tensors: Dict[str, Any]) -> Dict[str, Any]:
        about = self.description
        feed = {
            port.name: np.atleast_1d(tensors[port.graph_name]).astype(port.dtype, copy=False)
            for port in about.tail_inputs
        }
        return named_tensors(dict(zip([port.graph_name for port in about.tail_outputs], self.tail.run(None, feed))))

    def __call__(self, picture: Picture, min_score: float) -> Entry:
        about = self.description
        frames = frames_of(picture, about.frame, about.rows)
        tensors = {port.graph_name: frames.astype(port.dtype, copy=False) for port in about.graph_inputs}
        tensors.update(self.infer(frames.astype(about.device_inputs[0].dtype, copy=False)))
        tensors.update(finish(tensors, about.decoded))
        found = decoded(tensors, self._on_host, min_score)
        return results_of(about.task, found, fit(picture.size, about.frame), min_score)[0].entry()
