"""Finds the first tensor at which two graphs part ways."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from edgedeploy.graph import Graph, Node, Tensors, Value
from edgedeploy.graph.kernels import CannotRun
from edgedeploy.graph.runner import Runner
from edgedeploy.journal import Rewrite
from edgedeploy.verify.judge import relative_error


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
            if a.size == b.size and relative_error(a, b.reshape(a.shape)) > tolerance:
                return before[name].node
    return None


def culprit(node: Node | None, rewrites: Sequence[Rewrite]) -> str:
    if node is None:
        return ""
    rules = list(dict.fromkeys(each.rule for each in rewrites if each.node == node.origin))
    return f", at {node.label}" + (f", which {' and '.join(rules)} rewrote" if rules else "")
