"""Finds the node at which OpenVINO's reading of a graph stops computing what the graph does."""

from __future__ import annotations

import contextlib

import numpy as np

from edgedeploy.backend import CompileJob
from edgedeploy.graph import Graph, Node, constant, rewrite
from edgedeploy.graph.core import ancestors
from edgedeploy.graph.export import export
from edgedeploy.graph.runner import Runner
from edgedeploy.progress import progress
from edgedeploy.verify.judge import relative_error
from edgedeploy.workers import WorkerFailure
from edgedeploy_myriad import failures, local
from edgedeploy_myriad.capabilities import MyriadCapabilities

TOLERANCE = 0.005  # both sides have FP16 weights and FP32 arithmetic; OpenVINO folds some weights before it rounds


def _with_fp16_weights(graph: Graph) -> Graph:
    largest = np.finfo("float16").max
    weights = {value for node in graph.nodes for value in node.inputs if value.const is not None and value.is_float}
    rounded = {value: np.clip(value.array, -largest, largest).astype("float16") for value in weights}
    return rewrite(graph, replace={value: constant(array, value.dtype) for value, array in rounded.items()})


def find_misread(job: CompileJob) -> Node | None:
    def attempt(part: Graph, deadline: float) -> None:
        export(part, MyriadCapabilities.opset).save(job.scratch / "part.onnx")
        local.convert(job.scratch / "part.onnx", job.scratch, deadline)
        names = list(part.inputs), list(part.outputs)
        results = local.run_on_cpu(job.scratch / local.XML, job.feeds, *names, job.scratch, deadline)
        run = Runner(_with_fp16_weights(part))
        for feed, got in zip(job.feeds, results, strict=True):
            if any(relative_error(want, got[name]) > TOLERANCE for name, want in run(feed).items()):
                raise failures.Differs

    def tolerant(part: Graph, deadline: float) -> None:
        with contextlib.suppress(WorkerFailure):  # a part that does not load says nothing about the whole
            attempt(part, deadline)

    progress("OpenVINO's IR gives other results; running parts of the graph to find the node")
    node = failures.find_culprit(job.graph, tolerant, job.deadline)
    if node is None or any(each.op == "TopK" for each in ancestors(node.outputs)):
        return None  # equal values may be ranked in any order, so a difference behind a TopK proves nothing
    if node is job.graph.nodes[-1]:  # the search ends there too when every part agrees
        with contextlib.suppress(failures.Differs):
            tolerant(job.graph, job.deadline)
            return None
    return node
