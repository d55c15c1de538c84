"""INT8 as symmetric Q/DQ pairs. The blocks that it damages most return to float, until the result holds."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from edgedeploy.graph import FLOAT, Builder, Graph, Node, Result, Tensors, Value, rewrite
from edgedeploy.graph.core import Array
from edgedeploy.graph.runner import Runner
from edgedeploy.passes.capabilities import Capabilities
from edgedeploy.passes.legalise.driver import find_obstacle
from edgedeploy.passes.precision.attempt import BrokenInFp32, drift_error
from edgedeploy.passes.precision.calibration import calibrate, scales_for, weight_scales
from edgedeploy.passes.precision.evidence import ACCEPT, Evidence, PrecisionResult, goal
from edgedeploy.passes.precision.nodes import work
from edgedeploy.passes.precision.placement import Block, blocks_of
from edgedeploy.support.errors import ModelError
from edgedeploy.support.journal import Journal, Rewrite
from edgedeploy.support.progress import progress
from edgedeploy.support.spool import Lazy, spool

PER_CHANNEL_OPSET = 13
_RANKING_FEEDS, _RANKING_TRIALS = 2, 32


@dataclass(frozen=True)
class _Scales:
    tensors: Mapping[Value, Array]
    weights: Mapping[Node, tuple[Array, int]]  # with their axis


def _is_layer(node: Node) -> bool:
    if node.op not in ("Conv", "ConvTranspose", "Gemm", "MatMul") or node.output.dtype != FLOAT:
        return False
    data, weights, *bias = node.inputs
    plain = weights.rank == 2 if node.op == "MatMul" else node.op != "ConvTranspose" or node.attrs["group"] == 1
    return plain and data.const is None and all(value.const is not None for value in (weights, *bias))


def _is_stem(layer: Node) -> bool:
    """A convolution of a picture's few channels is among the most damaging, and too narrow to gain much from int8."""
    return layer.op == "Conv" and layer.attrs["group"] == 1 and layer.inputs[1].dim(1) <= 4


def _is_an_expectation(layer: Node) -> bool:
    """As a YOLO's DFL is: it turns probabilities into one number."""
    data = layer.inputs[0]
    while move := data.made_by("Transpose", "Reshape"):
        data = move.inputs[0]
    return bool(data.made_by("Softmax")) and len(weight_scales(layer)[0]) == 1


def _left_in_float(layers: Sequence[Node]) -> dict[Node, str]:
    reasons = dict.fromkeys(filter(_is_stem, layers), "it reads only a few channels")
    reasons |= dict.fromkeys(filter(_is_an_expectation, layers), "it only weighs probabilities")
    is_few = 4 * len(reasons) <= len(layers)
    return {layer: f"{why}, where int8 costs accuracy and gains little" for layer, why in reasons.items() if is_few}


def _scales(
    graph: Graph, blocks: Sequence[Block], feeds: Sequence[Tensors], evidence: Evidence, known: Mapping[Node, Array]
) -> _Scales:
    """`known` are the scales of some layers' inputs. A group without such a tensor is calibrated."""
    given, groups = (
        {layer.inputs[0]: scale for layer, scale in known.items()},
        [g for each in blocks for g in each.groups],
    )
    unknown = [tensor for group in groups if given.keys().isdisjoint(group) for tensor in group]
    peaks, tensors = calibrate(graph, unknown, feeds, evidence.calibration) if unknown else {}, {}
    for group in groups:
        own = [given[each] for each in group if each in given] or [
            scales_for(peaks[each]) for each in group if peaks[each]
        ]
        tensors.update(dict.fromkeys(group, max(own, key=float, default=scales_for(0))))
    return _Scales(tensors, {layer: weight_scales(layer) for each in blocks for layer in each.layers})


def _quantised(graph: Graph, scales: _Scales, chosen: Collection[Block]) -> Graph:
    """Weights stay FP32 ahead of their pair, which is the form that the most compilers read."""
    reads = defaultdict[Value, set[Value]](set)  # by a node's first result, which `visit` still sees
    for node, tensors in (each for block in chosen for each in block.reads.items()):
        reads[node.outputs[0]].update(tensors)
    pairs: dict[Value, Value] = {}

    def pair(op: Builder, x: Value, scale: Array, axis: int) -> Value:
        zero = np.zeros(scale.shape, "int8")
        return op.DequantizeLinear(op.QuantizeLinear(x, scale, zero, axis=axis), scale, zero, axis=axis)

    def visit(op: Builder, node: Node) -> Result | None:
        original, operands = node.outputs[0].node, list(node.operands)
        if node.outputs[0] not in reads or original is None:
            return None
        for index, (old, new) in enumerate(zip(original.operands, node.operands, strict=True)):
            if old and new and old in reads[node.outputs[0]]:
                operands[index] = pairs[old] = pairs.get(old) or pair(op, new, scales.tensors[old], 0)
        if original in scales.weights:
            operands[1] = pair(op, node.inputs[1], *scales.weights[original])
        return op.copy(node, operands)

    return rewrite(graph, visit, builder=Builder(simplify=False))


def _by_damage(graph: Graph, scales: _Scales, blocks: Sequence[Block], feeds: Sequence[Tensors]) -> dict[Block, float]:
    """The error that each block causes when it alone is quantised, the largest first.

    It is taken where the network ends: at the layers that feed no other. A large graph shares a trial among neighbours.
    """
    inner: set[Node] = set()
    for node in reversed(graph.nodes):
        if node in inner or node in scales.weights:
            inner.update(value.node for value in node.inputs if value.node)
    last = (layer for layer in scales.weights if layer not in inner)
    ends = Graph(graph.inputs, {str(index): layer.output for index, layer in enumerate(last)})
    expected, group, damage = list(map(Runner(ends), feeds)), math.ceil(len(blocks) / _RANKING_TRIALS), {}
    for start in range(0, len(blocks), group):
        errors, sizes = defaultdict[str, float](float), defaultdict[str, float](float)
        runs = map(Runner(_quantised(ends, scales, blocks[start : start + group])), feeds)
        for want, have in zip(expected, runs, strict=True):
            for name, array in want.items():
                same = array.shape == have[name].shape
                errors[name] += float(np.square(have[name] - array if same else array, dtype="float64").sum())
                sizes[name] += float(np.square(array, dtype="float64").sum())
        worst = max(math.sqrt(errors[name] / (sizes[name] or 1)) for name in errors)
        damage.update(dict.fromkeys(blocks[start : start + group], worst))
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
    floor = evidence.error_over_tolerance(spool(map(Runner(graph), evidence.feeds)))
    if not floor <= 1:
        raise BrokenInFp32
    reasons, verified = _left_in_float(every), evidence.verified
    placed = verified.layers(graph) if verified else every
    blocks = blocks_of(graph, [layer for layer in every if layer in placed and layer not in reasons])
    known = verified.scales(graph, every) if verified else {}
    feeds = Lazy(evidence.feeds.__getitem__, evidence.calibrating or range(len(evidence.feeds)))
    if verified:
        blocks = [each for each in blocks if known.keys() >= set(each.layers)]
        in_int8 = {layer for each in blocks for layer in each.layers}
        reasons = {layer: "the verified build has no scales for its block" for layer in every if layer not in in_int8}
        calibrated = "with the scales of the verified build"
    else:
        progress(f"calibrating {len(every) - len(reasons)} layers for int8")
        calibrated = f"calibrated on {len(feeds)} sample{'s' * (len(feeds) != 1)}"
        if evidence.held_out:
            calibrated += f" and judged on {evidence.held_out} more"
        else:
            journal.warn("int8 is judged on what calibrated it, which shows little; add more `samples:`")
    scales = _scales(graph, blocks, feeds, evidence, known)

    def run(chosen: Sequence[Block]) -> tuple[PrecisionResult, float]:
        candidate = _quantised(graph, scales, chosen)
        outputs = spool(map(Runner(candidate), evidence.feeds))
        return PrecisionResult(candidate, outputs=outputs), evidence.error_over_tolerance(outputs)

    best, error_over_tolerance = run(blocks)
    for node in best.graph.nodes:
        if node.op.endswith("uantizeLinear") and (obstacle := find_obstacle(node, capabilities, opset)):
            message = f"{capabilities.name} cannot run {node.label}: {obstacle.reason}"
            raise ModelError("int8-unsupported", message, "use precision: fp16")
    damage: dict[Block, float] = {}
    kept = 0
    if not error_over_tolerance <= (1 if verified else goal(floor, ACCEPT)):
        progress("finding the blocks that int8 damages most")
        damage = _by_damage(graph, scales, blocks, feeds[:_RANKING_FEEDS])
        # A margin is worth some blocks in float, but not most of them.
        while (
            not error_over_tolerance <= (goal(floor, ACCEPT) if 2 * kept < len(blocks) else 1)
            and kept < len(blocks) - 1
        ):
            kept = min(kept + max(kept // 2, 1), len(blocks) - 1)
            best, error_over_tolerance = run(list(damage)[kept:])
    if not error_over_tolerance <= 1:
        cause = f"that is with only the block of {list(damage)[-1].layers[0].label} quantised, which suffers least"
        loosening = evidence.first_miss(best.outputs or ())[1]
        other = "" if "task" in loosening else ", or name a task: to judge by"
        raise drift_error(error_over_tolerance, "int8", cause, f"use precision: fp16, or {loosening}{other}")
    for block in list(damage)[:kept]:
        reasons |= dict.fromkeys(
            block.layers, f"in int8 its block adds an error of {damage[block]:.2g} to the last layers"
        )
    _report(every, reasons, calibrated, journal)
    return best
