"""Joins a backend's capabilities with the rules: applies rules until every node is legal."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from edgedeploy.graph import Axis, Builder, Decline, Graph, Node, Result, Value, rewrite
from edgedeploy.graph.builder import as_results
from edgedeploy.graph.core import show_dims
from edgedeploy.graph.downgrade import downgrade
from edgedeploy.passes.capabilities import Capabilities
from edgedeploy.passes.rules.registry import Rule, rules_for
from edgedeploy.support.errors import ModelError
from edgedeploy.support.journal import Journal, Rewrite

DEPTH = 24  # rules applied to the results of rules
REPEATS = 3  # of one rule among those


@dataclass(frozen=True)
class Obstacle:
    node: Node
    reason: str
    attempts: Sequence[str] = ()  # why each rule did not help
    cause: str | None = None  # for a dynamic tensor: the input or node where the axis became dynamic
    from_range: bool = False  # that axis follows from a range of an input's sizes, and not from values


@dataclass(frozen=True)
class Legalised:
    graph: Graph  # nodes with an obstacle are still in it
    rewrites: Sequence[Rewrite]
    obstacles: Sequence[Obstacle]  # with the nodes of the graph that was given


class _Illegal(Decline):
    def __init__(self, obstacle: Obstacle) -> None:
        super().__init__(f"it needs {obstacle.node.op}, but {obstacle.reason}")
        self.obstacle = obstacle


def _dynamic(node: Node, capabilities: Capabilities) -> Obstacle | None:
    for value in (*node.inputs, *node.outputs):
        if value.known_dims is None:
            first = value
            while first.node and (earlier := [v for v in first.node.inputs if v.known_dims is None]):
                first = earlier[0]
            cause = first.node.label if first.node else f"input '{first.name}'"
            return Obstacle(node, f"the rank of a tensor is not known after {cause}", cause=cause)
        for axis in value.dims:
            if isinstance(axis, Axis) and not (
                capabilities.data_dependent_shapes if axis.from_data else capabilities.ranges
            ):
                reason = f"{capabilities.name} needs fixed shapes, but a tensor is {show_dims(value.dims)}"
                reason += f"; the axis became dynamic at {axis.cause}"
                return Obstacle(node, reason, cause=axis.cause, from_range=not axis.from_data)
    return None


def find_obstacle(node: Node, capabilities: Capabilities, opset: int) -> Obstacle | None:
    if "::" in node.op and node.custom is None:
        return Obstacle(node, f"{node.op.lstrip(':')} is not a standard operator, and has no definition")
    if dynamic := _dynamic(node, capabilities):
        return dynamic
    try:
        reason = capabilities.obstacle(node)
        if reason is None:
            downgrade(node, opset)
    except Decline as declined:
        reason = str(declined)
    return None if reason is None else Obstacle(node, reason)


class _Legaliser(Builder):
    """Every node that it makes is legal: an illegal one is replaced as it is made, or the rule behind it fails."""

    def __init__(self, capabilities: Capabilities, opset: int, extra: Sequence[Rule]) -> None:
        super().__init__()
        self.capabilities = capabilities
        self.opset = opset
        self.extra = extra
        self.applying: list[Rule] = []
        self.applied: list[tuple[Rule, str]] = []
        self.permissive = False

    def accept(self, node: Node) -> tuple[Value, ...]:
        if self.permissive:
            return node.outputs
        obstacle = find_obstacle(node, self.capabilities, self.opset)
        if obstacle:
            rules, reason = rules_for(node, self.extra), obstacle.reason
        elif preference := self.capabilities.preference(node):
            rules, reason = [rule for rule in rules_for(node) if rule.name == preference[0]], preference[1]
        else:
            return node.outputs
        attempts = []
        for rule in rules:
            if len(self.applying) >= DEPTH or self.applying.count(rule) >= REPEATS:
                continue
            before = len(self.applied)
            self.applying.append(rule)
            try:
                results = _checked(rule, node, rule.apply(self, node))
                self.applied.insert(before, (rule, reason))
                return results
            except Decline as declined:
                del self.applied[before:]
                attempts.append(f"{rule.name}: {declined}")
            finally:
                self.applying.pop()
        if obstacle is None:
            return node.outputs
        raise _Illegal(replace(obstacle, attempts=attempts))


def _checked(rule: Rule, node: Node, result: Result) -> tuple[Value, ...]:
    results = []
    for old, new in zip(node.outputs, as_results(node, result), strict=True):
        if new is None:
            raise Decline(f"it does not give output {old.index} of {node.op}")
        if new.dtype != old.dtype or (old.is_static and new.known_dims != old.dims):
            raise ModelError(
                "broken-rule",
                f"the rule {rule.name} turned {old.dtype}{show_dims(old.known_dims)} at {node.label} "
                f"into {new.dtype}{show_dims(new.known_dims)}",
                "a rule must keep each output's type and shape",
            )
        results.append(new)
    return tuple(results)


def legalise(graph: Graph, capabilities: Capabilities, opset: int, extra: Sequence[Rule] = ()) -> Legalised:
    """`extra` are the user's rules, which are tried first."""
    op = _Legaliser(capabilities, opset, extra)
    rewrites: list[Rewrite] = []
    obstacles: list[Obstacle] = []

    def visit(_: Builder, node: Node) -> Result:
        old = node.output.node
        assert old is not None
        op.applied.clear()
        try:
            results = op.accept(node) if node is old else op.copy(node)
        except _Illegal as illegal:
            obstacles.append(replace(illegal.obstacle, node=old))
            op.permissive = True
            with op.unshared():
                results = node.outputs if node is old else op.copy(node)
            op.permissive = False
            return results
        if op.applied:
            first, reason = op.applied[0]
            bound = max(rule.bound for rule, _ in op.applied)
            rewrites.append(Rewrite("legalise", node.origin, node.op.rpartition("::")[2], first.name, reason, bound))
        return results

    return Legalised(rewrite(graph, visit, builder=op), rewrites, obstacles)


def require_legal(graph: Graph, legal: Graph, capabilities: Capabilities, opset: int, doing: str) -> None:
    """Holds a pass to its promise: from the `legal` graph it made `graph`, which is legal and has the same outputs."""

    def outputs(of: Graph) -> list[tuple[object, ...]]:
        return [(name, value.dtype, value.is_static and value.shape) for name, value in of.outputs.items()]

    known = set(legal.nodes)
    found = next(filter(None, (find_obstacle(n, capabilities, opset) for n in graph.nodes if n not in known)), None)
    if found or outputs(graph) != outputs(legal):
        fault = f"made {found.node.label} illegal: {found.reason}" if found else "changed the outputs' types or shapes"
        hint = "this is a fault in edgedeploy; please report it with the model"
        raise ModelError("broken-pass", f"{doing} for {capabilities.name} {fault}", hint)


def polished(legal: Graph, capabilities: Capabilities, opset: int, journal: Journal) -> Graph:
    graph = capabilities.polish(legal, journal)
    require_legal(graph, legal, capabilities, opset, "polishing")
    return graph
