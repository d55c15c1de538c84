"""Runs a blob on a stick with OpenVINO 2022.1. Tensors are .npy files, in the order of the model's ports."""

import os
import time
from typing import Any, Dict, List

import numpy as np
from openvino.runtime import Core

# This file and those beside it form a package of their own in the worker.
__package__ = __name__
__path__ = [os.path.dirname(__file__)]

from .app_device import tensor_of

REQUESTS_PER_EXECUTOR = 2  # one travels while the other runs
WARM_UP = 3

Json = Dict[str, Any]

core = Core()


def devices() -> List[str]:
    return list(core.get_property("MYRIAD", "AVAILABLE_DEVICES"))


def _load(device: str, model: Json) -> Any:
    # On the core, since import_model ignores this setting in its own config.
    core.set_property("MYRIAD", {"MYRIAD_THROUGHPUT_STREAMS": str(model["executors"])})
    with open(model["blob"], "rb") as file:
        return core.import_model(file.read(), device)


def _request(network: Any, model: Json, feed: List[str]) -> Any:
    request = network.create_infer_request()
    request.set_callback(lambda _: None, None)  # the default one of 2022.1 writes to freed memory
    for port, path in zip(model["inputs"], feed):
        data = tensor_of(request, network.inputs, port["name"])
        data[...] = np.load(path).reshape(data.shape)
    return request


def _wait(request: Any, seconds: float) -> None:
    if not request.wait_for(int(1000 * seconds)):
        raise TimeoutError(f"the stick gave no result within {seconds:g} s")


def run(device: str, model: Json, feeds: List[List[str]], folder: str, seconds: float) -> List[List[str]]:
    network, results = _load(device, model), []
    for sample, feed in enumerate(feeds):
        request = _request(network, model, feed)
        request.start_async()
        _wait(request, seconds)
        results.append([os.path.join(folder, f"out-{sample}-{index}.npy") for index in range(len(model["outputs"]))])
        for port, path in zip(model["outputs"], results[-1]):
            np.save(path, tensor_of(request, network.outputs, port["name"]).reshape(port["shape"]))
    return results


def bench(device: str, model: Json, feed: List[str], runs: int, seconds: float) -> Json:
    network, latencies = _load(device, model), []
    requests = [_request(network, model, feed) for _ in range(min(REQUESTS_PER_EXECUTOR * model["executors"], runs))]
    for _ in range(WARM_UP + runs):
        start = time.perf_counter()
        requests[0].start_async()
        _wait(requests[0], seconds)
        latencies.append(1000 * (time.perf_counter() - start))
    start = time.perf_counter()
    for step in range(runs + len(requests)):
        request = requests[step % len(requests)]
        if step >= len(requests):
            _wait(request, seconds)
        if step < runs:
            request.start_async()
    throughput = runs / (time.perf_counter() - start)
    return {"latencies_ms": latencies[WARM_UP:], "throughput": throughput, "in_flight": len(requests)}
