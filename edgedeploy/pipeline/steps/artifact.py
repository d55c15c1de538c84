"""The steps `compile`, which makes the artifact and runs it, and `verify`, which judges those runs."""

from __future__ import annotations

from edgedeploy.graph.export import export
from edgedeploy.pipeline.steps.ports import ports_of
from edgedeploy.pipeline.steps.values import Artifact, Context, Model, Rounded, Verdict
from edgedeploy.pipeline.targets.backend import CompileJob
from edgedeploy.support.progress import progress
from edgedeploy.support.spool import Lazy
from edgedeploy.verify import levels


def compile_model(context: Context, model: Model, rounded: Rounded) -> Artifact:
    recipe, graph, folder = context.recipe, rounded.result.graph, context.workspace.scratch()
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
        nms_nodes=rounded.subject.lowered.rewritten.detections.on_device,
        fp16_beside_int8=rounded.result.fp16_beside_int8,
        searches_every_sample="search_every_sample" in context.fallbacks,
    )
    progress(f"compiling {context.plan.name} for {rounded.dialect.capabilities.name}, and verifying it")
    compiled = recipe.backend.compile(job, recipe.options)
    context.journal.rewrites += compiled.rewrites
    return Artifact(folder, compiled, fp32_nodes)


def verify_artifact(context: Context, rounded: Rounded, artifact: Artifact) -> Verdict:
    subject, checks = rounded.subject, list(rounded.checks)
    for run in levels.overruled_by_a_device(subject, artifact.compiled.runs):
        checks += levels.check_artifact(subject, run, context.earlier.rewrites)
    return Verdict(tuple(checks))
