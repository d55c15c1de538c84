"""Gathers what a build is held against: the samples, the source's outputs for them, and the policy."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Sequence

from edgedeploy.contracts.manifest import Check
from edgedeploy.graph import Graph, Tensors
from edgedeploy.graph.core import with_subgraphs
from edgedeploy.graph.kernels import CannotRun
from edgedeploy.graph.runner import Runner
from edgedeploy.passes.legalise.quantised import dequantise
from edgedeploy.passes.lower import Lowered
from edgedeploy.passes.nms.caps import warn_of_reached_caps
from edgedeploy.pipeline import ports
from edgedeploy.pipeline.reference import reference_for
from edgedeploy.pipeline.values import Context, Model
from edgedeploy.recipe.schema import Settings
from edgedeploy.samples.load import Samples, load_samples
from edgedeploy.samples.state import with_state
from edgedeploy.samples.trials import with_trials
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


def samples_for(settings: Settings, model: Model, journal: Journal) -> Samples:
    graph = model.normalised.graph
    inputs = {name: value for name, value in graph.inputs.items() if name not in model.state}
    samples = load_samples(settings, inputs, model.normalised.ranges, model.images, journal, graph)
    samples = with_state(samples, model.state, model.graph) if model.state else samples
    return samples if samples.real else with_trials(samples, model.graph, journal)


def examine_lowering(context: Context, model: Model, lowered: Lowered) -> tuple[Subject, list[Check]]:
    """Gathers the evidence, and holds the lowered graph against it in FP32."""
    subject, rewrites = _subject(context, model, lowered), context.earlier.rewrites
    if model.unedited:
        subject = _with_the_recipes_nms(subject, model.unedited, context.settings)
    detections = lowered.rewritten.detections
    capped = warn_of_reached_caps(detections.graph, detections.caps, subject.feeds, context.journal)
    require_evidence(subject, context.journal)
    outputs = levels.run_lowered(subject, rewrites)
    if context.plan.source.kind == "onnx" and not model.unedited and failures(judge_in_fp32(subject, "", outputs)):
        subject = _with_second_opinion(context, model, subject, outputs)
    try:
        checks = levels.check_lowered(subject, outputs, rewrites, model.normalised.batch_doubt)
    except ModelError as error:
        is_unexplained = error.code == "mismatch" and not isinstance(error, RoundingMatters)
        raise (capped if capped and is_unexplained else error) from None
    if subject.policy.source_rounds:
        subject = dataclasses.replace(subject, judge=dataclasses.replace(subject.judge, in_float=subject.in_float))
    return subject, checks


def _policy(settings: Settings, model: Model, lowered: Lowered) -> Policy:
    has_quantised_nodes = any("Quantize" in node.op or "QLinear" in node.op for node in model.graph.nodes)
    return Policy(
        settings.precision,
        settings.tolerance,
        has_task=settings.task is not None,
        quantised_source=model.quantised,
        source_rounds=model.quantised or has_quantised_nodes or model.normalised.narrow_floats,
        integers_round=lowered.rewritten.integers_round,
        rounds_to_integers=any(node.op in ("Round", "Floor") for node in lowered.rewritten.in_float.nodes),
        rule_bound=lowered.rule_bound,
    )


def _require_loops_to_end(graph: Graph, feeds: Sequence[Tensors]) -> None:
    """Our own runner gives up on an endless loop, where the source's runtime would not."""
    if any(node.op == "Loop" for node in with_subgraphs(graph.nodes)):
        with contextlib.suppress(CannotRun):
            runner = Runner(graph)
            for feed in feeds:
                runner(feed)


def _subject(context: Context, model: Model, lowered: Lowered) -> Subject:
    plan, settings = context.plan, context.settings
    samples = samples_for(settings, model, context.journal)
    feeds = Lazy(lambda sample: sample.feed, samples.items)
    _require_loops_to_end(model.graph, feeds)
    reference = reference_for(plan, context.workspace, model.normalised, samples)
    policy, sets = _policy(settings, model, lowered), find_sets(model.graph)
    judge = Judge.under(policy, sets, settings.task, ports.source_inputs(model))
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
        second = reference_for(context.plan, context.workspace, model.normalised, subject.samples, second_opinion=True)
        other = dataclasses.replace(subject, reference=second)
        if not failures(judge_in_fp32(other, "", outputs)):
            first = subject.reference.runtime
            context.journal.note(f"{first} and ONNX's reference disagree on the source; the reference is used")
            return other
    return subject
