"""Runs an IR on the CPU plugin of OpenVINO 2022.1."""

import os
from typing import List

import numpy as np
from openvino.pyopenvino import Core

CONFIG = {"ENFORCE_BF16": "NO", "CPU_BIND_THREAD": "NO"}

core = Core()
core.get_versions("CPU")  # loads the plugin while the graph is still being lowered


def run(xml: str, feeds: List[List[str]], folder: str) -> List[List[str]]:
    """Tensors are .npy files, in the order of the model's ports."""
    model = core.read_model(xml)
    # Naming a cache is the only switch for the plugin's generated kernels, which compute some sound IRs wrongly.
    request = core.compile_model(model, "CPU", dict(CONFIG, CACHE_DIR=folder)).create_infer_request()
    results = []
    for sample, feed in enumerate(feeds):
        for index, path in enumerate(feed):
            request.get_input_tensor(index).data[...] = np.load(path)
        request.infer({})
        results.append([os.path.join(folder, f"out-{sample}-{index}.npy") for index in range(len(model.outputs))])
        for index, path in enumerate(results[-1]):
            np.save(path, request.get_output_tensor(index).data)
    return results
