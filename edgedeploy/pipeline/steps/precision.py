"""The step `precision`: repairs and rounds the lowered graph, and holds each stage against the reference."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from functools import partial

from edgedeploy.graph.export import is_named_after
from edgedeploy.graph.kernels import CannotRun
from edgedeploy.graph.load import load
from edgedeploy.passes.precision import Evidence, apply_precision
from edgedeploy.passes.precision.emulate import emulate
from edgedeploy.passes.precision.verified import Verified
from edgedeploy.pipeline.plan import Plan
from edgedeploy.pipeline.steps.artifact import precompiled
from edgedeploy.pipeline.steps.evidence import examine_lowering
from edgedeploy.pipeline.steps.publish import STORED_FRAMES, STORED_SAMPLES
from edgedeploy.pipeline.steps.values import Context, Decoded, Expected, Model, Placed, Rounded
from edgedeploy.samples.load import Sample
from edgedeploy.support.journal import largest_bound
from edgedeploy.support.threads import beside
from edgedeploy.verify import levels

HELD_OUT_ONE_IN = 3  # of the samples of an int8 build


def _verified_choices(plan: Plan, model: Model) -> Verified | None:
    """What a build that is lowered again takes over. Its source is portable.onnx, in the verified build's folder."""
    if plan.like is None:
        return None
    custom_ops = {**model.custom_ops, **plan.recipe.backend.custom_ops()}
    graph = load(plan.source.path.with_name("model.onnx"), custom_ops, verbatim=True)
    reasons = {each.node: each.reason for each in plan.like.rewrites if each.rule == "keep_fp32"}
    names = {node.origin for node in model.graph.nodes}
    in_fp32 = {name: reason for origin, reason in reasons.items() for name in names if is_named_after(name, origin)}
    return Verified(graph, in_fp32, has_half=plan.like.float_precision == "fp16")


def _divided(samples: Sequence[Sample]) -> tuple[list[int], Sequence[int]]:
    """Those that calibrate, and those that are held out. A batch that is filled up with others' rows is neither."""
    fresh = [index for index, each in enumerate(samples) if not each.repeats]
    held_out = fresh[1::HELD_OUT_ONE_IN]
    return [index for index in (fresh if held_out else range(len(samples))) if index not in held_out], held_out


def _rounded(context: Context, model: Model, decoded: Decoded, placed: Placed, expected: Expected) -> Rounded:
    """The lowered graph must hold on the samples in FP32 before anything is rounded."""
    dialect, lowered, precision = placed.dialect, placed.lowered, context.settings.precision
    subject, checks = examine_lowering(context, model, decoded, lowered, expected)
    if not dialect.capabilities.has_int64:
        levels.require_32_bits_to_do(subject, dialect.capabilities.name)
    verified = _verified_choices(context.plan, model)
    calibrating, held_out = _divided(subject.samples.items) if precision == "int8" and not verified else (None, ())
    distance = partial(levels.distance_from_source, subject, held_out=held_out)
    miss, all_in_fp32 = partial(levels.first_miss, subject, held_out=held_out), "all_in_fp32" in context.fallbacks
    evidence = Evidence(
        subject.prepared,
        subject.samples.real,
        distance,
        miss,
        verified,
        all_in_fp32,
        context.settings.calibration,
        calibrating,
        len(held_out),
    )
    try:
        result = apply_precision(
            lowered.device, dialect.capabilities, dialect.opset, precision, evidence, context.journal, dialect.rules
        )
        typed = dialect.capabilities.typed
        emulation = emulate(
            result.graph, "fp16" if result.fp16_beside_int8 else precision, typed=typed, fp32_nodes=result.fp32_nodes
        )
        repaired = result.before_rounding or result.graph
        if repaired is not lowered.device and precision == "fp16":
            checks += levels.check_repairs(subject, repaired, largest_bound(context.journal.rewrites))
        outputs = result.outputs or subject.run_device(emulation)
        checks += levels.check_precision(subject, emulation, outputs, held_out)
    except CannotRun as error:
        message = f"verification failed: in {precision.upper()}, {error}; the step 'precision' introduced it"
        raise levels.PrecisionLoss(
            "precision-loss", message, "cut the graph before that node with `outputs:`"
        ) from None
    most = STORED_FRAMES if decoded.task and model.images else 1
    most = STORED_SAMPLES if context.recipe.backend.lowers_again else most
    return Rounded(dialect, result, subject, tuple(checks), levels.representative_samples(subject, outputs, most))


def choose_precision(context: Context, model: Model, decoded: Decoded, placed: Placed, expected: Expected) -> Rounded:
    with beside(partial(precompiled, context, model, placed)) as job:
        return dataclasses.replace(_rounded(context, model, decoded, placed, expected), job=job())
