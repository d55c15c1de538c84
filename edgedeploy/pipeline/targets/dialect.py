"""What a recipe's target can give, before any model is read."""

from __future__ import annotations

from edgedeploy.passes.lower import Dialect
from edgedeploy.passes.rules.user import load_rules
from edgedeploy.pipeline.targets.recipes import Resolved
from edgedeploy.recipe.schema import Range
from edgedeploy.support.errors import ModelError


def dialect_of(recipe: Resolved) -> Dialect:
    capabilities, settings = recipe.backend.capabilities(recipe.options), recipe.settings
    opset = min(capabilities.opset, settings.opset or capabilities.opset)
    return Dialect(capabilities, opset, load_rules(settings.rules))


def _is_range(size: object) -> bool:
    return isinstance(size, Range) and size.min < size.max


def target_refusal(recipe: Resolved) -> ModelError | None:
    """For what the recipe asks and the target cannot give."""
    capabilities, settings = recipe.backend.capabilities(recipe.options), recipe.settings
    section = f"targets.{recipe.backend.name}"
    if reason := capabilities.refused_precisions.get(settings.precision):
        message = f"{capabilities.name} cannot run {settings.precision}: {reason}"
        return ModelError("unsupported-precision", message, f"set {section}.precision to fp16")
    if settings.locate and recipe.profile.facts.get("stereo") is False:
        message = f"`locate` needs depth, and {recipe.profile.name} has no stereo cameras"
        return ModelError("no-stereo", message, "remove locate, or choose a target that has them")
    ranged = [("`batch`", "batch")] if _is_range(settings.batch) else []
    for name, entry in settings.inputs.items():
        if any(map(_is_range, entry.shape or ())):
            ranged.append((f"input '{name}'", f"inputs.{name}.shape"))
    if ranged and not capabilities.ranges:
        what, key = ranged[0]
        hint = f"choose one size for this target: set {section}.{key} in the recipe, or pass --set {key}=..."
        return ModelError("dynamic-shape", f"{capabilities.name} needs fixed shapes, but {what} has a range", hint)
    return None
