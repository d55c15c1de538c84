"""FP16 on a device that has FP32 too: the nodes that need it stay in FP32."""

from __future__ import annotations

import dataclasses
import heapq
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from edgedeploy.graph import FLOAT, Graph, Node, Value, traits
from edgedeploy.graph.bounds import exact_in_half
from edgedeploy.passes.capabilities import Capabilities
from edgedeploy.passes.precision.attempt import Attempt, affordable_trials, attempt, baseline, error_when_fused
from edgedeploy.passes.precision.epsilons import flushed_epsilons
from edgedeploy.passes.precision.evidence import ACCEPT, Evidence, goal
from edgedeploy.passes.precision.hazards import Hazard, mention_faint, overflowing, reaches_output, vanishing
from edgedeploy.passes.precision.masks import masked_tensors
from edgedeploy.passes.precision.nodes import elements, has_floats, work
from edgedeploy.passes.precision.ranges import Spans
from edgedeploy.passes.precision.rounding import attempt_balanced, balance, balanced_operands, note_balanced
from edgedeploy.passes.precision.typed import has_no_half
from edgedeploy.support.journal import Journal, Rewrite

Reasons = dict[Node, str]  # why each node stays in FP32

_CHEAP_ELEMENTS = 1 << 18
_CHEAP_SHARE = 0.2
_FP32_BUDGET = 0.05  # of the arithmetic
_LARGE_MODEL = 2e9  # operations
_BARELY = 0.95  # the share of the tolerance that staying within the budget may take
_CLEAR = 0.4  # a first attempt below this share of the tolerance is not tried in a second rounding
_TRIMS = 12  # trials
_DRIFT = "in FP16 the outputs drift too far"


def _is_stepped(node: Node) -> bool:
    if node.op == "QuantizeLinear":  # a step more or less is its usual error
        return False
    return node.op in traits.STEPPED or (node.op == "Cast" and node.output.dtype.kind in "iu")


def _feeding(graph: Graph, ends: Iterable[Node]) -> set[Node]:
    """`ends` and the float arithmetic before them, back to the layers."""
    found = {node for node in ends if has_floats(node)}
    for node in reversed(graph.nodes):
        if node in found:
            found.update(v.node for v in node.inputs if v.node and v.dtype == FLOAT and v.node.op not in traits.HEAVY)
    return found


def _decisions(graph: Graph) -> set[Node]:
    """As many of the nodes that lead to a choice or an index as is cheap."""
    deciding = [node for node in graph.nodes if _is_stepped(node) or node.op in traits.CHOOSING or node.custom]
    if not deciding:
        return set()
    after_layer: set[Node] = set()
    for node in graph.nodes:
        if node.op in traits.HEAVY or any(value.node in after_layer for value in node.inputs):
            after_layer.add(node)

    def size(nodes: Iterable[Node]) -> int:
        return sum(elements(node.output) for node in nodes if node.op not in traits.MOVING)

    # What reads only the ports has no rounding error but its own, so FP32 makes it exact.
    certain = _feeding(graph, (node for node in deciding if node not in after_layer))
    allowance = max(_CHEAP_ELEMENTS, _CHEAP_SHARE * size(graph.nodes))
    for ends in (deciding, filter(_is_stepped, deciding)):
        if size((found := _feeding(graph, ends)) - certain) <= allowance:
            return found | certain
    return certain


def required(graph: Graph, capabilities: Capabilities, opset: int) -> Reasons:
    """What needs FP32 whatever the inputs are."""
    reasons = dict.fromkeys(_decisions(graph), "it leads to a comparison or an index, which rounding can flip")
    for site in flushed_epsilons(graph):
        reasons.update(dict.fromkeys(site.path, site.reason))
    for node in graph.nodes:
        if has_floats(node) and has_no_half(node, capabilities, opset):
            reasons[node] = f"{capabilities.name} has it only in FP32"
    return reasons


def with_moves(graph: Graph, kept: Collection[Node]) -> set[Node]:
    """Adds the nodes that only carry numbers from FP32 to FP32, where FP16 would round them for nothing."""
    wide: set[Value] = set(graph.inputs.values())
    carriers = []
    for node in graph.nodes:
        floats = [value for value in node.inputs if value.dtype == FLOAT and value.const is None]
        counts = node.op == "Cast" and node.output.dtype == FLOAT and not exact_in_half(node.inputs[0])
        moves = node.op in traits.MOVING and has_floats(node) and (not floats or not wide.isdisjoint(floats))
        if node in kept or counts or moves:
            wide.update(node.outputs)
        if counts or moves:
            carriers.append(node)
    found = set(kept)
    for node in reversed(carriers):
        if any(graph.is_output(value) or not found.isdisjoint(graph.uses(value)) for value in node.outputs):
            found.add(node)
    return found


def _overflowing(graph: Graph, spans: Spans, masked: Collection[Value]) -> list[Hazard]:
    """A native normalisation keeps its statistics in FP32 by itself."""
    found = overflowing(graph, spans, masked)
    return [
        each for each in found if each.node.op not in traits.NORMALISING or each.value.node is each.node or each.certain
    ]


def _around(graph: Graph, hazards: Sequence[Hazard]) -> Reasons:
    """The nodes that make or read these tensors."""
    reasons = {hazard.node: hazard.reason for hazard in reversed(hazards)}
    for hazard in hazards:
        if hazard.value.const is None:
            for use in graph.uses(hazard.value):
                reasons.setdefault(use, f"it reads a tensor that ranges from {hazard.span}")
    return reasons


def _search(nodes: Sequence[Node], passes: Callable[[set[Node]], bool], trials: int) -> set[Node]:
    """A few of `nodes` that suffice. From all of them, stretches return to FP16, the costliest first."""
    kept = set(nodes)
    groups = [[node for node in nodes if (node.op in traits.HEAVY) == heavy] for heavy in (True, False)]
    queue = [(-sum(map(work, group)), number, group) for number, group in enumerate(groups) if group]
    heapq.heapify(queue)
    for number in range(1, trials + 1):
        if not queue:
            break
        *_, group = heapq.heappop(queue)
        if passes(kept.difference(group)):
            kept.difference_update(group)
        elif middle := len(group) // 2:
            for side, half in enumerate((group[:middle], group[middle:])):
                heapq.heappush(queue, (-sum(map(work, half)), 2 * number + side, half))
    return kept


def _report(graph: Graph, kept: Collection[Node], reasons: Reasons, journal: Journal) -> None:
    listed = {(node.origin, reasons[node]): node for node in reversed(graph.nodes) if node in reasons}
    for (origin, reason), node in reversed(listed.items()):
        journal.rewrites.append(Rewrite("precision", origin, node.op.rpartition("::")[2], "keep_fp32", reason))
    computing = [node for node in graph.nodes if has_floats(node) and node.op not in traits.MOVING]
    wide = [node for node in computing if node in kept]
    if wide:
        share = sum(map(work, wide)) / max(sum(map(work, computing)), 1)
        text = f"{len(wide)} of {len(computing)} float operators stay in FP32, with {share:.1%} of the arithmetic"
        if share > 0.5:
            journal.warn(f"FP16 was asked for, but {text}: expect little gain over FP32")
        else:
            journal.note(text)
    elif not computing and any(map(has_floats, kept)):
        journal.note("the graph does no float arithmetic, so its numbers pass through in FP32")


def _by_ranges(
    graph: Graph, capabilities: Capabilities, opset: int, evidence: Evidence, journal: Journal
) -> tuple[Reasons, Attempt, float]:
    """What the operators and the ranges of the tensors ask for; the attempt with that; and FP32's own error."""
    reasons, masked = required(graph, capabilities, opset), masked_tensors(graph)
    if evidence.verified:
        reasons = evidence.verified.fp32_reasons(graph) | reasons

    def run(extra: Iterable[Node] = (), *, ranges: bool = False) -> Attempt:
        return attempt(graph, evidence, with_moves(graph, {*reasons, *extra}), ranges=ranges)

    best = run(ranges=True)
    if best.is_plain and not _overflowing(graph, best.spans, masked):
        return reasons, best, 0.0
    spans, floor = baseline(graph, evidence)
    if risky := _around(graph, _overflowing(graph, spans, masked)):
        reasons |= risky
        best = run()
    faint = [each for each in vanishing(graph, spans) if not {each.node, *graph.uses(each.value)} <= reasons.keys()]
    trial, risky = best, _around(graph, faint)
    if faint and (best.error_over_tolerance > goal(floor, ACCEPT) or reaches_output(graph, faint)):
        trial = run(risky)
    if trial.error_over_tolerance < best.error_over_tolerance * 0.9:
        return reasons | risky, trial, floor
    mention_faint(graph, faint, journal)
    return reasons, best, floor


def _cheap_choices(graph: Graph) -> Iterator[set[Node]]:
    """Nothing; the first layers, whose errors all others amplify; those and the statistics; twice the budget."""
    budget = _FP32_BUDGET * sum(map(work, graph.nodes))
    statistics = {node for node in graph.nodes if node.op in traits.NORMALISING | {"ReduceMean", "Softmax"}}
    yield set()
    for share, others in ((1, set()), (0.6, set()), (1, statistics), (2, set())):
        spent = itertools.accumulate(map(work, graph.nodes), initial=sum(map(work, others)))
        first = [
            node
            for node, total in zip(graph.nodes, itertools.islice(spent, 1, None), strict=True)
            if total <= share * budget
        ]
        if first:
            yield {node for node in (*first, *others) if has_floats(node)}


def _within_budget(
    graph: Graph, kept: Collection[Node], evidence: Evidence, floor: float
) -> tuple[set[Node], Attempt] | None:
    """For a large model, where FP32 costs real time: exact repairs and a few nodes, if they hold."""
    if sum(map(work, graph.nodes)) < _LARGE_MODEL:
        return None
    chosen, tried = balanced_operands(graph, kept, evidence), []
    for extra, balanced in itertools.product(_cheap_choices(graph), (True, False)):
        wide = with_moves(graph, {*kept, *extra})
        if balanced and chosen:
            tried.append((extra, attempt_balanced(graph, chosen, wide, evidence)))
        elif extra and not balanced:
            tried.append((extra, attempt(graph, evidence, wide, ranges=False)))
        if tried and tried[-1][1].error_over_tolerance <= goal(floor, ACCEPT):
            break
    best = min(tried, key=lambda each: each[1].error_over_tolerance, default=None)
    if best is None or not best[1].error_over_tolerance <= goal(floor, _BARELY):
        return None
    extra, trial = best
    if sum(map(work, extra)) > _FP32_BUDGET * sum(map(work, graph.nodes)):  # not all of them need to stay
        weights = chosen if trial.before_rounding else {}

        def run(nodes: set[Node]) -> Attempt:
            return attempt_balanced(graph, weights, with_moves(graph, {*kept, *nodes}), evidence)

        listed = [node for node in graph.nodes if node in extra]
        extra = _search(listed, lambda nodes: run(nodes).error_over_tolerance <= goal(floor, ACCEPT), _TRIMS)
        trial = dataclasses.replace(run(extra), before_rounding=trial.before_rounding)
    return extra, trial


def choose_fp32_nodes(
    graph: Graph, capabilities: Capabilities, opset: int, evidence: Evidence, journal: Journal
) -> Attempt:
    if evidence.all_in_fp32:
        reasons = dict.fromkeys(filter(has_floats, graph.nodes), _DRIFT)
        _report(graph, reasons, reasons, journal)
        return attempt(graph, evidence, reasons, ranges=False)
    reasons, best, floor = _by_ranges(graph, capabilities, opset, evidence, journal)

    def holds(trial: Attempt, limit: float) -> bool:
        return (
            trial.error_over_tolerance <= limit and error_when_fused(trial.graph, evidence, trial.fp32_nodes) <= limit
        )

    if best.error_over_tolerance > goal(floor, _CLEAR) and not holds(best, goal(floor, ACCEPT)):
        if (cheap := _within_budget(graph, reasons, evidence, floor)) and holds(cheap[1], 1):
            extra, best = cheap
            reasons = dict.fromkeys(extra, _DRIFT) | reasons
            _report(graph, with_moves(graph, reasons), reasons, journal)
            if best.before_rounding:
                note_balanced(sum(node.op == "Conv" and node not in reasons for node in graph.nodes), journal)
            return best

        def run(extra: Iterable[Node] = ()) -> Attempt:
            return attempt(graph, evidence, with_moves(graph, {*reasons, *extra}), ranges=False)

        free = [
            node for node in graph.nodes if has_floats(node) and node not in reasons and node.op not in traits.MOVING
        ]
        trials = affordable_trials(graph, evidence)
        reasons |= dict.fromkeys(_search(free, lambda kept: holds(run(kept), goal(floor)), trials), _DRIFT)
        best = run()
    _report(graph, best.fp32_nodes, reasons, journal)
    return balance(best, evidence, journal)


def fp16_beside_int8(
    quantised: Graph, capabilities: Capabilities, opset: int, evidence: Evidence, journal: Journal
) -> Attempt | None:
    """The rest of a graph with Q/DQ pairs in FP16, unless that takes it past the tolerance."""
    if evidence.all_in_fp32 or (evidence.verified and not evidence.verified.has_half):
        return None
    notes = Journal()
    reasons, _, _ = _by_ranges(quantised, capabilities, opset, evidence, notes)
    for pair in quantised.nodes * 2:  # a cast between a pair and a reader would keep that from running in int8
        if pair.op == "DequantizeLinear":
            group = [pair, *quantised.uses(pair.output), *(value.node for value in pair.inputs if value.node)]
            if reason := next((reasons[node] for node in group if node in reasons), None):
                reasons = dict.fromkeys(group, reason) | reasons
    trial = attempt(quantised, evidence, with_moves(quantised, reasons), ranges=False)
    if not trial.error_over_tolerance <= 1:
        return None
    journal.extend(notes)
    _report(quantised, trial.fp32_nodes, reasons, journal)
    return trial
