"""What a build that is lowered again takes over from the one that was verified."""

from __future__ import annotations

from edgedeploy.graph.export import is_named_after
from edgedeploy.graph.load import load
from edgedeploy.passes.precision.verified import Verified
from edgedeploy.pipeline.plan import Plan
from edgedeploy.pipeline.values import Model


def verified_choices(plan: Plan, model: Model) -> Verified | None:
    """The plan's source is portable.onnx, in the folder of that build."""
    if plan.like is None:
        return None
    custom_ops = {**model.custom_ops, **plan.recipe.backend.custom_ops()}
    graph = load(plan.source.path.with_name("model.onnx"), custom_ops, verbatim=True)
    reasons = {each.node: each.reason for each in plan.like.rewrites if each.rule == "keep_fp32"}
    names = {node.origin for node in model.graph.nodes}
    in_fp32 = {name: reason for origin, reason in reasons.items() for name in names if is_named_after(name, origin)}
    return Verified(graph, in_fp32, has_half=plan.like.float_precision == "fp16")
