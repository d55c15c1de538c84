"""Tells the user what stands in the way, and what to do about it."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from edgedeploy.passes.legalise.driver import Obstacle
from edgedeploy.support.errors import ModelError

SHOWN = 8


@dataclass(frozen=True)
class Blocker:
    node: str
    op: str
    reason: str
    action: str
    followers: int = 0  # later nodes that only fail because of this one


def _action(obstacle: Obstacle) -> str:
    node = obstacle.node
    name = node.op.rpartition("::")[2]
    if "::" in node.op and node.custom is None:
        return f"run `edgedeploy plugin new {shlex.quote(name)}`, and name the file that it writes in `custom_ops:`"
    if node.custom and not node.custom.decompose:
        return f"give {name} a decomposition into standard operators; this target cannot run it as a plugin"
    if obstacle.cause and obstacle.cause.startswith("input"):
        return f"give {obstacle.cause} a fixed shape"
    feeding = next((value.name for value in node.inputs if value.name and value.node), None)
    cut = f"cut the graph before it (outputs: [{feeding}])" if feeding else "cut the graph before it with `outputs:`"
    return cut if obstacle.cause else f"{cut}, or add a rule for {name} in a file that `rules:` names"


def blockers(obstacles: Sequence[Obstacle]) -> list[Blocker]:
    """One for each cause: the nodes behind a dynamic axis are counted with the first of them."""
    groups: dict[object, list[Obstacle]] = {}
    for obstacle in obstacles:
        groups.setdefault(obstacle.cause or obstacle.node.label, []).append(obstacle)
    found = []
    for first, *rest in groups.values():
        # A rule that got as far as making nodes tells more than one that is for another form of the operator.
        near = [attempt for attempt in first.attempts if ": it needs" in attempt or ": it would" in attempt]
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
