"""Runs a graph on the CPU: in ONNX Runtime, with references for the nodes that it lacks or gets wrong."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence

import numpy as np

from edgedeploy.graph import ort, schemas
from edgedeploy.graph.core import Array, Decline, Graph, Node, Tensors, Value, ancestors, with_subgraphs
from edgedeploy.graph.downgrade import downgrade
from edgedeploy.graph.export import export
from edgedeploy.graph.kernels import CannotRun, run_node
from edgedeploy.support import limits
from edgedeploy.support.errors import ModelError

# ONNX Runtime's time to load a graph grows faster than the graph, so a long one runs in pieces.
NODES_PER_SESSION = 1000
LOADED_NODES = 25_000  # pieces past this many nodes are loaded for each run, to bound the memory
LONGEST_SUM = 16_384  # terms; longer ones are added in FP64
_SUMS = ("AveragePool", "GlobalAveragePool", "ReduceMean", "ReduceSum")

Known = dict[Value, Array]
Step = Callable[[Known], None]


class Runner:
    """`watch` names inner values to return as well. Raises CannotRun."""

    def __init__(self, graph: Graph, watch: Iterable[Value] = ()) -> None:
        self._graph = graph
        self._wanted = list(dict.fromkeys([*graph.outputs.values(), *watch]))
        nodes = ancestors(self._wanted, stop=graph.inputs.values())
        self._last_reader = {value: index for index, node in enumerate(nodes) for value in node.inputs}
        self._last_reader |= dict.fromkeys(self._wanted, len(nodes))
        self._position = {node: index for index, node in enumerate(nodes)}
        self._steps: list[Step] = []
        self._plan(nodes, suits_ort)

    def _plan(self, nodes: Sequence[Node], in_ort: Callable[[Node], bool]) -> None:
        for native, group in itertools.groupby(nodes, in_ort):
            stretch = list(group)
            if not native:
                self._steps += [(_in_double if _long_sum_axes(node) else _by_reference)(node) for node in stretch]
                continue
            for piece in _pieces(stretch):
                try:
                    self._steps.append(self._in_session(piece))
                except ort.OrtError as error:
                    if in_ort is _loads_alone:
                        raise CannotRun(str(error)) from None
                    self._plan(piece, _loads_alone)

    def _in_session(self, nodes: Sequence[Node]) -> Step:
        end = self._position[nodes[-1]]
        results = [value for node in nodes for value in node.outputs if self._last_reader.get(value, -1) > end]
        model, inputs, weights = _model(nodes, results)
        load = functools.partial(ort.Session, model)
        kept = load() if end < LOADED_NODES else None

        def step(known: Known) -> None:
            feed = {**weights, **{name: known[value] for name, value in inputs.items()}}
            try:
                session = kept or load()
                arrays = _run_loop(session, feed, nodes[0]) if _loops(nodes[0]) else session.run(feed)
            except ort.OrtError:  # some limits of its kernels only show on a run
                for node in nodes:
                    _by_reference(node)(known)
                return
            known.update(zip(results, arrays, strict=True))
            for value in inputs.values():
                if self._last_reader[value] <= end:
                    del known[value]

        return step

    def values(self, feeds: Mapping[str, Array]) -> dict[Value, Array]:
        """The outputs and the watched values."""
        known = {
            value: np.asarray(feeds[name], value.dtype) for name, value in self._graph.inputs.items() if name in feeds
        }
        for step in self._steps:
            step(known)
        return {value: known[value] if value.const is None else np.array(value.const) for value in self._wanted}

    def __call__(self, feeds: Mapping[str, Array]) -> Tensors:
        known = self.values(feeds)
        return {name: known[value] for name, value in self._graph.outputs.items()}


def _loops(node: Node) -> bool:
    return any(each.op == "Loop" for each in with_subgraphs([node]))


def _pieces(nodes: Sequence[Node]) -> Iterator[Sequence[Node]]:
    """The nodes of each session. A loop has its own, so that its deadline is about nothing else."""
    for loops, group in itertools.groupby(nodes, _loops):
        stretch, size = list(group), 1 if loops else NODES_PER_SESSION
        yield from (stretch[start : start + size] for start in range(0, len(stretch), size))


def _run_loop(session: ort.Session, feed: Tensors, node: Node) -> list[Array]:
    try:
        return session.run_within(limits.LOOP_SECONDS, feed)
    except TimeoutError:
        raise ModelError(
            "endless-loop",
            f"{node.label} does not end on these inputs: it was stopped after {limits.LOOP_SECONDS} s",
            "set `samples:` to inputs on which it ends, or give the loop a largest number of trips",
        ) from None


def _model(nodes: Sequence[Node], results: Sequence[Value]) -> tuple[bytes, dict[str, Value], Tensors]:
    inside = set(nodes)
    read = dict.fromkeys(value for node in nodes for value in node.inputs)
    outside = [value for value in read if value.const is None and value.node not in inside]
    inputs = {f"in:{index}": value for index, value in enumerate(outside)}
    graph = Graph(inputs, {f"out:{index}": value for index, value in enumerate(results)})
    has_pairs = any(node.op.endswith("uantizeLinear") for node in nodes)
    suits_pairs = has_pairs and all(_fits(node, ort.OPSET_WITH_PAIRS) for node in nodes)
    exported = export(graph, ort.OPSET_WITH_PAIRS if suits_pairs else ort.OPSET)
    model = exported.skeleton
    model.ir_version = 10
    model.graph.ClearField("value_info")
    for port in (*model.graph.input, *model.graph.output):
        for dim in port.type.tensor_type.shape.dim:
            dim.ClearField("dim_param")
    for name, array in exported.weights.items():  # fed like inputs, so that they are never copied
        model.graph.input.add(name=name, type=schemas.type_proto(array.dtype, array.shape))
    return model.SerializeToString(), inputs, dict(exported.weights)


def _by_reference(node: Node) -> Step:
    def step(known: Known) -> None:
        arrays = [None if v is None else known[v] if v.const is None else v.const for v in node.operands]
        try:
            known.update(zip(node.outputs, run_node(node, arrays, len(node.outputs)), strict=True))
        except CannotRun as error:
            raise CannotRun(f"{node.label} cannot run: {error}") from None

    return step


def _long_sum_axes(node: Node) -> tuple[int, ...]:
    """The axes of a sum or mean that ONNX Runtime, which adds in order and in FP32, would round too much."""
    if node.op not in _SUMS:
        return ()
    x, y, axes = node.inputs[0], node.output, node.optional(1)
    if not (x.is_static and y.is_static and y.is_float and x.const is None and x.size > LONGEST_SUM * y.size):
        return ()
    if node.op.startswith("Reduce"):
        return tuple(axes.ints()) if axes and axes.const is not None else ()
    whole = tuple(node.attribute("kernel_shape", x.shape[2:])) == x.shape[2:] and not any(node.attribute("pads", ()))
    return tuple(range(2, x.rank)) if whole else ()


def _in_double(node: Node) -> Step:
    reduce, axes = np.sum if node.op == "ReduceSum" else np.mean, _long_sum_axes(node)

    def step(known: Known) -> None:
        result = reduce(known[node.inputs[0]], axes, np.float64)
        known[node.output] = np.reshape(result, node.output.shape).astype(node.output.dtype)

    return step


def suits_ort(node: Node) -> bool:
    if _long_sum_axes(node):
        return False
    if node.custom or ort.distrusts(node) or any(value.dtype.isbuiltin != 1 for value in (*node.inputs, *node.outputs)):
        return False
    return _fits(node, ort.OPSET)


def _fits(node: Node, opset: int) -> bool:
    try:
        downgrade(node, opset)
    except Decline:
        return False
    return True


_loadable: dict[Hashable, bool] = {}


def _loads_alone(node: Node) -> bool:
    key = (node.op, repr(node.attrs), *(value and (value.dtype, value.known_dims) for value in node.operands))
    if key not in _loadable:
        try:
            ort.Session(_model([node], node.outputs)[0])
            _loadable[key] = True
        except ort.OrtError:
            _loadable[key] = False
    return _loadable[key]
