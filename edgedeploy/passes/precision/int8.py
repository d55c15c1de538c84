"""INT8 as symmetric Q/DQ on the operands of convolutions and dense layers."""

from __future__ import annotations

import logging
import math
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from edgedeploy.graph import FLOAT, HALF, Builder, Graph, Node, Result, Tensors, Value, placeholder, rewrite
from edgedeploy.graph.core import Array
from edgedeploy.graph.export import export
from edgedeploy.graph.runner import Runner
from edgedeploy.passes.capabilities import Capabilities
from edgedeploy.passes.legalise.driver import find_obstacle
from edgedeploy.passes.precision.attempt import BrokenInFp32, affordable_trials, drift_error
from edgedeploy.passes.precision.evidence import ACCEPT, Evidence, PrecisionResult, goal
from edgedeploy.passes.precision.nodes import retyped, work
from edgedeploy.passes.precision.ranges import HALF_MAX
from edgedeploy.support.errors import ModelError
from edgedeploy.support.journal import Journal, Rewrite
from edgedeploy.support.progress import progress
from edgedeploy.support.spool import spool

PER_CHANNEL_OPSET = 13
_CALIBRATION_OPSET = 17
_RANKING_FEEDS = 4


@dataclass(frozen=True)
class _Scales:
    data: Array
    weights: Array
    axis: int  # of the weights' channels


def _is_layer(node: Node) -> bool:
    if node.op not in ("Conv", "ConvTranspose", "Gemm", "MatMul") or node.output.dtype != FLOAT:
        return False
    data, weights, *bias = node.inputs
    plain = weights.rank == 2 if node.op == "MatMul" else node.op != "ConvTranspose" or node.attrs["group"] == 1
    return plain and data.const is None and all(value.const is not None for value in (weights, *bias))


def _is_stem(layer: Node) -> bool:
    """A convolution of a picture's few channels is among the most damaging, and too narrow to gain much from int8."""
    return layer.op == "Conv" and layer.attrs["group"] == 1 and layer.inputs[1].dim(1) <= 4


class _Reader:
    """Gives ONNX Runtime's calibrator the layers' inputs, a sample at a time."""

    def __init__(self, graph: Graph, ports: Mapping[str, Value], feeds: Sequence[Tensors]) -> None:
        self._batches = map(Runner(Graph(graph.inputs, ports)), feeds)

    def get_next(self) -> Tensors | None:
        return next(self._batches, None)


@contextmanager
def _quiet() -> Iterator[None]:
    """The quantiser gives its advice through the root logger, and sets that up if it has no handler."""
    root, handler = logging.getLogger(), logging.NullHandler()
    root.addHandler(handler)
    try:
        yield
    finally:
        root.removeHandler(handler)


def _in_half(scales: Array) -> Array:
    """The next numbers that FP16 holds, so that a pair means the same in either type."""
    with np.errstate(over="ignore"):
        nearest = scales.astype(HALF)
    return (
        np.where(nearest < scales, np.nextafter(nearest, HALF.type(np.inf)), nearest).clip(max=HALF_MAX).astype(FLOAT)
    )


def _calibrate(graph: Graph, layers: Sequence[Node], feeds: Sequence[Tensors]) -> dict[Node, _Scales]:
    """The quantiser sees the layers side by side, so that it never meets a plugin or an operator that it lacks."""
    from onnxruntime import quantization

    ports = {f"x{index}": layer.inputs[0] for index, layer in enumerate(layers)}
    inputs = {name: placeholder(name, FLOAT, value.known_dims) for name, value in ports.items()}
    apart = [retyped(layer, [x, *layer.inputs[1:]], [FLOAT]) for layer, x in zip(layers, inputs.values(), strict=True)]
    exported = export(Graph(inputs, {f"y{i}": node.output for i, node in enumerate(apart)}), _CALIBRATION_OPSET)
    with tempfile.TemporaryDirectory() as folder, _quiet():
        source, result = Path(folder, "layers.onnx"), Path(folder, "quantised.onnx")
        exported.save(source)
        quantization.quantize_static(
            source,
            result,
            _Reader(graph, ports, feeds),
            quant_format=quantization.QuantFormat.QDQ,
            op_types_to_quantize=sorted({layer.op for layer in layers}),
            per_channel=True,
            activation_type=quantization.QuantType.QInt8,
            weight_type=quantization.QuantType.QInt8,
            extra_options={"ActivationSymmetric": True, "WeightSymmetric": True, "QuantizeBias": False},
        )
        quantised = onnx.load(result).graph
    makers = {output: node for node in quantised.node for output in node.output}
    named = {node.name: node for node in quantised.node}
    stored = {tensor.name: tensor for tensor in quantised.initializer}
    scales = {}
    for layer, node in zip(layers, apart, strict=True):
        data, weights = (makers[name] for name in named[exported.node_names[node]].input[:2])
        axis = next((attribute.i for attribute in weights.attribute if attribute.name == "axis"), 1)
        first, second = (onnx.numpy_helper.to_array(stored[each.input[1]]) for each in (data, weights))
        scales[layer] = _Scales(_in_half(first.reshape(())), _in_half(second), axis % layer.inputs[1].rank)
    return scales


def _quantised(graph: Graph, scales: Mapping[Node, _Scales], chosen: Collection[Node]) -> Graph:
    """Weights stay FP32 ahead of their pair, which is the form that the most compilers read."""
    by_result = {layer.output: scales[layer] for layer in chosen}

    def pair(op: Builder, x: Value, scale: Array, axis: int) -> Value:
        zero = np.zeros(scale.shape, "int8")
        return op.DequantizeLinear(op.QuantizeLinear(x, scale, zero, axis=axis), scale, zero, axis=axis)

    def visit(op: Builder, node: Node) -> Result | None:
        found = by_result.get(node.output)
        if found is None:
            return None
        data, weights, *bias = node.inputs
        return op.copy(node, [pair(op, data, found.data, 0), pair(op, weights, found.weights, found.axis), *bias])

    return rewrite(graph, visit, builder=Builder(simplify=False))


def _by_damage(graph: Graph, scales: Mapping[Node, _Scales], evidence: Evidence) -> dict[Node, float]:
    """The error that each layer causes when it alone is quantised, the largest first.

    It is taken where the network ends: at the layers that feed no other. A large graph shares a trial among neighbours.
    """
    layers, feeds = list(scales), evidence.feeds[:_RANKING_FEEDS]
    inner: set[Node] = set()
    for node in reversed(graph.nodes):
        if node in inner or node in scales:
            inner.update(value.node for value in node.inputs if value.node)
    ends = Graph(graph.inputs, {str(index): layer.output for index, layer in enumerate(layers) if layer not in inner})
    expected = list(map(Runner(ends), feeds))
    group = math.ceil(
        len(layers) / (2 * affordable_trials(graph, Evidence(feeds, True, evidence.error_over_tolerance)))
    )
    damage = {}
    for start in range(0, len(layers), group):
        errors, sizes = defaultdict[str, float](float), defaultdict[str, float](float)
        runs = map(Runner(_quantised(ends, scales, layers[start : start + group])), feeds)
        for want, have in zip(expected, runs, strict=True):
            for name, array in want.items():
                same = array.shape == have[name].shape
                errors[name] += float(np.square(have[name] - array if same else array, dtype="float64").sum())
                sizes[name] += float(np.square(array, dtype="float64").sum())
        worst = max(math.sqrt(errors[name] / (sizes[name] or 1)) for name in errors)
        damage.update(dict.fromkeys(layers[start : start + group], worst))
    return dict(sorted(damage.items(), key=lambda item: -item[1]))


def _check(graph: Graph, capabilities: Capabilities, opset: int, evidence: Evidence) -> list[Node]:
    if not evidence.real:
        raise ModelError(
            "int8-needs-samples",
            "int8 is calibrated on real inputs, and the recipe has no samples",
            "set samples: to a folder of typical images or .npz files, or use precision: fp16",
        )
    if opset < PER_CHANNEL_OPSET:
        raise ModelError(
            "int8-unsupported",
            f"int8 needs per-channel Q/DQ from opset {PER_CHANNEL_OPSET}, and this build for {capabilities.name} "
            f"is limited to opset {opset}",
            f"{capabilities.advice.for_int8}, or precision: fp16",
        )
    layers = [node for node in graph.nodes if _is_layer(node)]
    if not layers:
        message = "the model has no convolution or dense layer with constant weights, so int8 has nothing to quantise"
        raise ModelError("int8-unsupported", message, "use precision: fp16")
    return layers


def _report(layers: Sequence[Node], in_float: Mapping[Node, str], calibrated: str, journal: Journal) -> None:
    for layer, reason in in_float.items():
        journal.rewrites.append(Rewrite("precision", layer.origin, layer.op, "keep_float", reason))
    share = 1 - sum(map(work, in_float)) / max(sum(map(work, layers)), 1)
    text = (
        f"{len(layers) - len(in_float)} of {len(layers)} layers are in int8, with {share:.0%} of their arithmetic, "
        f"{calibrated}"
    )
    if share >= 0.5:
        journal.note(text)
    else:
        journal.warn(f"only {text}. fp16 may be faster; a task: in the recipe, or a higher tolerance:, allows more")


def quantise(
    graph: Graph, capabilities: Capabilities, opset: int, evidence: Evidence, journal: Journal
) -> PrecisionResult:
    every = _check(graph, capabilities, opset, evidence)
    stems = [layer for layer in every if _is_stem(layer)]
    stems = stems if 4 * len(stems) <= len(every) else []
    layers = [layer for layer in every if layer not in stems]
    floor = evidence.error_over_tolerance(spool(map(Runner(graph), evidence.feeds)))
    if not floor <= 1:
        raise BrokenInFp32
    reasons = dict.fromkeys(stems, "it reads only a few channels, where int8 costs accuracy and gains little")
    if evidence.verified:
        scales = {layer: _Scales(*found) for layer, found in evidence.verified.scales(graph, every).items()}
        layers, calibrated = list(scales), "with the scales of the verified build"
        reasons = {layer: "the verified build has no scales for it" for layer in every if layer not in scales}
    else:
        progress(f"calibrating {len(layers)} layers for int8")
        scales, count = _calibrate(graph, layers, evidence.feeds), len(evidence.feeds)
        calibrated = f"calibrated on {count} sample{'s' * (count != 1)}"

    def run(chosen: Sequence[Node]) -> tuple[PrecisionResult, float]:
        candidate = _quantised(graph, scales, chosen)
        outputs = spool(map(Runner(candidate), evidence.feeds))
        return PrecisionResult(candidate, outputs=outputs), evidence.error_over_tolerance(outputs)

    best, error_over_tolerance = run(layers)
    for node in best.graph.nodes:
        if node.op.endswith("uantizeLinear") and (obstacle := find_obstacle(node, capabilities, opset)):
            message = f"{capabilities.name} cannot run {node.label}: {obstacle.reason}"
            raise ModelError("int8-unsupported", message, "use precision: fp16")
    damage: dict[Node, float] = {}
    kept = 0
    if not error_over_tolerance <= (1 if evidence.verified else goal(floor, ACCEPT)):
        progress("finding the layers that int8 damages most")
        damage = _by_damage(graph, scales, evidence)
        # A margin is worth some layers in float, but not most of them.
        while (
            not error_over_tolerance <= (goal(floor, ACCEPT) if 2 * kept < len(layers) else 1)
            and kept < len(layers) - 1
        ):
            kept = min(kept + max(kept // 4, 1), len(layers) - 1)
            best, error_over_tolerance = run(list(damage)[kept:])
    if not error_over_tolerance <= 1:
        cause = f"that is with only {list(damage)[-1].label} quantised, the layer that suffers least"
        loosening = evidence.first_miss(best.outputs or ())[1]
        other = "" if "task" in loosening else ", or name a task: to judge by"
        raise drift_error(error_over_tolerance, "int8", cause, f"use precision: fp16, or {loosening}{other}")

    for layer in list(damage)[:kept]:
        reasons[layer] = f"in int8 it adds an error of {damage[layer]:.2g} to the last layers"
    _report(every, reasons, calibrated, journal)
    return best
