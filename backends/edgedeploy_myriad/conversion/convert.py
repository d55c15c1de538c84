"""From a model and its flags to a verified blob.

Where a recipe can say all that the flags do, the source is built as it is. Otherwise the source is imported and held
against its own runtime, and its graph, with the ports that were asked for, is built as a model of its own.
"""

from __future__ import annotations

import dataclasses
import io
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgedeploy.graph import Builder, Graph, Value, rewrite
from edgedeploy.graph.load import declared_inputs
from edgedeploy.graph.onnx_file import read_skeleton
from edgedeploy.graph.plain import save_plain
from edgedeploy.graph.runner import Runner
from edgedeploy.pipeline.plan import Plan
from edgedeploy.pipeline.runner import run
from edgedeploy.pipeline.session import Session
from edgedeploy.pipeline.steps.values import Model
from edgedeploy.pipeline.targets.recipes import load_recipe
from edgedeploy.runtime.build import Build
from edgedeploy.support.errors import EdgeDeployError, ModelError, UsageError
from edgedeploy.verify.blame import REPORT
from edgedeploy.verify.judge import Judge, describe, failures
from edgedeploy.verify.metrics import Rounding
from edgedeploy.verify.policy import Level, Policy
from edgedeploy.verify.sets import find_sets
from edgedeploy_myriad.artifact.blob import restamp
from edgedeploy_myriad.compiling import local
from edgedeploy_myriad.compiling.compiler import recompile
from edgedeploy_myriad.conversion.cuts import with_named_inputs
from edgedeploy_myriad.conversion.flags import Flags, bad_flag
from edgedeploy_myriad.conversion.ports import Adapter, adapters, port_named, shapes_of

VERSIONS = ("2021.2", "2021.3", "2021.4", "2022.1")  # whose firmware all runs the one blob format
_TARGET = "myriad"


@dataclass(frozen=True)
class Job:
    name: str
    source: Path
    flags: Flags
    shaves: int
    version: str
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # more of the recipe's keys


def stamp_of(version: str) -> tuple[int, int]:
    if version not in VERSIONS:
        message = f"there is no compiler for OpenVINO {version}; blobs are made for the Myriad X (RVC2)"
        raise UsageError("bad-version", message, f"choose from {', '.join(VERSIONS)}")
    major, minor = map(int, version.split("."))
    return major, minor


def _input_keys(flags: Flags, declared: Mapping[str, Value]) -> dict[str, Any]:
    """The recipe's `inputs`."""
    frozen = {port_named("--input", name, declared): numbers for name, numbers in flags.frozen.items()}
    names = [port_named("--input", name, declared) for name in flags.inputs]
    shapes = shapes_of(flags, names or [each for each in declared if each not in frozen])
    keys: dict[str, Any] = {name: {"value": list(each) if each[1:] else each[0]} for name, each in frozen.items()}
    for name in declared.keys() - frozen.keys():
        dims = declared[name].known_dims
        if (
            name not in shapes
            and dims
            and not isinstance(dims[0], int)
            and all(isinstance(size, int) for size in dims[1:])
        ):
            shapes[name] = [flags.batch or 1, *map(declared[name].dim, range(1, len(dims)))]
        keys[name] = {"shape": shapes[name]} if name in shapes else {}
    return keys


def _require_faithful_import(plan: Plan, session: Session, model: Model) -> None:
    expected = run(plan, session, "reference")["reference"]
    samples, reference, runner = expected.samples, expected.reference, Runner(model.graph)
    policy = Policy(quantised_source=model.quantised, source_rounds=model.quantised or model.normalised.narrow_floats)
    judge, got = Judge.under(policy, find_sets(model.graph), None, ()), [runner(each.feed) for each in samples.items]
    judge = dataclasses.replace(judge, rounding=Rounding.THE_SOURCES)
    if failed := failures(judge.outputs("", "emulated", reference.outputs, got, policy.bound(Level.REWRITES))):
        raise ModelError("mismatch", f"verification failed against {reference.runtime}: {describe(failed[0])}", REPORT)


def _adapted(graph: Graph, before: Mapping[str, Adapter], after: Mapping[str, Adapter]) -> Graph:
    op, inputs, swaps = Builder(), dict(graph.inputs), {}
    for name, adapter in before.items():
        with op.at(name):
            inputs[name], swaps[graph.inputs[name]] = adapter.before(op, name, graph.inputs[name])
    outputs = dict(rewrite(graph, builder=op, replace=swaps, inputs=inputs).outputs)
    for name, adapter in after.items():
        with op.at(name):
            outputs[name] = adapter.after(op, outputs[name])
    return Graph(inputs, outputs)


def _build(job: Job, session: Session) -> tuple[Build, dict[str, str]]:
    """Also gives the type that each of the blob's ports is to have."""
    whole = session.plan(load_recipe(job.source), _TARGET).source
    source, flags = with_named_inputs(whole, job.flags, job.version, session.scratch())
    keys = dict[str, Any](outputs=flags.outputs or None)
    plan = session.plan(load_recipe(source, sets=keys), _TARGET)
    declared = declared_inputs(*read_skeleton(run(plan, session, "import")["import"].path))
    keys |= {"inputs": _input_keys(flags, declared), "batch": flags.batch}
    plan = session.plan(load_recipe(source, sets=keys), _TARGET)
    model = run(plan, session, "normalise")["normalise"]
    listed = [port_named("--input", name, model.graph.inputs) for name in flags.inputs]
    graph = Graph({name: model.graph.inputs[name] for name in (*listed, *model.graph.inputs)}, model.graph.outputs)
    is_tensorflow = whole.kind in ("frozen", "saved_model")
    before, after = adapters(flags, graph.inputs, graph.outputs, to_planar=is_tensorflow and job.version < "2022")
    types = {name: each.dtype for name, each in (before | after).items()}

    images = {name: image for name, each in before.items() if (image := each.as_image(graph.inputs[name]))}
    before = {name: each for name, each in before.items() if name not in images and each.changes(graph.inputs[name])}
    after = {name: each for name, each in after.items() if each.changes(graph.outputs[name])}
    if before or after:
        _require_faithful_import(plan, session, model)
        source, keys = session.scratch() / f"{plan.name}.onnx", {"inputs": {}}
        save_plain(_adapted(graph, before, after), source)
    for name, image in images.items():
        keys["inputs"].setdefault(name, {})["image"] = image
    keys |= {"split": False, "shaves": flags.shaves or job.shaves, **job.settings}
    return Build(*session.build(load_recipe(source, sets=keys), _TARGET, session.scratch() / "build")), types


def convert(job: Job, *, with_ir: bool, cache: bool = True) -> tuple[bytes, Sequence[str]]:
    """The blob, or a zip file of it and its IR; and the build's warnings."""
    stamp = stamp_of(job.version)
    with Session(cache=cache) as session:
        try:
            build, types = _build(job, session)
        except EdgeDeployError as error:
            if error.code == "dynamic-shape":
                error.hint = "add --input_shape=[1,3,224,224], with your own sizes, to optimizer_params"
            raise
        ports = {
            port.graph_name: port.dtype for port in (*build.manifest.device_inputs, *build.manifest.device_outputs)
        }
        in_fp32 = [name for name, dtype in ports.items() if (dtype, types.get(name)) == ("float16", "float32")]
        for name, dtype in ports.items():
            if types.get(name, dtype) != dtype and name not in in_fp32:
                raise bad_flag(
                    "-iop", f"would make '{name}' {types[name]}, and it has to be {dtype}", "ask for that type"
                )
        shaves = build.manifest.details["shaves"]
        blob = restamp(
            recompile(build, shaves, in_fp32) if in_fp32 else (build.folder / local.BLOB).read_bytes(), stamp
        )
        return zipped(job.name, blob, build.folder) if with_ir else blob, build.manifest.warnings


def zipped(name: str, blob: bytes, folder: Path) -> bytes:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(f"{name}.blob", blob)
        for file in filter(Path.is_file, (folder / local.XML, folder / local.WEIGHTS)):
            archive.write(file, name + file.suffix)
    return content.getvalue()
