"""The step `publish`: writes the host tail, the samples, the user's code and the manifest around the artifact."""

from __future__ import annotations

import dataclasses
import shutil
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from edgedeploy.contracts.folder import BuildFolder, write_manifest
from edgedeploy.contracts.manifest import Check, Manifest
from edgedeploy.custom import launcher_files, load_custom_ops
from edgedeploy.graph import Graph
from edgedeploy.graph.plain import save_plain
from edgedeploy.passes.lower import host_ops
from edgedeploy.passes.precision.nodes import shares_by_precision
from edgedeploy.pipeline.destination import put_in_place
from edgedeploy.pipeline.steps.normalise import auto_advice
from edgedeploy.pipeline.steps.ports import source_inputs
from edgedeploy.pipeline.steps.values import Artifact, Context, Decoded, Model, Rounded, Verdict
from edgedeploy.samples.npz import write_npz
from edgedeploy.support.hashing import tree_hashes
from edgedeploy.verify.stored_judge import save_judge
from edgedeploy.verify.subject import Subject

STORED_SAMPLES, STORED_BYTES = 16, 16 << 20
STORED_FRAMES = 3  # of a build that is not lowered again, for `package` to prove its results on


def publish_build(
    context: Context, model: Model, decoded: Decoded, rounded: Rounded, artifact: Artifact, verdict: Verdict
) -> BuildFolder:
    plan, folder, subject, workspace = context.plan, artifact.folder, rounded.subject, context.workspace
    if advice := auto_advice(context, model.source):
        context.journal.note(advice)
    if subject.lowered.host:
        save_plain(subject.lowered.host, folder / "host.onnx")
    update: dict[str, Any] = {}
    if plan.recipe.backend.lowers_again:
        save_plain(model.graph, folder / "portable.onnx")
        update["custom_ops"] = _store_code(context.settings.custom_ops, folder, "ops")
        update["rules"] = _store_code(context.settings.rules, folder, "rules")
    _store_samples(subject, rounded.stored, folder)
    if plan.like:
        update |= {
            "name": plan.like.name,
            "inputs": plan.like.inputs,
            "frozen": plan.like.frozen,
            "state": plan.like.state,
        }
    update |= {"files": tree_hashes(folder), "seconds": round(time.perf_counter() - context.started, 2)}
    manifest = _manifest(context, model, decoded, rounded, artifact, verdict.checks).model_copy(update=update)
    write_manifest(folder, manifest)
    if workspace.reuses:
        workspace.cache.put(plan.key(), folder)
    if plan.out:
        put_in_place(folder, plan.out, cached=workspace.reuses)
    return BuildFolder(plan.out or folder, manifest)


def _store_samples(subject: Subject, chosen: Sequence[int], folder: Path) -> None:
    """The first, with its expected outputs, is the smoke test. The others serve `package` and later builds."""
    (folder / "samples").mkdir()
    write_npz(folder / "expected.npz", subject.reference.outputs[chosen[0]])
    save_judge(subject.judge.for_samples(chosen[:1]), folder)
    size = 0
    for index, feed in enumerate(subject.feeds[each] for each in chosen):
        size += sum(array.nbytes for array in feed.values())
        if index == 0 or size <= STORED_BYTES:
            write_npz(folder / "samples" / f"{index}.npz", feed)


def _store_code(files: Sequence[Path], folder: Path, kind: str) -> tuple[str, ...]:
    names = tuple(f"code/{kind}/{index}/{path.name}" for index, path in enumerate(files))
    for name, path in zip(names, files, strict=True):
        (folder / name).parent.mkdir(parents=True)
        for file in (path, *(launcher_files(path) if kind == "ops" else ())):
            shutil.copyfile(file, (folder / name).with_name(file.name))
    return names


def _without_paths(section: Any) -> dict[str, Any]:
    """A build folder can be moved and shared, so it holds no path of the machine that built it."""
    values = dict(section)
    local = {
        key
        for key, value in values.items()
        for item in (value if isinstance(value, tuple) else [value])
        if isinstance(item, Path)
    }
    return section.model_dump(mode="json", exclude={"source", *local}, exclude_defaults=True)


def _holds_users_code(graph: Graph, model: Model) -> bool:
    built_in = load_custom_ops(())
    own = {op.name for name, op in model.custom_ops.items() if op is not built_in.get(name)}
    return any(node.custom and node.custom.name in own for node in graph.nodes)


def _arithmetic(rounded: Rounded, precision: str) -> dict[str, float]:
    capabilities, result = rounded.dialect.capabilities, rounded.result
    if not capabilities.has_fp32:
        return {}
    by_flag = not capabilities.typed and (precision == "fp16" or result.fp16_beside_int8)
    return shares_by_precision(result.graph, result.fp32_nodes if by_flag else None)


def _manifest(
    context: Context, model: Model, decoded: Decoded, rounded: Rounded, artifact: Artifact, checks: Sequence[Check]
) -> Manifest:
    plan, recipe, subject, compiled = context.plan, context.recipe, rounded.subject, artifact.compiled
    earlier, own = context.earlier, context.journal
    settings = recipe.settings.model_copy(update={"task": decoded.task})
    sections = [*map(_without_paths, (settings, *recipe.family_settings)), decoded.head.keys if decoded.head else {}]
    return Manifest(
        artifact=compiled.artifact,
        target=plan.target,
        backend=recipe.backend.name,
        name=plan.name,
        key=plan.key(),
        precision=recipe.settings.precision,
        opset=rounded.dialect.opset,
        inputs=source_inputs(model),
        outputs=subject.outputs,
        decoded=subject.decoded,
        device_inputs=tuple(compiled.inputs),
        device_outputs=tuple(compiled.outputs),
        graph_inputs=tuple(subject.graph_inputs),
        frozen={name: array.tolist() for name, array in model.normalised.frozen.items()},
        state=dict(model.state),
        nms_caps=tuple(subject.caps),
        typed=rounded.dialect.capabilities.typed,
        fp32_nodes=artifact.fp32_nodes,
        host_ops=host_ops(subject.lowered.host),
        needs_code=_holds_users_code(rounded.result.graph, model),
        runtime=compiled.runtime,
        details=dict(compiled.details),
        settings={key: value for section in sections for key, value in section.items()},
        options=_without_paths(recipe.options),
        reference=subject.reference.runtime,
        samples=subject.samples.description,
        real_samples=subject.samples.real,
        covered=subject.covered,
        policy=dataclasses.asdict(subject.policy),
        tolerance=subject.policy.tolerance,
        sets=tuple(subject.judge.sets),
        tools=plan.tools,
        rewrites=earlier.rewrites,
        fp16_beside_int8=rounded.result.fp16_beside_int8,
        estimate=compiled.estimate,
        arithmetic=_arithmetic(rounded, context.settings.precision),
        artifact_executed=compiled.executed,
        checks=tuple(checks),
        notes=tuple(dict.fromkeys([*earlier.notes, *own.notes, *subject.reference.notes, *compiled.notes])),
        warnings=tuple(dict.fromkeys([*earlier.warnings, *own.warnings, *compiled.warnings])),
        doubts=tuple(dict.fromkeys([*earlier.doubts, *own.doubts])),
    )
