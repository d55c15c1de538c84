"""For Triton's Python backend: gives the model's own outputs, and what they mean."""

import json
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Dict, List

import numpy as np
import triton_python_backend_utils as triton
from standalone.finishing import finish
from standalone.results import named_tensors, results_of, without_masks
from standalone.transform import fit


class TritonPythonModel:
    def initialize(self, args: Dict[str, str]) -> None:
        text = Path(args["model_repository"], args["model_version"], "model.json").read_text("utf-8")
        self.about = json.loads(text, object_hook=lambda keys: SimpleNamespace(**keys))

    def execute(self, requests: List[Any]) -> List[Any]:
        return [triton.InferenceResponse(output_tensors=self._answer(request)) for request in requests]

    def _answer(self, request: Any) -> List[Any]:
        about = self.about
        given = {
            name: triton.get_input_tensor_by_name(request, f"input {index}").as_numpy()
            for index, name in enumerate(about.reads)
        }
        outputs = finish(given, about.outputs)
        arrays = [np.ascontiguousarray(np.atleast_1d(array)) for array in outputs.values()]
        if about.task:
            results = results_of(
                about.task, named_tensors(given), fit((about.frame.width, about.frame.height), about.frame)
            )
            arrays.append(np.array([json.dumps(without_masks(each.entry())).encode() for each in results], object))
        return [triton.Tensor(f"output {index}", array) for index, array in enumerate(arrays)]
