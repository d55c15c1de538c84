"""Runs an IR on OpenVINO's CPU plugin, in FP32. It suits every release from 2022.1."""

import os
import sys
from typing import Any, Dict, List

import numpy as np

sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]  # newer releases import it, with its telemetry
import openvino as ov  # noqa: E402

if not hasattr(ov, "Core"):
    import openvino.runtime as ov


def reference(
    xml: str, weights: str, inputs: Dict[str, int], outputs: Dict[str, int], feeds: List[Dict[str, str]], folder: str
) -> Dict[str, Any]:
    """Ports go by their places in the file. An input that no feed has is one that the outputs do not need."""
    core, compiled, files = ov.Core(), {}, []
    for row, feed in enumerate(feeds):
        arrays = {inputs[name]: np.load(path) for name, path in feed.items()}
        shapes = tuple(array.shape for array in arrays.values())
        if shapes not in compiled:
            model = core.read_model(xml, weights)
            model.reshape({model.input(index): ov.PartialShape(list(each.shape)) for index, each in arrays.items()})
            exact = {"ENFORCE_BF16": "NO"} if ov.get_version() < "2023" else {"EXECUTION_MODE_HINT": "ACCURACY"}
            compiled[shapes] = core.compile_model(model, "CPU", exact)
        request = compiled[shapes].create_infer_request()
        for index, array in arrays.items():
            request.set_input_tensor(index, ov.Tensor(np.array(array, order="C")))
        request.infer({})
        files.append({name: os.path.join(folder, f"result{row}-{index}.npy") for name, index in outputs.items()})
        for name, index in outputs.items():
            np.save(files[-1][name], request.get_output_tensor(index).data, allow_pickle=False)
    return {"runtime": f"OpenVINO {ov.get_version().partition('-')[0]}", "outputs": files}
