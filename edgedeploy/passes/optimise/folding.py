"""A fold replaces one node and what it absorbs. This applies a table of them."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from edgedeploy.graph import Builder, Graph, Node, Result, Value, rewrite
from edgedeploy.support.journal import Journal, Rewrite

Record = Callable[[Node, str, str], None]  # the node, the rewrite's name, its reason


def recorder(journal: Journal, step: str) -> Record:
    return lambda node, name, reason: journal.rewrites.append(Rewrite(step, node.origin, node.op, name, reason))


class Site:
    """A node that a fold looks at, in a graph that is being rewritten."""

    def __init__(self, op: Builder, node: Node, readers: Mapping[Value, int]) -> None:
        self.op = op
        self.node = node
        self._readers = readers

    def readers(self, value: Value) -> int:
        """How many nodes and outputs read it, counted up to 3."""
        return self._readers.get(value, 1)

    def sole_source(self, value: Value, *ops: str) -> Node | None:
        """The node that makes `value`, if it is one of `ops` and nothing else reads it, so that it can be absorbed."""
        return value.made_by(*ops) if self.readers(value) == 1 else None


Fold = Callable[[Site], Result | None]


def apply_folds(graph: Graph, folds: Mapping[str, tuple[Fold, ...]], record: Record) -> Graph:
    """One sweep. The first line of a fold's docstring is the reason that the journal gives."""
    readers: dict[Value, int] = {}

    def visit(op: Builder, node: Node) -> Result | None:
        old = node.output.node
        assert old is not None
        for before, now in zip(old.inputs, node.inputs, strict=True):
            uses = graph.uses(before)
            count = len(set(uses)) + graph.is_output(before) if len(uses) < 3 else 3
            readers[now] = max(readers.get(now, 0), count)
        if node.op not in folds or any(value.known_dims is None for value in (*node.inputs, *node.outputs)):
            return None
        for fold in folds[node.op]:
            if (result := fold(Site(op, node, readers))) is not None:
                record(node, fold.__name__, (fold.__doc__ or "").partition("\n")[0])
                return result
        return None

    return rewrite(graph, visit) if any(node.op in folds for node in graph.nodes) else graph
