"""Tells the user what stands in the way, and what to do about it."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from edgedeploy.graph.core import Node, ancestors
from edgedeploy.passes.legalise.driver import Obstacle
from edgedeploy.support.errors import ModelError, cut_hint

SHOWN = 8
_FEW_NUMBERS = 8  # an input with more is data, and not a setting


@dataclass(frozen=True)
class Blocker:
    node: str
    op: str
    reason: str
    action: str
    followers: int = 0  # later nodes that only fail because of this one


def _steering_inputs(node: Node) -> list[str]:
    """The inputs of a few numbers, such as a ratio, from which alone an operand of the node is computed."""
    for operand in node.inputs:
        read = dict.fromkeys((operand, *(value for each in ancestors([operand]) for value in each.inputs)))
        roots = [value for value in read if value.node is None and value.const is None]
        if roots and all(value.is_static and value.size <= _FEW_NUMBERS for value in roots):
            return [value.name for value in roots]
    return []


def _action(obstacle: Obstacle) -> str:
    node = obstacle.node
    name = node.op.rpartition("::")[2]
    cut = cut_hint(list(dict.fromkeys(value.name for value in node.inputs if value.name and value.node)))
    if "::" in node.op and node.custom is None:
        command = f"edgedeploy plugin new {shlex.quote(name)} --model FILE.onnx"
        return f"define {name} with edgedeploy.custom.define, which `{command}` outlines for you; or {cut}"
    if node.custom and not node.custom.decompose:
        return f"give {name} a decomposition into standard operators; this target cannot run it as a plugin"
    if node.custom:
        return f"correct the decomposition of {name}"
    if obstacle.cause and obstacle.cause.startswith("input"):
        return f"give {obstacle.cause} a fixed shape"
    if obstacle.cause and (steering := _steering_inputs(node)):
        flags = " ".join(f"--set {shlex.quote(f'inputs.{each}.value=VALUE')}" for each in steering)
        return f"the shape follows from {', '.join(map(repr, steering))}, so freeze that: pass {flags}"
    return cut if obstacle.cause else f"{cut}, or add a rule for {name} in a file that `rules:` names"


def blockers(obstacles: Sequence[Obstacle]) -> list[Blocker]:
    """One for each cause: the nodes behind a dynamic axis are counted with the first of them."""
    groups: dict[object, list[Obstacle]] = {}
    for obstacle in obstacles:
        groups.setdefault(obstacle.cause or obstacle.node.label, []).append(obstacle)
    found = []
    for first, *rest in groups.values():
        # A rule that got as far as making nodes tells more than one that is for another form of the operator.
        near = [attempt for attempt in first.attempts if first.node.custom or re.search(": it (needs|would)", attempt)]
        tried = f" (tried {'; '.join(near[:2])})" if near and not first.cause else ""
        followers = len({each.node.origin for each in rest} - {first.node.origin})
        op = first.node.op.rpartition("::")[2]
        found.append(Blocker(first.node.origin, op, first.reason + tried, _action(first), followers))
    return found


def refusal(target: str, found: Sequence[Blocker], no_split: str) -> ModelError:
    lines = [f"{target} cannot run {len(found)} node{'s' * (len(found) > 1)} of this model:"]
    for each in found[:SHOWN]:
        more = f", and {each.followers} nodes follow from it" if each.followers else ""
        lines.append(f"  - node '{each.node}' ({each.op}): {each.reason}{more}")
    if len(found) > SHOWN:
        lines.append(f"  - and {len(found) - SHOWN} more, which `edgedeploy check` lists")
    lines.append(f"  The host cannot take over: {no_split}.")
    actions = list(dict.fromkeys(each.action for each in found))[:3]
    return ModelError("unsupported-operator", "\n".join(lines), "; ".join(actions))
