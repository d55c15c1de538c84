"""Finds the pass and the node that made a graph wrong."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from edgedeploy.graph import Graph, Node, Tensors, Value
from edgedeploy.graph.kernels import CannotRun
from edgedeploy.graph.runner import Runner
from edgedeploy.support.errors import ModelError
from edgedeploy.support.journal import Rewrite
from edgedeploy.verify.fp32 import judge_in_fp32
from edgedeploy.verify.judge import failures
from edgedeploy.verify.metrics import coarse_error
from edgedeploy.verify.policy import Level
from edgedeploy.verify.subject import Subject

REPORT = "this is a fault in edgedeploy or in a rule of your own; `outputs:` can cut the graph before that node"


class RoundingMatters(ModelError):
    """A source that rounds gives other results once its rounding is left out."""


def _is_right(subject: Subject, graph: Graph) -> bool:
    try:
        return not failures(judge_in_fp32(subject, "", subject.run_whole(graph)))
    except CannotRun:
        return False


def blame_lowering(subject: Subject, symptom: str, rewrites: Sequence[Rewrite]) -> ModelError:
    """Runs the graphs on the way until one is wrong."""
    lowered, feed, bound = subject.lowered, subject.feeds[0], subject.policy.bound(Level.REWRITES)
    way = [(subject.read_by, "reading the source", subject.source)]
    way += [("legalise", doing, graph) for doing, graph in lowered.rewritten.snapshots.items()]
    good: Graph | None = None
    for step, doing, graph in way:
        if graph is not good and not _is_right(subject, graph):
            node = first_divergence(good, feed, graph, feed, bound) if good else None
            where = f"the step '{step}' introduced it while {doing}{culprit(node, rewrites)}"
            break
        good = graph
    else:
        node = first_divergence(good, feed, lowered.device, subject.prepared[0], bound) if good else None
        step = "split" if node is None and lowered.host else "legalise"
        where = f"the step '{step}' introduced it{culprit(node, rewrites)}"
    hint, kind = REPORT, ModelError
    if (
        subject.policy.source_rounds
        and good in (None, subject.source)
        and not _is_right(subject, lowered.rewritten.in_float)
    ):
        samples = "" if subject.samples.real else "set `samples:` to real inputs, on which that matters less; "
        hint = f"the source rounds as it computes, and a build does not: {samples}"
        hint += "convert the float model, or raise `tolerance:`"
        kind = RoundingMatters
    return kind("mismatch", f"verification failed against {subject.reference.runtime}: {symptom}; {where}", hint)


def _named(graph: Graph) -> dict[str, Value]:
    return {value.name: value for node in graph.nodes for value in node.outputs if value.name}


def first_divergence(good: Graph, good_feed: Tensors, bad: Graph, bad_feed: Tensors, tolerance: float) -> Node | None:
    """The node of `good` whose result is the first to differ in `bad`, among the tensors that both still name."""
    before, after = _named(good), _named(bad)
    common = [name for name in before if name in after]
    with contextlib.suppress(CannotRun):
        want = Runner(good, [before[name] for name in common]).values(good_feed)
        have = Runner(bad, [after[name] for name in common]).values(bad_feed)
        for name in common:
            a, b = want[before[name]], have[after[name]]
            if a.size == b.size and coarse_error(a, b.reshape(a.shape)) > tolerance:
                return before[name].node
    return None


def culprit(node: Node | None, rewrites: Sequence[Rewrite]) -> str:
    if node is None:
        return ""
    rules = list(dict.fromkeys(each.rule for each in rewrites if each.node == node.origin))
    return f", at {node.label}" + (f", which {' and '.join(rules)} rewrote" if rules else "")
