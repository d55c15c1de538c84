"""The lowering: the passes of the legalise and split steps, in their order."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from edgedeploy.graph import Graph
from edgedeploy.graph.core import descendants
from edgedeploy.passes.capabilities import Capabilities
from edgedeploy.passes.handover import is_handover
from edgedeploy.passes.legalise.driver import Legalised, Obstacle, legalise, polished
from edgedeploy.passes.legalise.ids import carry_ids
from edgedeploy.passes.legalise.integers import widen_small_integers
from edgedeploy.passes.legalise.obstacles import blockers
from edgedeploy.passes.legalise.ports import adapt_inputs, adapt_outputs, distinct_names, used_inputs
from edgedeploy.passes.legalise.quantised import dequantise
from edgedeploy.passes.legalise.ranks import lower_ranks
from edgedeploy.passes.nms.placement import Detections, lower_detections
from edgedeploy.passes.optimise import optimise
from edgedeploy.passes.rules.registry import Rule
from edgedeploy.passes.split import split, why_not, with_less_to_send
from edgedeploy.recipe.nms import Nms
from edgedeploy.support.journal import Journal, Rewrite, largest_bound


@dataclass(frozen=True)
class Dialect:
    """What a graph must be lowered to, and the user's own rules for getting there."""

    capabilities: Capabilities
    opset: int
    rules: Sequence[Rule] = ()

    def legalise(self, graph: Graph) -> Legalised:
        return legalise(graph, self.capabilities, self.opset, self.rules)


@dataclass(frozen=True)
class Rewritten:
    """The whole graph, as near to legal as the rules bring it."""

    whole: Graph  # what the rules were given: its ports are the device's and the host's
    legal: Legalised
    aliases: Mapping[str, str]  # an output -> the tensor that holds it, where the names differ
    lengths: Mapping[str, Mapping[int, str]]
    detections: Detections
    snapshots: Mapping[str, Graph]  # by what each pass does, so that a mismatch can be traced to one
    in_float: Graph  # the source with its quantised arithmetic in float, and nothing else changed
    integers_round: bool  # in a way that runtimes differ on


@dataclass(frozen=True)
class Lowered:
    rewritten: Rewritten
    device: Graph  # legal and FP32, unless there are obstacles
    host: Graph | None = None
    rule_bound: float = 0.0  # the largest that an applied rule states
    obstacles: Sequence[Obstacle] = ()
    no_split: str = ""  # why the host cannot take them


def rewrite_for(
    dialect: Dialect,
    graph: Graph,
    nms: Nms,
    journal: Journal,
    *,
    may_split: bool,
    reshape: Callable[[Graph], Graph] | None = None,
    keeps_rounding: bool = False,
    may_shortlist: bool = True,
) -> Rewritten:
    capabilities, widening = dialect.capabilities, Journal()
    # Types come first, so that every later pass meets only floats and wide integers.
    dequantised = dequantise(graph, journal, keeps_rounding=keeps_rounding)
    in_float = widen_small_integers(dequantised, widening)
    journal.extend(widening)
    # A head for the device's parser is found by the exporter's own nodes, and is then lowered like them.
    reshaped = reshape(in_float) if reshape else in_float
    # The rules cannot lower a rank: they refuse the Reshape that makes the tensor before they see what reads it.
    low_ranks = lower_ranks(reshaped, journal)
    with_ids = low_ranks if capabilities.has_fp32 else carry_ids(low_ranks, journal)
    # NMS is found by what exporters write around it, which optimising would change.
    detections = lower_detections(
        with_ids, capabilities, dialect.opset, nms, journal, may_split=may_split, may_shortlist=may_shortlist
    )
    optimised = optimise(detections.graph, capabilities, journal, dialect.opset)
    # The casts at the ports are nodes like any other, so they come before the rules.
    whole, aliases = distinct_names(adapt_outputs(adapt_inputs(optimised, capabilities), capabilities))
    legal = dialect.legalise(whole)

    snapshots = {
        "dequantising": dequantised,
        "widening small integers": in_float,
        "reshaping for the device's decoder": reshaped,
        "lowering ranks": low_ranks,
        "carrying ids as integers": with_ids,
        "lowering NMS and data-dependent shapes": detections.graph,
        "optimising": optimised,
    }
    integers_round = largest_bound(widening.rewrites) > 0
    return Rewritten(whole, legal, aliases, optimised.lengths, detections, snapshots, in_float, integers_round)


def place(dialect: Dialect, rewritten: Rewritten, journal: Journal, *, may_split: bool) -> Lowered:
    """Moves what stays illegal to the host, with all that follows it, and finishes the device's part."""
    whole, legal, host = rewritten.whole, rewritten.legal, None
    if obstacles := [*_sent_to_host(rewritten), *legal.obstacles]:
        tail = descendants(whole, [obstacle.node for obstacle in obstacles])
        reason = why_not(whole, tail) if may_split else "the recipe has `split: false`"
        if reason is None:
            parts = split(whole, with_less_to_send(whole, tail), dialect.capabilities)
            legal, host = dialect.legalise(parts.device), parts.host
            reason = "the device cannot hand its results over" if legal.obstacles else None
            obstacles += legal.obstacles
        if reason is not None:
            journal.rewrites += legal.rewrites
            return Lowered(rewritten, rewritten.legal.graph, obstacles=obstacles, no_split=reason)
        _announce(parts.host, obstacles, rewritten.detections.fault, journal)
    journal.rewrites += legal.rewrites
    lowered = Lowered(rewritten, legal.graph, host, largest_bound(legal.rewrites))
    # A rule may show an output to be a constant, an input or another output.
    if (again := adapt_outputs(legal.graph, dialect.capabilities)) is not legal.graph:
        legal = dialect.legalise(again)
        if legal.obstacles:
            return dataclasses.replace(lowered, obstacles=legal.obstacles, no_split="it is an output")
    device = used_inputs(polished(legal.graph, dialect.capabilities, dialect.opset, journal))
    return dataclasses.replace(lowered, device=device)


def _sent_to_host(rewritten: Rewritten) -> list[Obstacle]:
    """The legal nodes that NMS takes to the host. Optimising has made them anew, so they are known by their names."""
    chosen = {(node.origin, node.op) for node in rewritten.detections.host}
    failing = {obstacle.node for obstacle in rewritten.legal.obstacles}
    nodes = [node for node in rewritten.whole.nodes if (node.origin, node.op) in chosen and node not in failing]
    return [Obstacle(node, "`nms` puts it on the host") for node in nodes]


def host_ops(host: Graph | None) -> dict[str, int]:
    return dict(Counter(node.op for node in host.nodes).most_common()) if host else {}


def _announce(host: Graph, obstacles: Sequence[Obstacle], fault: str | None, journal: Journal) -> None:
    if any(is_handover(obstacle.node) for obstacle in obstacles):
        journal.note(
            "host.onnx makes the source's outputs from the device's; the device's own decoder does not need it"
        )
        return
    causes = blockers(obstacles)
    journal.rewrites += [Rewrite("split", each.node, each.op, "moved_to_host", each.reason) for each in causes]
    journal.warn(
        f"{len(host.nodes)} nodes run on the host, in host.onnx, from node '{causes[0].node}' ({causes[0].op}) on: "
        "your application must run that file on the device's outputs, as `edgedeploy run` does. "
        f"The cause: {fault or causes[0].reason}"
    )
