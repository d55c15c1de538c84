"""Takes a small graph through the precision step, with a real backend's capabilities."""

from dataclasses import dataclass

import numpy as np

from edgedeploy.graph import Builder, Graph, placeholder
from edgedeploy.graph.runner import Runner
from edgedeploy.passes.legalise.driver import legalise
from edgedeploy.passes.precision import Evidence, apply_precision
from edgedeploy.passes.precision.emulate import emulate
from edgedeploy.support.journal import Journal
from edgedeploy.verify.metrics import coarse_error
from edgedeploy_myriad.capabilities import MyriadCapabilities
from edgedeploy_trt.capabilities import TensorRtCapabilities
from edgedeploy_trt.options import Options

TOLERANCE = 0.02
MYRIAD = MyriadCapabilities()
RTX = TensorRtCapabilities(None, Options())
TRT_8 = TensorRtCapabilities((8, 2), Options())
DEVICES = {"myriad": MYRIAD, "rtx": RTX, "trt8": TRT_8}


def graph_of(function, **feed):
    """`function(op, **inputs)` gives the output y. Its nodes are named 'node', unless it uses `op.at`."""
    inputs = {name: placeholder(name, array.dtype, array.shape) for name, array in feed.items()}
    with Builder().at("node") as op:
        return Graph(inputs, {"y": function(op, **inputs)})


def error_of(graph, source, feed):
    return coarse_error(Runner(source)(feed)["y"], Runner(graph)(feed)["y"])


def naive_error(graph, feed):
    return error_of(emulate(graph, "fp16", typed=False), graph, feed)


@dataclass
class Result:
    source: Graph
    graph: Graph
    fp32_nodes: frozenset
    emulation: Graph
    journal: Journal
    judged: int  # how often the step asked for a verdict

    def error(self, **feed):
        return error_of(self.emulation, self.source, feed)

    def rules(self):
        return {(rewrite.node, rewrite.rule) for rewrite in self.journal.rewrites}


def through(device, function, *, precision="fp16", real=True, tolerance=TOLERANCE, **feed):
    source = graph_of(function, **feed)
    legal = legalise(source, device, device.opset)
    assert not legal.obstacles
    expected, verdicts, journal = Runner(source)(feed)["y"], [], Journal()

    def error_over_tolerance(outputs):
        verdicts.append(coarse_error(expected, np.asarray(outputs[0]["y"])) / tolerance)
        return verdicts[-1]

    evidence = Evidence([feed], real, error_over_tolerance)
    precise = apply_precision(legal.graph, device, device.opset, precision, evidence, journal)
    if precision == "fp16":
        assert not legalise(precise.graph, device, device.opset).obstacles
    emulation = emulate(
        precise.graph,
        "fp16" if precise.fp16_beside_int8 else precision,
        typed=device.typed,
        fp32_nodes=precise.fp32_nodes,
    )
    if precise.outputs:
        np.testing.assert_array_equal(precise.outputs[0]["y"], Runner(emulation)(feed)["y"])
    return Result(source, precise.graph, precise.fp32_nodes, emulation, journal, len(verdicts))
