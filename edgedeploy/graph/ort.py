"""ONNX Runtime on the CPU, with its graph optimisations and its telemetry off."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from edgedeploy.graph.core import Array, Node

OPSET = 28  # the newest that ONNX Runtime 1.32 loads
OPSET_WITH_PAIRS = 27  # the newest in which it has QuantizeLinear and DequantizeLinear


class OrtError(Exception):
    """ONNX Runtime cannot load or run a model."""


def distrusts(node: Node) -> bool:
    """Nodes that ONNX Runtime computes wrongly, by the standard's own tests."""
    if node.op in ("ScatterElements", "ScatterND"):
        return node.attrs["reduction"] == "mean"  # it overwrites instead
    if node.op == "MeanVarianceNormalization":
        return True  # it leaves the epsilon out
    return node.op == "AveragePool" and any(step != 1 for step in node.attribute("dilations", ()))


class Session:
    def __init__(self, model: bytes | Path, threads: int = 0) -> None:
        """By default it has a thread for each core."""
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level, options.intra_op_num_threads = 4, threads
        options.enable_cpu_mem_arena = False
        options.add_session_config_entry("session.disable_prepacking", "1")  # it copies the weights
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # a compiler runs beside it
        try:
            source = model if isinstance(model, bytes) else str(model)
            self._session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # its exceptions have no common base
            raise _failure(error) from None
        self.inputs: list[str] = [port.name for port in self._session.get_inputs()]
        self.outputs: list[str] = [port.name for port in self._session.get_outputs()]

    def run(self, feeds: Mapping[str, Array], options: object = None) -> list[Array]:
        try:
            return self._session.run(None, dict(feeds), options)
        except Exception as error:
            raise _failure(error) from None

    def run_within(self, seconds: float, feeds: Mapping[str, Array]) -> list[Array]:
        """Raises TimeoutError. It runs in a thread, so that a signal reaches Python while a loop goes on."""
        import onnxruntime

        options = onnxruntime.RunOptions()
        with ThreadPoolExecutor(1) as pool:
            try:
                return pool.submit(self.run, feeds, options).result(seconds)
            finally:
                options.terminate = True


def _failure(error: Exception) -> Exception:
    """Running out of memory says nothing about the model."""
    lacks_memory = isinstance(error, MemoryError) or re.search("bad_alloc|[Ff]ailed to allocate", str(error))
    return MemoryError() if lacks_memory else OrtError(_cause(error))


def _cause(error: Exception) -> str:
    return " ".join(str(error).split(" : ", 3)[-1].split())[:400]
