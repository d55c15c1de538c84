"""Declares rules, and finds those for a node."""

from __future__ import annotations

import importlib
import pkgutil
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from edgedeploy.graph import Builder, Node, Result, schemas
from edgedeploy.graph.trace import function_body

Function = Callable[[Builder, Node], Result]

ANY = "*"  # in place of an operator's name: a rule that may suit every operator


@dataclass(frozen=True, eq=False)
class Rule:
    name: str
    ops: tuple[str, ...]
    apply: Function
    bound: float = 0.0
    cost: int = 0

    def __call__(self, op: Builder, node: Node) -> Result:
        return self.apply(op, node)


def rule(*ops: str, bound: float = 0.0, cost: int = 0) -> Callable[[Function], Rule]:
    """Declares that a function gives the same outputs as a node of these operators. It raises Decline if it cannot.

    An operator outside the standard is named `domain::Op`. `bound` is the relative error of an approximation.
    The legaliser tries rules by rising `cost`, then in the order of their file, and keeps the first whose
    result can be made legal. The standard's own decomposition has cost 5.
    """
    return lambda function: Rule(function.__name__, ops, function, bound, cost)


STANDARD = Rule("standard_decomposition", (), function_body, cost=5)


def rules_in(namespace: dict[str, object]) -> list[Rule]:
    """The rules that a module defines itself."""
    found = [item for item in namespace.values() if isinstance(item, Rule)]
    return [item for item in found if item.apply.__module__ == namespace["__name__"]]


@cache
def built_in() -> dict[str, list[Rule]]:
    table = defaultdict(list)
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        for each in rules_in(vars(importlib.import_module(f"{__package__}.{module.name}"))):
            for op in each.ops:
                table[op].append(each)
    return dict(table)


@cache
def rules_for_op(op: str) -> list[Rule]:
    known = schemas.schema(op)
    has_body = known and (known.native.has_function or known.native.has_context_dependent_function)  # type: ignore[attr-defined]
    rules = [*built_in().get(op, ()), *built_in().get(ANY, ()), *([STANDARD] if has_body else [])]
    return sorted(rules, key=lambda each: each.cost)


@cache
def _decomposition(name: str, function: Function) -> Rule:
    return Rule(f"{name}_decomposition", (), function)


def rules_for(node: Node, extra: Sequence[Rule] = ()) -> list[Rule]:
    rules = [each for each in extra if node.op in each.ops or node.op.rpartition("::")[2] in each.ops]
    if node.custom and node.custom.decompose:
        rules.append(_decomposition(node.custom.name, node.custom.decompose))
    return [*rules, *rules_for_op(node.op)]
