"""The steps of a Plan. Each is a function from the results of earlier steps to a frozen value."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np

from edgedeploy import sources
from edgedeploy.contracts.folder import DETECTIONS, BuildFolder
from edgedeploy.graph import Graph
from edgedeploy.graph.export import export
from edgedeploy.graph.kernels import CannotRun
from edgedeploy.passes.handover import Form
from edgedeploy.passes.legalise.obstacles import blockers, refusal
from edgedeploy.passes.lower import place, rewrite_for
from edgedeploy.passes.nms.placement import ON_THE_DEVICE
from edgedeploy.passes.precision import Evidence, apply_precision
from edgedeploy.passes.precision.emulate import emulate
from edgedeploy.pipeline.backend import CompileJob
from edgedeploy.pipeline.evidence import examine_lowering
from edgedeploy.pipeline.folder import STORED_SAMPLES, write_folder
from edgedeploy.pipeline.model import model_of
from edgedeploy.pipeline.plan import import_request
from edgedeploy.pipeline.ports import ports_of
from edgedeploy.pipeline.recognised import auto_advice, detections_of_the_whole
from edgedeploy.pipeline.relowering import verified_choices
from edgedeploy.pipeline.target import dialect_of
from edgedeploy.pipeline.values import Artifact, Context, Legal, Model, OnnxSource, Placed, Rounded
from edgedeploy.recipe.schema import Settings
from edgedeploy.sources.values import TENSORFLOW_KINDS
from edgedeploy.support.errors import EdgeDeployError, ModelError
from edgedeploy.support.journal import largest_bound
from edgedeploy.support.progress import progress
from edgedeploy.support.spool import Lazy
from edgedeploy.verify import levels


def import_source(context: Context) -> OnnxSource:
    plan, request = context.plan, import_request(context.plan.recipe)

    def convert(folder: Path) -> None:
        imported = sources.import_model(plan.source, request, folder)
        (folder / "imported.json").write_text(json.dumps(dataclasses.asdict(imported)))

    if plan.source.kind == "onnx":  # there is nothing to store
        path, imported = plan.source.path, sources.import_model(plan.source, request, context.workspace.scratch())
    else:
        folder = context.workspace.stored(plan.key("import"), convert)
        imported = sources.Imported(**json.loads((folder / "imported.json").read_text()))
        path = folder / str(imported.model)
    for note in imported.notes:
        context.journal.note(note)
    return OnnxSource(path, imported)


def normalise_model(context: Context, source: OnnxSource) -> Model:
    plan = context.plan
    progress(f"normalising {plan.name}")
    try:
        model = model_of(source, plan.recipe, context.journal, plan.stand_in)
    except EdgeDeployError as error:
        if error.code == "dynamic-shape" and (advice := auto_advice(plan, source)):
            error.hint = f"{error.hint}; {advice}"
        raise
    if plan.source.kind in TENSORFLOW_KINDS and all(value.const is not None for value in model.graph.outputs.values()):
        raise _only_constants(plan.source.path)
    return model


def _only_constants(path: Path) -> ModelError:
    """An ONNX file may be such by design, as where it computes only with shapes."""
    nearby = sorted(file for folder in (path, path.parent) if folder.is_dir() for file in folder.glob("*.tflite"))
    others = [file for file in nearby if file != path]
    hint = f"build {others[0]} instead" if others else "convert it with tf.lite.TFLiteConverter, and build the .tflite"
    message = (
        f"no output of {path.name} depends on an input. The Object Detection API's TFLite exporter writes such a "
        "SavedModel, in which only TFLite's converter fills in the detections"
    )
    return ModelError("constant-outputs", message, f"{hint}; or choose tensors before the constants with `outputs:`")


def legalise_model(context: Context, model: Model) -> Legal:
    plan, dialect, settings = context.plan, dialect_of(context.plan.recipe), context.settings
    progress(f"lowering {plan.name} for {dialect.capabilities.name}")
    form = plan.assumed.form
    if plan.keeps_rounding:
        context.journal.note(
            "the source's results depend on its own rounding, so the build rounds too, which is slower"
        )
    rewritten = rewrite_for(
        dialect,
        model.graph,
        settings.nms,
        context.journal,
        may_split=settings.split,
        reshape=(lambda graph: form_of(form, graph, model, settings).graph) if form else None,
        keeps_rounding=plan.keeps_rounding,
        may_shortlist=plan.may_shortlist,
    )
    return Legal(dialect, rewritten)


def form_of(name: str, graph: Graph, model: Model, settings: Settings) -> Form:
    """Raises Decline."""
    frame = next(iter(model.images.values()))
    return resolve_name(name)(graph, settings.task, (frame.width, frame.height))


def split_model(context: Context, legal: Legal) -> Placed:
    lowered = place(legal.dialect, legal.rewritten, context.journal, may_split=context.settings.split)
    return Placed(legal.dialect, lowered)


def choose_precision(context: Context, model: Model, placed: Placed) -> Rounded:
    """The samples come in here. The lowered graph must hold on them in FP32 before anything is rounded."""
    dialect, lowered, precision = placed.dialect, placed.lowered, context.settings.precision
    if lowered.obstacles:
        raise refusal(dialect.capabilities.name, blockers(lowered.obstacles), lowered.no_split)
    subject, checks = examine_lowering(context, model, lowered)
    if not dialect.capabilities.has_int64:
        levels.require_32_bits_to_do(subject, dialect.capabilities.name)
    distance, miss = partial(levels.distance_from_source, subject), partial(levels.first_miss, subject)
    verified = verified_choices(context.plan, model)
    evidence = Evidence(subject.prepared, subject.samples.real, distance, miss, verified, context.plan.all_in_fp32)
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
        checks += levels.check_precision(subject, emulation, outputs)
    except CannotRun as error:
        message = f"verification failed: in {precision.upper()}, {error}; the step 'precision' introduced it"
        raise levels.PrecisionLoss(
            "precision-loss", message, "cut the graph before that node with `outputs:`"
        ) from None
    most = STORED_SAMPLES if context.plan.recipe.backend.lowers_again else 1
    return Rounded(dialect, result, subject, tuple(checks), levels.representative_samples(subject, outputs, most))


def compile_model(context: Context, model: Model, rounded: Rounded) -> Artifact:
    recipe, graph, folder = context.plan.recipe, rounded.result.graph, context.workspace.scratch()
    exported = export(rounded.dialect.capabilities.for_export(graph), rounded.dialect.opset)
    exported.save(folder / "model.onnx")
    fp32_nodes = tuple(name for node, name in exported.node_names.items() if node in rounded.result.fp32_nodes)
    job = CompileJob(
        folder=folder,
        scratch=context.workspace.scratch(),
        graph=graph,
        origins=exported.origins,
        inputs=ports_of(model, graph.inputs),
        outputs=ports_of(model, graph.outputs),
        precision=context.settings.precision,
        fp32_nodes=fp32_nodes,
        feeds=Lazy(lambda feed: {name: feed[name] for name in graph.inputs}, rounded.subject.prepared),
        deadline=context.settings.compile_timeout,
        device=recipe.profile.facts,
        dialect=rounded.dialect,
        nms_nodes={each.node for each in context.earlier.rewrites if each.rule in ON_THE_DEVICE},
        fp16_beside_int8=rounded.result.fp16_beside_int8,
        holds=lambda outputs: levels.distance_from_source(rounded.subject, outputs) <= 1,
    )
    progress(f"compiling {context.plan.name} for {rounded.dialect.capabilities.name}, and verifying it")
    compiled = recipe.backend.compile(job, recipe.options)
    context.journal.rewrites += compiled.rewrites
    return Artifact(folder, compiled, fp32_nodes)


def verify_artifact(
    context: Context, source: OnnxSource, model: Model, rounded: Rounded, artifact: Artifact
) -> BuildFolder:
    checks = list(rounded.checks)
    for run in artifact.compiled.runs:
        checks += levels.check_artifact(rounded.subject, run, context.earlier.rewrites)
    if advice := auto_advice(context.plan, source):
        context.journal.note(advice)
    if (rows := detections_of_the_whole(context.plan, source, rounded.subject.feeds[rounded.stored[0]])) is not None:
        np.save(artifact.folder / DETECTIONS, rows)
    return write_folder(context, model, rounded, artifact, checks)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "import": import_source,
    "normalise": normalise_model,
    "legalise": legalise_model,
    "split": split_model,
    "precision": choose_precision,
    "compile": compile_model,
    "verify": verify_artifact,
}
