"""Makes nodes. Each is typed, folded, simplified and shared as it is made, so no pass has to clean up after another."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from edgedeploy.graph import canonical, kernels, schemas, traits
from edgedeploy.graph.core import (
    FLOAT,
    INT64,
    Array,
    CustomOp,
    Decline,
    Dim,
    Graph,
    Node,
    TensorType,
    Value,
    active_builder,
    constant,
    show_dims,
)
from edgedeploy.graph.infer import infer
from edgedeploy.graph.shape_rules import Sketch
from edgedeploy.graph.sizes import SMALL, infer_items
from edgedeploy.support import limits
from edgedeploy.support.errors import ModelError

Operand = Value | Array | np.generic | float | Sequence[Any]
Result = Value | Sequence[Value | None]  # None stands for an output that nothing reads


def too_many_nodes(where: str) -> ModelError:
    return ModelError(
        "too-many-nodes",
        f"the graph passes {limits.NODES:,} nodes at {where}",
        "shorten the sequence that is unrolled, or run one step of the loop at a time",
    )


class Builder:
    """`op.Relu(x)` makes any standard operator; `op.node` makes one with several outputs.

    An operand may be a number, a list or an array, which takes the type that the operator needs there.
    Arithmetic on values (`x * 2 + y`) works in a rule, and inside `with builder.at(origin):`.
    """

    unsimplified: frozenset[str] = frozenset()  # operators that are folded, but otherwise kept as they are

    def __init__(self, *, simplify: bool = True) -> None:
        self.origin = ""
        self._simplify = simplify
        self._made: dict[Hashable, tuple[Value, ...]] = {}
        self._types: dict[Hashable, list[TensorType]] = {}
        self.count = 0  # of the nodes that it has been asked for

    @contextlib.contextmanager
    def at(self, origin: str) -> Iterator[Builder]:
        """Nodes made inside carry this name of the user's."""
        token, outer, self.origin = active_builder.set(self), self.origin, origin
        try:
            yield self
        finally:
            self.origin = outer
            active_builder.reset(token)

    @contextlib.contextmanager
    def unshared(self) -> Iterator[None]:
        """Nodes made inside are not offered again to later callers."""
        shared, self._made = self._made, {}
        try:
            yield
        finally:
            self._made = shared

    def __getattr__(self, op: str) -> Callable[..., Value]:
        if not op[0].isupper() or (known := schemas.schema(op)) is None:
            raise AttributeError(f"ONNX has no operator {op!r}")

        def make(*operands: Operand | None, **attrs: Any) -> Value:
            if len(operands) > known.max_inputs or not attrs.keys() <= known.kinds.keys():
                attributes = ", ".join(known.kinds) or "none"
                raise TypeError(
                    f"{op} takes the inputs {', '.join(known.input_names)}; its attributes are {attributes}"
                )
            return self.node(op, operands, attrs)[0]

        return make

    def node(
        self,
        op: str | CustomOp,
        operands: Sequence[Operand | None],
        attrs: Mapping[str, Any] | None = None,
        outputs: int | None = None,
        declared: Sequence[Sketch | None] = (),
    ) -> tuple[Value, ...]:
        """`outputs` defaults to as many as the operator must have."""
        custom, name = (op, f"custom::{op.name}") if isinstance(op, CustomOp) else (None, op)
        known = schemas.schema(name)
        values = _as_values(operands, known)
        given = {key: schemas.plain(value) for key, value in (attrs or {}).items() if value is not None}
        count = max(outputs or 1, known.min_outputs if known else 1)
        if known:
            given = {**known.defaults, **given}
            canonical.spell(name, values, given, count)
        while values and values[-1] is None:
            values.pop()
        return self._make(Node(name, values, given, self.origin, custom), count, declared)

    def copy(self, node: Node, operands: Sequence[Operand | None] | None = None, **attrs: Any) -> tuple[Value, ...]:
        """The same node, with other operands or some other attributes."""
        declared = [(value.dtype, value.known_dims) for value in node.outputs]
        operands = node.operands if operands is None else operands
        return self.node(node.custom or node.op, operands, {**node.attrs, **attrs}, len(node.outputs), declared)

    def accept(self, node: Node) -> tuple[Value, ...]:
        """Sees each node that is about to stay in the graph. A subclass may return other values for it."""
        return node.outputs

    def _make(self, node: Node, count: int, declared: Sequence[Sketch | None]) -> tuple[Value, ...]:
        self.count += 1
        if self.count > limits.NODES:
            raise too_many_nodes(node.label)
        attrs = _frozen(node.attrs)
        small = [_small_constant(value) for value in node.operands]
        key = (node.op, attrs, count, *(tiny or value for tiny, value in zip(small, node.operands, strict=True)))
        if key in self._made:
            return self._made[key]
        if self._simplify and node.op in ("Shape", "Size") and node.inputs[0].is_static:
            shape = node.inputs[0].shape
            sizes = shape[node.attrs["start"] : node.attribute("end")] if node.op == "Shape" else node.inputs[0].size
            return (constant(sizes, INT64),)

        kinds = (tiny or (v and (v.dtype, v.known_dims, v.items)) for tiny, v in zip(small, node.operands, strict=True))
        type_key = (node.op, attrs, count, *kinds)
        types = self._types.get(type_key) or infer(node, count, declared)
        node.outputs = tuple(Value(dtype, dims, node, index) for index, (dtype, dims) in enumerate(types))
        if "::" not in node.op and all(value.is_static for value in node.outputs):
            self._types[type_key] = types
        if node.output.dtype.kind == "i":
            node.output.items = infer_items(node)

        results = (self._simpler(node) if self._simplify else None) or self.accept(node)
        if node.op not in traits.RANDOM:
            self._made[key] = results
        return results

    def _simpler(self, node: Node) -> tuple[Value, ...] | None:
        if all(value.is_static and value.size == 0 for value in node.outputs):
            return tuple(constant(np.zeros(value.shape, value.dtype)) for value in node.outputs)
        first = node.output
        if first.items and all(isinstance(item, int) for item in first.items):
            return (constant(np.array(first.items, first.dtype).reshape(first.shape)),)
        if node.op not in traits.RANDOM and all(value.const is not None for value in node.inputs):
            check_size(node, sum(value.size * value.dtype.itemsize for value in node.outputs if value.is_static))
            with contextlib.suppress(kernels.CannotRun):
                return tuple(constant(array) for array in kernels.fold(node))
        simpler = None if node.op in self.unsimplified else canonical.simplify(self, node)
        return None if simpler is None else (simpler,)

    def assume(self, x: Value, dims: Sequence[Dim]) -> Value:
        """The same tensor, with names for its dynamic axes that inference cannot find. The caller vouches for them."""
        if x.node is None or tuple(dims) == x.known_dims or len(x.node.outputs) > 1:
            return x
        node = Node(x.node.op, x.node.operands, x.node.attrs, x.node.origin, x.node.custom)
        node.outputs = (Value(x.dtype, tuple(dims), node),)
        return node.output

    def cast(self, x: Value, dtype: npt.DTypeLike) -> Value:
        return self.Cast(x, to=np.dtype(dtype))

    def reshape(self, x: Value, dims: Sequence[Dim]) -> Value:
        """`dims` may hold -1, and dynamic axes that stay where they are or of which there is one."""
        if tuple(dims) == x.known_dims:
            return x
        if 0 in dims and all(isinstance(size, int) for size in dims):
            return self.Reshape(x, list(dims), allowzero=1)
        vector = canonical.shape_vector(x.known_dims, dims)
        if vector is None:
            raise Decline(f"it cannot reshape {show_dims(x.known_dims)} to {show_dims(dims)}")
        return self.Reshape(x, vector)

    def slice(self, x: Value, axis: int, start: int, end: int | None = None, step: int = 1) -> Value:
        if end is None:
            end = 2**31 - 1 if step > 0 else -(2**31)
        return self.Slice(x, [start], [end], [axis], [step])

    def move_axis(self, x: Value, source: int, destination: int) -> Value:
        perm = [axis for axis in range(x.rank) if axis != source % x.rank]
        perm.insert(destination % x.rank, source % x.rank)
        return self.Transpose(x, perm=perm)

    def stack(self, parts: Sequence[Value], axis: int = 0) -> Value:
        return self.Concat(*(self.Unsqueeze(part, [axis]) for part in parts), axis=axis)


def check_size(node: Node, size: int) -> None:
    """Refuses to make a constant of `size` bytes that is over the limit, and larger than what it is made from."""
    if size > limits.FOLDED_BYTES and size > 4 * sum(v.const.nbytes for v in node.inputs if v.const is not None):
        raise ModelError(
            "constant-too-large",
            f"{node.label} would become a constant of {size / 2**30:.1f} GiB; "
            f"the limit is {limits.FOLDED_BYTES / 2**30:g} GiB",
            "check the shapes that reach this node",
        )


def _small_constant(value: Value | None) -> Hashable:
    if value is None or value.const is None or value.const.size > SMALL or value.dtype.kind == "O":
        return None
    return (value.dtype, value.known_dims, value.const.tobytes())


def _frozen(attrs: Mapping[str, Any]) -> Hashable:
    return tuple(
        (key, (value.dtype, value.shape, value.tobytes()) if isinstance(value, np.ndarray) else repr(value))
        if isinstance(value, np.ndarray) or type(value).__hash__ is None
        else (key, value)
        for key, value in sorted(attrs.items())
    )


def _as_values(operands: Sequence[Operand | None], known: schemas.Schema | None) -> list[Value | None]:
    values = [operand if isinstance(operand, Value) else None for operand in operands]
    typed = [(index, value.dtype) for index, value in enumerate(values) if value is not None]
    for index, operand in enumerate(operands):
        if operand is None or isinstance(operand, Value):
            continue
        array = np.asarray(operand)
        dtype = next((kind for other, kind in typed if known and known.group(other) == known.group(index)), None)
        if dtype is None and known and known.group(index) == "tensor(int64)":
            dtype = INT64
        elif dtype is None and (array.dtype == np.float64 or (known and known.only_float(index))):
            dtype = FLOAT
        elif dtype is not None and dtype.kind in "iu" and array.dtype.kind == "f" and (array % 1).any():
            raise Decline(f"it needs float arithmetic, and has {dtype}")
        values[index] = constant(array, dtype)
    return values


Visit = Callable[[Builder, Node], Result | None]


def as_results(node: Node, result: Result) -> list[Value | None]:
    results: list[Value | None] = [result] if isinstance(result, Value) else list(result)
    return [*results, *[None] * len(node.outputs)][: len(node.outputs)]


def rewrite(
    graph: Graph,
    visit: Visit | None = None,
    *,
    builder: Builder | None = None,
    replace: Mapping[Value, Value] | None = None,
    inputs: Mapping[str, Value] | None = None,
    mapping: dict[Value, Value] | None = None,
) -> Graph:
    """A new graph, made by replaying each node through `visit`, which returns its replacement or None to keep it.

    `visit` sees a node whose operands are the new values, and whose outputs are still the old ones, so
    `graph.uses(node.output)` works. `replace` swaps values from the start; the new graph then has `inputs`.
    `mapping` receives each old value's new one.
    """
    op = builder or Builder()
    new = {} if mapping is None else mapping
    new.update(replace or {})
    for old in graph.nodes:
        if replace and all(value in replace for value in old.outputs):
            continue
        operands = tuple(value and new.get(value, value) for value in old.operands)
        node = old
        if operands != old.operands:
            node = Node(old.op, operands, old.attrs, old.origin, old.custom)
            node.outputs = old.outputs
        with op.at(old.origin):
            result = visit(op, node) if visit else None
            if result is None:
                result = op.accept(old) if node is old else op.copy(node)
        for before, after in zip(old.outputs, as_results(old, result), strict=True):
            if after is None:
                if graph.is_used(before):
                    raise AssertionError(f"the rewrite of {old.label} dropped an output that is read")
            elif after is not before and not (replace and before in replace):
                new[before] = after
                if after.node is not None and not after.name and after.known_dims == before.known_dims:
                    after.name = before.name
    outputs = {name: new.get(value, value) for name, value in graph.outputs.items()}
    return dataclasses.replace(graph, inputs=graph.inputs if inputs is None else inputs, outputs=outputs)
