"""The parsed network as a level of verification."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from edgedeploy.graph import Graph, Node, Tensors, Value, placeholder, rewrite
from edgedeploy.graph.core import Array
from edgedeploy.graph.export import export
from edgedeploy.graph.kernels import CannotRun, run_node
from edgedeploy.graph.runner import Runner
from edgedeploy.passes.precision.emulate import unrounded
from edgedeploy.pipeline.targets.backend import CompileJob
from edgedeploy.support.spool import spool
from edgedeploy.support.workers import WorkerFailure
from edgedeploy.verify.fidelity import Miscompilation, decides, differing
from edgedeploy.verify.levels import LevelRun
from edgedeploy_trt.diagnose import cause_of
from edgedeploy_trt.element_types import has_int64
from edgedeploy_trt.library import Library, parser_for
from edgedeploy_trt.local import parser_worker
from edgedeploy_trt.parsed.layers import Layer, UnknownLayer
from edgedeploy_trt.parsed.network import Program, Task, tasks_of
from edgedeploy_trt.scripts.nvidia_stack import RTX

LEVEL = "the network as TensorRT parsed it"


@dataclasses.dataclass(frozen=True)
class _Parsed:
    parser: str  # whose it was
    layers: Sequence[Layer]
    plugins: Sequence[Task]
    names: Mapping[str, Value]  # the tensors of the job's graph, by their names in the network
    has_int64: bool

    def program(self, outputs: Sequence[str], *, quantises: bool) -> Program:
        return Program([*tasks_of(self.layers, has_int64=self.has_int64, quantises=quantises), *self.plugins], outputs)


def _without_plugins(graph: Graph, mapping: dict[Value, Value]) -> tuple[Graph, list[Task]]:
    """No parser here has the plugins. So each one's results become inputs, which its reference fills in."""
    plugins = [node for node in graph.nodes if node.custom]
    if not plugins:
        return graph, []
    holes = {
        v: placeholder(f"plugin.{i}.{v.index}", v.dtype, v.known_dims) for i, n in enumerate(plugins) for v in n.outputs
    }
    names = {value: name for name, value in (*graph.inputs.items(), *graph.outputs.items())}
    operands = {v: f"operand.{i}.{j}" for i, node in enumerate(plugins) for j, v in enumerate(node.inputs) if v.node}
    names = operands | names | {value: hole.name for value, hole in holes.items()}
    outputs = {**graph.outputs, **{names[value]: value for value in operands if value not in holes}}
    inputs = {**graph.inputs, **{hole.name: hole for hole in holes.values()}}
    rest = rewrite(Graph(graph.inputs, outputs), replace=holes, inputs=inputs, mapping=mapping)

    def by_reference(node: Node, *arrays: Array | None) -> list[Array]:
        given = [value.const if array is None else array for value, array in zip(node.inputs, arrays, strict=True)]
        return run_node(node, given, len(node.outputs))

    return rest, [
        Task(
            node.label,
            [names.get(v) for v in node.inputs],
            [names[v] for v in node.outputs],
            partial(by_reference, node),
        )
        for node in plugins
    ]


def _parse(job: CompileJob, library: Library, module: str) -> _Parsed:
    mapping: dict[Value, Value] = {}
    graph, plugins = _without_plugins(job.graph, mapping)
    path, weights = job.folder / "model.onnx", job.scratch / "parsed-weights"
    exported = export(graph, job.dialect.opset if job.dialect else onnx.load(path).opset_import[0].version)
    if plugins:
        exported.save(path := job.scratch / "without-plugins.onnx")
    found = parser_worker().call("parse", deadline=job.deadline, module=module, onnx=path, weights=weights)
    originals = {new: old for old, new in mapping.items()}
    names = {name: originals.get(value, value) for value, name in exported.value_names.items()}
    parser = f"{'TensorRT-RTX' if module == RTX else 'TensorRT'} {'.'.join(found['version'].split('.')[:2])}"
    return _Parsed(parser, _layers(found["layers"], weights), plugins, names, has_int64(library.version))


def _layers(listed: Sequence[dict[str, Any]], path: Path) -> list[Layer]:
    weights = np.memmap(path, mode="r")
    for layer in listed:
        for name, value in layer["attributes"].items():
            if isinstance(value, dict):
                layer["attributes"][name] = np.frombuffer(weights, **value)
    return [Layer(**layer) for layer in listed]


def _widened(feed: Tensors) -> Tensors:
    return {name: array.astype(np.float32) if array.dtype.kind == "f" else array for name, array in feed.items()}


def _first_wrong_layer(parsed: _Parsed, graph: Graph, feed: Tensors) -> Miscompilation | None:
    """None where the difference starts at a choice, in which a tie may go either way."""
    twins: dict[Value, Value] = {}
    plain = unrounded(graph, twins)
    program = parsed.program(list(graph.outputs), quantises=False)
    compared = [(task, name) for task in program.order for name in task.outputs if parsed.names.get(name) in twins]
    expected = Runner(plain, [twins[parsed.names[name]] for _, name in compared]).values(feed)
    got = program(_widened(feed), keep_all=True)
    for task, name in compared:
        node = parsed.names[name].node
        if differing({name: expected[twins[parsed.names[name]]]}, got):
            return None if node and decides(node) else Miscompilation(node, task.name)
    return None


def parsed_network(job: CompileJob, library: Library) -> LevelRun:
    module = parser_for(library)
    if module is None:
        return LevelRun(LEVEL, "not run", detail="no parser is installed; the extra `rtx` has one that needs no GPU")
    if not job.feeds:
        return LevelRun(LEVEL, "not run", detail="there are no samples")
    names = list(job.graph.outputs)
    try:
        parsed = _parse(job, library, module)
        program = parsed.program(names, quantises=True)
        outputs = spool({name: known[name] for name in names} for known in map(program, map(_widened, job.feeds)))
        first = (
            parsed.program(names, quantises=False)(_widened(job.feeds[0])) if job.precision == "int8" else outputs[0]
        )
        wrong = differing(Runner(unrounded(job.graph, {}))(job.feeds[0]), first)
        fault = _first_wrong_layer(parsed, job.graph, job.feeds[0]) if wrong else None
    except WorkerFailure as failure:
        return LevelRun(LEVEL, "not run", detail=f"the parser here did not read it: {cause_of(failure.cause)}")
    except UnknownLayer as unknown:
        return LevelRun(LEVEL, "not run", detail=f"it has a {unknown}, which edgedeploy cannot execute")
    except CannotRun as error:
        return LevelRun(LEVEL, "not run", detail=str(error))
    return LevelRun(f"the network as {parsed.parser} parsed it", "emulated", outputs, "", not wrong, fault)
