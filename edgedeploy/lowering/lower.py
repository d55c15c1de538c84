"""The legalise and split steps: the passes, in their order."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from edgedeploy.detection import lower_detections
from edgedeploy.graph import Graph, Tensors
from edgedeploy.journal import Journal, Rewrite
from edgedeploy.lowering.capabilities import Capabilities
from edgedeploy.lowering.integers import widen_small_integers
from edgedeploy.lowering.legalise import Obstacle, legalise
from edgedeploy.lowering.obstacles import Blocker, blockers
from edgedeploy.lowering.ports import adapt_inputs, adapt_outputs, distinct_names, used_inputs
from edgedeploy.lowering.quantised import dequantise
from edgedeploy.lowering.ranks import lower_ranks
from edgedeploy.lowering.split import split, tail_of, why_not
from edgedeploy.optimise import optimise
from edgedeploy.recipe.schema import Settings
from edgedeploy.rules.registry import Rule


@dataclass(frozen=True)
class Stage:
    """A graph on the way, kept so that a mismatch can be traced to the pass that made it."""

    step: str
    name: str
    graph: Graph


@dataclass(frozen=True)
class Lowered:
    device: Graph  # legal and FP32, unless there are blockers
    host: Graph | None
    inputs: Graph  # the whole graph, for its inputs as the device and the host take them
    aliases: Mapping[str, str]  # an output -> the tensor that holds it, where the names differ
    lengths: Mapping[str, Mapping[int, str]]
    stages: Sequence[Stage]
    in_float: Graph  # just after dequantising
    blockers: Sequence[Blocker] = ()
    no_split: str = ""  # why the host cannot take the blockers


def lower(
    graph: Graph,
    capabilities: Capabilities,
    opset: int,
    settings: Settings,
    rules: Sequence[Rule],
    journal: Journal,
    feeds: Sequence[Tensors] = (),
) -> Lowered:
    stages: list[Stage] = []

    def stage(name: str, result: Graph) -> Graph:
        stages.append(Stage("legalise", name, result))
        return result

    graph = stage("dequantising", dequantise(graph, journal))
    graph = in_float = stage("widening small integers", widen_small_integers(graph, journal))
    graph = stage("lowering ranks", lower_ranks(graph, journal))
    detections = lower_detections(
        graph, capabilities, opset, settings.nms, journal, may_split=settings.split, feeds=feeds
    )
    graph = stage("lowering NMS and data-dependent shapes", detections.graph)
    graph = stage("optimising", optimise(graph, capabilities, journal))
    lengths = graph.lengths
    whole, aliases = distinct_names(adapt_outputs(adapt_inputs(graph, capabilities), capabilities))

    legal = legalise(whole, capabilities, opset, rules)
    chosen = {(node.origin, node.op) for node in detections.host}
    failing = {obstacle.node for obstacle in legal.obstacles}
    forced = (
        [node for node in whole.nodes if (node.origin, node.op) in chosen and node not in failing] if chosen else []
    )
    obstacles = [*(Obstacle(node, "`nms` puts it on the host") for node in forced), *legal.obstacles]
    lowered = Lowered(legal.graph, None, whole, aliases, lengths, stages, in_float)
    if obstacles:
        tail = tail_of(whole, [obstacle.node for obstacle in obstacles])
        reason = why_not(whole, tail) if settings.split else "the recipe has `split: false`"
        if reason is None:
            parts = split(whole, tail, capabilities)
            legal = legalise(parts.device, capabilities, opset, rules)
            reason = "the device cannot hand its results over" if legal.obstacles else None
            obstacles += legal.obstacles
        if reason is not None:
            journal.rewrites += legal.rewrites
            return dataclasses.replace(lowered, blockers=blockers(obstacles), no_split=reason)
        _announce(parts.host, blockers(obstacles), journal)
        lowered = dataclasses.replace(lowered, host=parts.host)
    journal.rewrites += legal.rewrites
    # A rule may show an output to be a constant, an input or another output.
    if (again := adapt_outputs(legal.graph, capabilities)) is not legal.graph:
        legal = legalise(again, capabilities, opset, rules)
        if legal.obstacles:
            return dataclasses.replace(lowered, blockers=blockers(legal.obstacles), no_split="it is an output")
    return dataclasses.replace(lowered, device=used_inputs(capabilities.polish(legal.graph, journal)))


def host_ops(host: Graph | None) -> dict[str, int]:
    return dict(Counter(node.op for node in host.nodes).most_common()) if host else {}


def _announce(host: Graph, causes: Sequence[Blocker], journal: Journal) -> None:
    journal.rewrites += [Rewrite("split", each.node, each.op, "moved_to_host", each.reason) for each in causes]
    journal.warn(
        f"{len(host.nodes)} nodes run on the host, in host.onnx, from node '{causes[0].node}' ({causes[0].op}) on: "
        "your application must run that file on the device's outputs, as `edgedeploy run` does"
    )
