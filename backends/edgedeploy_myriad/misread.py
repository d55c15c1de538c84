"""Finds the node at which OpenVINO's reading of a graph stops computing what the graph does."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

import numpy as np

from edgedeploy.graph import Graph, Node, Tensors, constant, rewrite
from edgedeploy.graph.core import ancestors
from edgedeploy.graph.export import export
from edgedeploy.graph.runner import Runner
from edgedeploy.pipeline.backend import CompileJob
from edgedeploy.support.progress import progress
from edgedeploy.support.workers import WorkerFailure
from edgedeploy.verify.metrics import output_error
from edgedeploy_myriad import failures, local
from edgedeploy_myriad.capabilities import MyriadCapabilities

TOLERANCE = 0.005  # both sides have FP16 weights and FP32 arithmetic; OpenVINO folds some weights before it rounds


def _with_fp16_weights(graph: Graph) -> Graph:
    largest = np.finfo("float16").max
    weights = {value for node in graph.nodes for value in node.inputs if value.const is not None and value.is_float}
    rounded = {value: np.clip(value.array, -largest, largest).astype("float16") for value in weights}
    return rewrite(graph, replace={value: constant(array, value.dtype) for value, array in rounded.items()})


def is_faithful(graph: Graph, feeds: Sequence[Tensors], results: Sequence[Tensors]) -> bool:
    """Whether the IR's results are what the rounding of the graph's weights alone would give."""
    run = Runner(_with_fp16_weights(graph))
    pairs = zip(map(run, feeds), results, strict=True)
    return all(output_error(want[name], got[name]) <= TOLERANCE for want, got in pairs for name in want)


def find_misread(job: CompileJob) -> Node | None:
    """For a graph whose IR is not faithful."""

    def attempt(part: Graph, deadline: float) -> None:
        export(part, MyriadCapabilities.opset).save(job.scratch / "part.onnx")
        with contextlib.suppress(WorkerFailure):  # a part that does not load says nothing about the whole
            local.convert(job.scratch / "part.onnx", job.scratch, deadline)
            names = list(part.inputs), list(part.outputs)
            results = local.run_on_cpu(job.scratch / local.XML, job.feeds, *names, job.scratch, deadline)
            if not is_faithful(part, job.feeds, results):
                raise failures.Differs

    progress("OpenVINO's IR gives other results; running parts of the graph to find the node")
    node = failures.find_culprit(job.graph, attempt, job.deadline)
    # Equal values may be ranked in any order, so a difference behind a TopK proves nothing.
    return None if node is None or any(each.op == "TopK" for each in ancestors(node.outputs)) else node
