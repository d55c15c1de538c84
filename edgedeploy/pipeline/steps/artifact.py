"""The steps `compile`, which makes the artifact and runs it, and `verify`, which judges those runs."""

from __future__ import annotations

import dataclasses

from edgedeploy.graph.export import export
from edgedeploy.passes.lower import Dialect
from edgedeploy.passes.precision import PrecisionResult
from edgedeploy.pipeline.steps.ports import ports_of
from edgedeploy.pipeline.steps.values import Artifact, Context, Model, Placed, Rounded, Verdict
from edgedeploy.pipeline.targets.backend import CompileJob
from edgedeploy.support.progress import progress
from edgedeploy.support.spool import Lazy
from edgedeploy.verify import levels

PRECOMPILED_NODES, PRECOMPILED_BYTES = 1000, 50 << 20  # a larger graph compiles too long to risk doing it twice


def _job(context: Context, model: Model, dialect: Dialect, result: PrecisionResult) -> CompileJob:
    """With model.onnx written, and no samples yet."""
    graph, folder = result.graph, context.workspace.scratch()
    exported = export(dialect.capabilities.for_export(graph), dialect.opset)
    exported.save(folder / "model.onnx")
    return CompileJob(
        folder=folder,
        scratch=context.workspace.scratch(),
        graph=graph,
        origins=exported.origins,
        inputs=ports_of(model, graph.inputs),
        outputs=ports_of(model, graph.outputs),
        precision=context.settings.precision,
        fp32_nodes=tuple(name for node, name in exported.node_names.items() if node in result.fp32_nodes),
        feeds=(),
        deadline=context.settings.compile_timeout,
        device=context.recipe.profile.facts,
        dialect=dialect,
        source=model.graph,
        fp16_beside_int8=result.fp16_beside_int8,
    )


def precompiled(context: Context, model: Model, placed: Placed) -> CompileJob | None:
    """Most graphs need no repair for their precision, so the vendor's tool starts on this one."""
    recipe, graph = context.recipe, placed.lowered.device
    weights = (value.const.nbytes for node in graph.nodes for value in node.inputs if value.const is not None)
    if not recipe.backend.precompiles or len(graph.nodes) > PRECOMPILED_NODES or sum(weights) > PRECOMPILED_BYTES:
        return None
    job = _job(context, model, placed.dialect, PrecisionResult(graph))
    return dataclasses.replace(job, precompiled=recipe.backend.precompile(job, recipe.options))


def compile_model(context: Context, model: Model, rounded: Rounded) -> Artifact:
    recipe, graph = context.recipe, rounded.result.graph
    # A fallback runs this step again, and the first run has used that folder.
    is_ready = rounded.job and rounded.job.graph is graph and "search_every_sample" not in context.fallbacks
    job = dataclasses.replace(
        rounded.job if rounded.job and is_ready else _job(context, model, rounded.dialect, rounded.result),
        feeds=Lazy(lambda feed: {name: feed[name] for name in graph.inputs}, rounded.subject.prepared),
        nms_nodes=rounded.subject.lowered.rewritten.detections.on_device,
        searches_every_sample="search_every_sample" in context.fallbacks,
    )
    progress(f"compiling {context.plan.name} for {rounded.dialect.capabilities.name}, and verifying it")
    compiled = recipe.backend.compile(job, recipe.options)
    context.journal.rewrites += compiled.rewrites
    return Artifact(job.folder, compiled, tuple(job.fp32_nodes))


def verify_artifact(context: Context, rounded: Rounded, artifact: Artifact) -> Verdict:
    subject, checks = rounded.subject, list(rounded.checks)
    for run in levels.overruled_by_a_device(subject, artifact.compiled.runs):
        checks += levels.check_artifact(subject, run, context.earlier.rewrites)
    return Verdict(tuple(checks))
