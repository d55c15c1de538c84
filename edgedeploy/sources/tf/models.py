"""A TensorFlow model of any format, as a graph with named ports that can also be run."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf

from ..emit import Array
from ..refusal import Refusal
from . import graphs, registry
from .graphs import GraphDef, node_of

Tensors = dict[str, Array]
Compute = Callable[[Any, list[Array]], Sequence[Array]]  # the outputs of a tf.Operation, given its inputs

_NOT_RESULTS = (
    *("NoOp", "Assert", "Const", "Placeholder", "PlaceholderWithDefault", "Switch", "Exit", "Assign", "SaveV2"),
    *("AssignVariableOp", "VarIsInitializedOp", "ScalarSummary", "HistogramSummary", "MergeSummary", "PrintV2"),
)


@dataclass(frozen=True)
class Cut:
    """The part of a model that is asked for. Ports map the user's names to the graph's tensors."""

    graph: GraphDef
    inputs: dict[str, str]
    outputs: dict[str, str]


class Model(ABC):
    runtime = f"TensorFlow {tf.__version__}"
    notes: tuple[str, ...] = ()

    @abstractmethod
    def cut(self, outputs: Sequence[str] | None, named: Collection[str]) -> Cut:
        """`named` are the inputs that the recipe mentions. The caller may change the graph."""

    @abstractmethod
    def variables(self, names: list[str]) -> Tensors:
        """The values of these variable nodes."""

    @abstractmethod
    def runner(
        self, outputs: Sequence[str] | None, named: Collection[str], compute: Compute
    ) -> Callable[[Tensors], Tensors]:
        """`compute` stands in for the ops that have no kernel on this machine."""


class GraphModel(Model):
    """A frozen graph, or with `inputs` and `outputs` one signature of a SavedModel. It runs in a session."""

    def __init__(
        self, graph: GraphDef, inputs: Mapping[str, str] | None = None, outputs: Mapping[str, str] | None = None
    ) -> None:
        self._graph = graph
        self._inputs = inputs
        self._outputs = outputs

    def restore(self, session: Any) -> None:
        """Gives the variables their values."""

    def roots(self) -> list[str]:
        """What `restore` runs."""
        return []

    def _default_outputs(self) -> Mapping[str, str]:
        if self._outputs is not None:
            return self._outputs
        read = {node_of(name) for node in self._graph.node for name in node.input}
        ends = [node.name for node in self._graph.node if node.name not in read and node.op not in _NOT_RESULTS]
        fed = {node.name for node in self._graph.node if node.op == "Placeholder"}
        ends = [name for name in ends if fed & graphs.ancestors(self._graph, [name], control=False)]
        if not ends:
            raise Refusal("no-outputs", "the graph has no clear outputs", "name them with `outputs:`", usage=True)
        self.notes = (f"a frozen graph names no outputs, so its last nodes were taken: {', '.join(ends)}",)
        return {name: f"{name}:0" for name in ends}

    @cached_property
    def _inlined(self) -> GraphDef:
        ports = [*self._default_outputs().values(), *(self._inputs or {}).values()]
        graph = graphs.pruned(self._graph, ports)
        registry.check_ops(graph)
        return graphs.inlined(graph, ports)

    def find(self, outputs: Sequence[str] | None) -> tuple[GraphDef, dict[str, str]]:
        """The graph that has all these tensors: as it is stored, or with its calls inlined."""
        if outputs is None:
            return self._graph, dict(self._default_outputs())
        keys = self._outputs or {}
        tensors = {name: keys.get(name) or (name if ":" in name else f"{name}:0") for name in outputs}
        stored = {node.name for node in self._graph.node}
        if all(node_of(tensor) in stored for tensor in tensors.values()):
            return self._graph, tensors
        graph = self._inlined if self._graph.library.function else self._graph
        names = [node.name for node in graph.node if not node.name.startswith("Func/")]
        for name, tensor in tensors.items():
            node, _, index = tensor.partition(":")
            found = [each for each in names if each == node] or [each for each in names if each.endswith(f"/{node}")]
            if len(found) != 1:
                fault = "has several tensors whose names end in" if found else "has no output or tensor"
                near = name, found or [*keys, *(each.partition("PartitionedCall/")[2] or each for each in names)]
                raise Refusal("unknown-output", f"the model {fault} '{name}'", usage=True, near=near)
            tensors[name] = f"{found[0]}:{index}"
        return graph, tensors

    def _ports(self, outputs: Sequence[str] | None, named: Collection[str]) -> Cut:
        graph, results = self.find(outputs)
        if self._inputs is not None:
            return Cut(graph, dict(self._inputs), results)
        needed, spelled = graphs.ancestors(graph, results.values()), {node_of(name): name for name in named}
        inputs = {
            spelled.get(node.name, node.name): f"{node.name}:0"
            for node in graph.node
            if (node.op == "Placeholder" and node.name in needed)
            or (node.op.startswith("Placeholder") and node.name in spelled)
        }
        return Cut(graph, inputs, results)

    def cut(self, outputs: Sequence[str] | None, named: Collection[str]) -> Cut:
        whole = self._ports(outputs, named)
        ports = [*whole.outputs.values(), *whole.inputs.values()]
        graph = graphs.pruned(whole.graph, ports)
        registry.check_ops(graph)
        return Cut(graph, whole.inputs, whole.outputs)

    @cached_property
    def _session(self) -> Any:
        config = tf.compat.v1.ConfigProto(allow_soft_placement=True)
        config.graph_options.place_pruned_graph = True  # an op with no kernel here is then no obstacle until it runs
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        config.gpu_options.allow_growth = True
        session = tf.compat.v1.Session(graph=tf.Graph(), config=config)
        variables = [node.name for node in self._graph.node if node.op in graphs.VARIABLES]
        graph = graphs.pruned(self._graph, [*self.roots(), *variables])
        registry.check_ops(graph)
        with session.graph.as_default():
            tf.import_graph_def(graph, name="")
        self.restore(session)
        return session

    def variables(self, names: list[str]) -> Tensors:
        if not names:
            return {}
        with self._session.graph.as_default() as graph:
            nodes = {name: graph.get_operation_by_name(name) for name in names}
            reads = {
                name: tf.raw_ops.ReadVariableOp(resource=node.outputs[0], dtype=node.get_attr("dtype"))
                if node.type == "VarHandleOp"
                else node.outputs[0]
                for name, node in nodes.items()
            }
        try:
            return {name: np.asarray(value) for name, value in self._session.run(reads).items()}
        except (tf.errors.FailedPreconditionError, tf.errors.NotFoundError):
            raise Refusal(
                "missing-weights",
                f"the graph has variables, such as '{names[0]}', but not their values",
                "give the whole SavedModel, or freeze the graph with convert_variables_to_constants",
                usage=True,
            ) from None

    def runner(
        self, outputs: Sequence[str] | None, named: Collection[str], compute: Compute
    ) -> Callable[[Tensors], Tensors]:
        cut = self.cut(outputs, named)
        graph, ports = cut.graph, [*cut.inputs.values(), *cut.outputs.values()]
        absent = registry.without_kernels(graph)
        if absent:
            graph = graphs.inlined(graph, ports)
        session = self._session
        with session.graph.as_default():
            shared = {
                f"{node.name}:0": session.graph.get_tensor_by_name(f"{node.name}:0")
                for node in graph.node
                if node.op in graphs.VARIABLES
            }
            before = len(session.graph.get_operations())
            found = dict(zip(ports, tf.import_graph_def(graph, shared, ports, name="run"), strict=True))
            steps = registry.stand_ins(session.graph.get_operations()[before:], graph, absent)

        def run(feed: Tensors) -> Tensors:
            known = {found[tensor]: feed[name] for name, tensor in cut.inputs.items() if name in feed}
            for node in steps:
                known.update(zip(node.outputs, compute(node, session.run(list(node.inputs), known)), strict=True))
            return session.run({name: found[tensor] for name, tensor in cut.outputs.items()}, known)

        return run
