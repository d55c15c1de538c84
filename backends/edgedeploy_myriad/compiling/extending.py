"""A build's blob, compiled again with more nodes before or after its own. Those stay as they were verified."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from edgedeploy.graph import Builder, Decline, Graph, Node, Tensors, Value, rewrite
from edgedeploy.graph.load import load
from edgedeploy.passes.legalise.obstacles import blockers
from edgedeploy.passes.lower import Dialect, place, rewrite_for
from edgedeploy.pipeline.targets import registry
from edgedeploy.pipeline.targets.backend import Compiled, CompileJob
from edgedeploy.recipe.nms import Nms
from edgedeploy.support import limits
from edgedeploy.support.errors import ModelError
from edgedeploy.support.journal import Journal
from edgedeploy_myriad.compiling import local
from edgedeploy_myriad.compiling.compiler import compile_job
from edgedeploy_myriad.compiling.jobs import job_for
from edgedeploy_myriad.options import MyriadOptions

if TYPE_CHECKING:
    from edgedeploy.runtime.build import Build


@dataclass(frozen=True)
class Front:
    """Another frame in place of the build's only input. `convert` makes the build's from it, in floats."""

    frame: Value
    convert: Callable[[Builder, Value], Value]


def _with_front(graph: Graph, front: Front) -> Graph:
    ((name, old),) = graph.inputs.items()
    if any(node.op != "Cast" for node in graph.uses(old)):
        raise Decline("it computes with the bytes of its frame")

    def visit(op: Builder, node: Node) -> Value | None:
        if old not in node.inputs:
            return None
        return op.cast(front.convert(op, op.cast(front.frame, "float32")), node.output.dtype)

    return rewrite(graph, visit, inputs={name: front.frame})


def _with_ending(graph: Graph, ending: Graph, dialect: Dialect) -> Graph:
    """`ending` takes outputs of `graph`, and its own outputs replace them all. Any NMS in it runs on the device."""
    journal = Journal()
    try:
        rewritten = rewrite_for(dialect, ending, Nms(mode="native"), journal, may_split=False)
    except ModelError as error:
        raise Decline(error.message) from None
    lowered = place(dialect, rewritten, journal, may_split=False)
    if lowered.obstacles:
        raise Decline(f"the device cannot run its {blockers(lowered.obstacles)[0].op}")
    if rewritten.lengths or not lowered.device.inputs.keys() <= graph.outputs.keys():
        raise Decline(
            "the data decides the size of its outputs" if rewritten.lengths else "its host tail reads the frame"
        )
    seam = {value: graph.outputs[name] for name, value in lowered.device.inputs.items()}
    joined = rewrite(lowered.device, replace=seam, inputs=graph.inputs)
    return Graph(graph.inputs, {name: joined.outputs[rewritten.aliases.get(name, name)] for name in ending.outputs})


def extended(
    build: Build, front: Front | None, ending: Graph | None, feed: Tensors, shaves: int | None = None
) -> tuple[bytes, Compiled]:
    """The blob is executed on `feed`, and held against its graph. Raises Decline."""
    manifest = build.manifest
    backend = registry.backend(manifest.backend)
    options = MyriadOptions.model_validate(manifest.options | ({"shaves": shaves} if shaves else {}))
    dialect = Dialect(backend.capabilities(options), manifest.opset)
    graph = load(build.folder / "model.onnx", backend.custom_ops(), verbatim=True)
    graph = _with_front(graph, front) if front else graph
    graph = _with_ending(graph, ending, dialect) if ending else graph
    backend.warm(options)
    with tempfile.TemporaryDirectory(prefix="edgedeploy-") as name:
        folder, profile = Path(name), registry.profiles().get(manifest.target)
        deadline = manifest.settings.get("compile_timeout", limits.COMPILE_SECONDS)
        facts = profile.facts if profile else {}
        job = CompileJob(folder, folder, graph, {}, (), (), "fp16", (), [feed], deadline, facts, dialect=dialect)
        compiled = compile_job(job_for(job, graph, folder), options)
        if fault := compiled.runs[0].fault:
            raise Decline(f"the compiler gets {fault.node.label if fault.node else 'it'} wrong")
        return (folder / local.BLOB).read_bytes(), compiled
