"""FP16 on a device that has nothing else: the graph is rewritten until every tensor fits."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from edgedeploy.graph import Graph, Value
from edgedeploy.passes.capabilities import Capabilities
from edgedeploy.passes.precision.attempt import Attempt, attempt, baseline, drift_error
from edgedeploy.passes.precision.bands import Bands, Policy
from edgedeploy.passes.precision.epsilons import flushed_epsilons, guard_epsilons
from edgedeploy.passes.precision.evidence import ACCEPT, Evidence, goal
from edgedeploy.passes.precision.hazards import Hazard, mention_faint, overflowing, tiny_divisors, vanishing
from edgedeploy.passes.precision.layers import steepest_layer
from edgedeploy.passes.precision.masks import masked_tensors
from edgedeploy.passes.precision.ranges import measure
from edgedeploy.passes.precision.rounding import balance
from edgedeploy.passes.precision.scaling import rescale
from edgedeploy.passes.precision.stable import stabilise
from edgedeploy.support.errors import ModelError
from edgedeploy.support.journal import Journal, Rewrite

# The most room for unseen inputs first; the last leaves the most for tensors that span many octaves.
_POLICIES = (Policy(aim=256, lift=False), Policy(aim=256, lift=True), Policy(aim=8192, lift=True))

Legal = Callable[[Graph], Graph | None]  # makes what a repair added legal, or gives None


def _first_of_each_run(hazards: Sequence[Hazard]) -> list[Hazard]:
    """Without those that only pass an earlier one on."""
    known: set[Value] = set()
    first = []
    for hazard in hazards:
        if not known.intersection(hazard.node.inputs):
            first.append(hazard)
        known.add(hazard.value)
    return first


def _rewritten(graph: Graph, step: Callable[[Graph, Journal], Graph], legal: Legal, journal: Journal) -> Graph:
    notes = Journal()
    result = step(graph, notes)
    if result is graph or (checked := legal(result)) is None:
        return graph
    journal.extend(notes)
    return checked


def _refusal(
    trial: Attempt, faint: Sequence[Hazard], lifted: Graph, target: Capabilities, evidence: Evidence
) -> ModelError:
    """The error for a graph that fails even after the repairs.

    A faint tensor is only blamed if it stays so in the `lifted` graph, where each was scaled up as far as it can be.
    """
    spans, _ = measure(trial.graph, evidence.feeds)
    device = target.name
    escape = f"change the model there, cut it before that node with outputs:, or {target.advice.for_fp32}"
    if hazard := next((each for each in overflowing(trial.graph, spans) if each.certain), None):
        message = f"{hazard.node.label} overflows: {hazard.reason}. {device} has no FP32, and no rescaling helps"
        return ModelError("fp16-overflow", message, escape)
    left = {each.node.origin for each in vanishing(lifted, measure(lifted, evidence.feeds)[0])}
    if hazard := next((each for each in faint if each.node.origin in left), None):
        message = f"{hazard.node.label} vanishes: {hazard.reason}. {device} has no FP32, and no rescaling helps"
        return ModelError("fp16-underflow", message, escape)
    miss, loosening = evidence.first_miss(trial.outputs)
    cause = f"{miss}; {steepest_layer(trial.graph, evidence.feeds)}, and {device} has no FP32"
    return drift_error(
        trial.error_over_tolerance, "fp16", cause, f"{loosening} if that is close enough; otherwise {escape}"
    )


def repair(graph: Graph, capabilities: Capabilities, evidence: Evidence, legal: Legal, journal: Journal) -> Attempt:
    graph = _rewritten(graph, stabilise, legal, journal)
    headroom = capabilities.weight_headroom
    notes = Journal()
    best = attempt(_rewritten(graph, guard_epsilons, legal, notes), evidence)
    seen = overflowing(best.graph, best.spans, masked_tensors(best.graph), headroom)
    if best.is_plain and not seen and not tiny_divisors(best.graph, best.spans):
        journal.extend(notes)
        return balance(best, evidence, journal)

    spans, floor = baseline(graph, evidence)
    masked, guarded = masked_tensors(graph), {site.node for site in flushed_epsilons(graph)}
    divisors = [hazard for hazard in tiny_divisors(graph, spans) if hazard.node not in guarded]
    crowded, faint = [*overflowing(graph, spans, masked, headroom), *divisors], vanishing(graph, spans)
    enough = goal(floor, ACCEPT)
    unrepaired, lifted, last = crowded, False, graph
    for policy in _POLICIES:
        if best.error_over_tolerance <= enough and not unrepaired:
            break
        if not policy.lift and (divisors or not crowded):
            continue
        scaled = legal(rescale(graph, spans, Bands(graph, spans, masked, headroom, policy)))
        if scaled is None:
            continue
        done, last = Journal(), scaled
        for hazard in _first_of_each_run([*crowded, *(faint if policy.lift else ())]):
            done.rewrites.append(Rewrite("precision", hazard.node.origin, hazard.node.op, "rescale", hazard.reason))
        if not done.rewrites:
            done.note("small tensors are scaled up by powers of two, to where FP16 holds them better")
        trial = attempt(_rewritten(scaled, guard_epsilons, legal, done), evidence)
        # Room is worth some accuracy, but not the tolerance. A lift must earn its extra nodes.
        tolerable = trial.error_over_tolerance <= max(enough, best.error_over_tolerance * 1.1)
        if (unrepaired and tolerable) or trial.error_over_tolerance < best.error_over_tolerance * 0.9:
            best, notes, unrepaired, lifted = trial, done, [], policy.lift
    journal.extend(notes)

    final = balance(best, evidence, journal)
    if not final.error_over_tolerance <= 1:
        raise _refusal(best, faint, last, capabilities, evidence)
    mention_faint(graph, [each for each in faint if not lifted or graph.is_output(each.value)], journal)
    if unrepaired:
        journal.warn(f"{unrepaired[0]}; rescaling it would cost too much accuracy, so it is left as it is")
    elif crowded and not best.finite:
        left = overflowing(best.graph, measure(best.graph, evidence.feeds)[0])
        if hazard_left := next((each for each in left if each.certain), None):
            journal.warn(f"{hazard_left}; that does not reach the outputs on the samples")
    return final
