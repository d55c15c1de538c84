"""Gathers what a build is held against: the samples, the source's outputs for them, and the policy."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Sequence

from edgedeploy.contracts.manifest import Check
from edgedeploy.graph import Graph, Tensors
from edgedeploy.graph.kernels import CannotRun
from edgedeploy.passes.legalise.quantised import dequantise
from edgedeploy.passes.lower import Lowered
from edgedeploy.passes.nms.caps import warn_of_reached_caps
from edgedeploy.pipeline.steps import ports
from edgedeploy.pipeline.steps.reference import reference_for
from edgedeploy.pipeline.steps.values import Context, Decoded, Expected, Model
from edgedeploy.recipe.schema import Settings
from edgedeploy.support.errors import EdgeDeployError, ModelError
from edgedeploy.support.journal import Journal
from edgedeploy.support.spool import Lazy
from edgedeploy.verify import levels
from edgedeploy.verify.blame import REPORT, RoundingMatters
from edgedeploy.verify.fp32 import judge_in_fp32
from edgedeploy.verify.judge import Judge, describe, failures
from edgedeploy.verify.parts import find_parts
from edgedeploy.verify.policy import Policy
from edgedeploy.verify.ranking import ranks_of
from edgedeploy.verify.sets import find_sets
from edgedeploy.verify.subject import Subject
from edgedeploy.verify.weakness import require_evidence


def examine_lowering(
    context: Context, model: Model, decoded: Decoded, lowered: Lowered, expected: Expected
) -> tuple[Subject, list[Check]]:
    """Gathers the evidence, and holds the lowered graph against it in FP32."""
    subject, rewrites = _subject(context, model, decoded, lowered, expected), context.earlier.rewrites
    if model.unedited:
        subject = _with_the_recipes_nms(subject, model.unedited, context.settings)
    capped = warn_of_reached_caps(lowered.rewritten.detections.graph, subject.caps, subject.feeds, context.journal)
    require_evidence(subject, context.journal)
    outputs = levels.run_lowered(subject, rewrites)
    checks = judge_in_fp32(subject, levels.LOWERED, outputs)
    if context.plan.source.kind == "onnx" and not model.unedited and failures(checks):
        subject = _with_second_opinion(context, model, subject, outputs)
        checks = judge_in_fp32(subject, levels.LOWERED, outputs)
    try:
        checks = levels.check_lowered(subject, outputs, checks, rewrites, model.normalised.batch_doubt)
    except ModelError as error:
        is_unexplained = error.code == "mismatch" and not isinstance(error, RoundingMatters)
        raise (capped if capped and is_unexplained else error) from None
    if subject.policy.source_rounds:
        subject = dataclasses.replace(subject, judge=dataclasses.replace(subject.judge, in_float=subject.in_float))
    return subject, checks


def _policy(context: Context, model: Model, lowered: Lowered, samples_are_real: bool) -> Policy:
    settings = context.settings
    has_quantised_nodes = any("Quantize" in node.op or "QLinear" in node.op for node in model.graph.nodes)
    rounds = model.quantised or has_quantised_nodes or model.normalised.narrow_floats
    may_read = model.quantised or "judge_what_is_read" in context.fallbacks
    return Policy(
        settings.precision,
        settings.tolerance,
        has_task=settings.task is not None,
        quantised_source=model.quantised,
        source_rounds=rounds,
        by_reading=may_read and settings.task is not None and samples_are_real,
        integers_round=lowered.rewritten.integers_round,
        rounds_to_integers=any(node.op in ("Round", "Floor") for node in lowered.rewritten.in_float.nodes),
        rule_bound=lowered.rule_bound,
    )


def _subject(context: Context, model: Model, decoded: Decoded, lowered: Lowered, expected: Expected) -> Subject:
    plan, samples, reference = context.plan, expected.samples, expected.reference
    feeds, joined = Lazy(lambda sample: sample.feed, samples.items), ports.decoded_ports(model, decoded, lowered)
    policy, sets = _policy(context, model, lowered, samples.real), find_sets(model.graph)
    judge = Judge.under(policy, sets, decoded.task, ports.source_inputs(model))
    trials = [] if samples.real else [sample.trial for sample in samples.items]
    judge = dataclasses.replace(judge, parts=find_parts(lowered.rewritten.in_float), trials=trials)
    with contextlib.suppress(CannotRun):  # the verification reports that
        judge = dataclasses.replace(judge, ranks=ranks_of(model.graph, sets, feeds))
    return Subject(
        source=model.graph,
        read_by="normalise" if plan.source.kind == "onnx" else "import",
        lowered=lowered,
        samples=samples,
        reference=reference,
        graph_inputs=ports.graph_inputs(model, lowered),
        source_outputs=ports.source_outputs(model, reference.outputs[0]),
        decoded=joined,
        policy=policy,
        judge=judge,
    )


def _with_the_recipes_nms(subject: Subject, unedited: Graph, settings: Settings) -> Subject:
    """No runtime has the model with those limits. So our graph, once it agrees with the source, stands for it."""
    original = dataclasses.replace(
        subject, judge=dataclasses.replace(subject.judge, sets=find_sets(unedited), ranks=())
    )
    rounds = subject.policy.source_rounds  # then its scores tie, and a short list would be a matter of chance
    try:
        whole = dequantise(unedited, Journal()) if rounds else unedited
        failed = failures(judge_in_fp32(original, "", original.run_whole(whole)))
        outputs = subject.in_float if rounds else subject.run_whole(subject.source)
    except CannotRun as error:
        raise ModelError("no-reference", f"the source does not run: {error}", "check the samples") from None
    if failed:
        message = f"verification failed: {describe(failed[0])}; the step '{subject.read_by}' introduced it"
        raise ModelError("mismatch", message, REPORT)
    limits = " and ".join(f"nms.{key} {value:g}" for key, value in settings.nms.edits.items())
    reference = dataclasses.replace(
        subject.reference, runtime=f"{subject.reference.runtime}, with {limits}", outputs=outputs
    )
    return dataclasses.replace(subject, reference=reference)


def _with_second_opinion(context: Context, model: Model, subject: Subject, outputs: Sequence[Tensors]) -> Subject:
    """Where ONNX's reference sides with the lowered graph's `outputs`, ONNX Runtime is the one that is wrong."""
    with contextlib.suppress(EdgeDeployError):
        second = reference_for(model, context.workspace, subject.samples, second_opinion=True)
        other = dataclasses.replace(subject, reference=second)
        if not failures(judge_in_fp32(other, "", outputs)):
            first = subject.reference.runtime
            context.journal.note(f"{first} and ONNX's reference disagree on the source; the reference is used")
            return other
    return subject
