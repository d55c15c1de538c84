"""Values, nodes and graphs. They never change once built, so the stages of a build share them and their weights."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt

if TYPE_CHECKING:
    from edgedeploy.graph.builder import Builder, Operand, Result

Array = npt.NDArray[Any]
DType = np.dtype[Any]
Tensors = dict[str, Array]

FLOAT: DType = np.dtype("float32")
HALF: DType = np.dtype("float16")
INT32: DType = np.dtype("int32")
INT64: DType = np.dtype("int64")
BOOL: DType = np.dtype("bool")

# The builder that arithmetic on values adds its nodes to.
active_builder: ContextVar[Builder] = ContextVar("active_builder")


class Decline(Exception):
    """A rule or a conversion does not apply here. The message says why."""


@dataclass(frozen=True)
class Axis:
    """An axis whose size is not known at build time: `factor` times the size called `name`."""

    name: str
    factor: int = 1
    cause: str = field(default="", compare=False)  # the input or node where it became dynamic
    from_data: bool = field(default=False, compare=False)  # decided by values, not by the inputs' shapes

    def __str__(self) -> str:
        name = "?" if self.name.startswith("?") else self.name
        return name if self.factor == 1 else f"{self.factor}*{name}"


Dim = int | Axis
Dims = tuple[Dim, ...]
TensorType = tuple[DType, Dims | None]


def show_dims(dims: Iterable[object] | None) -> str:
    return "of unknown rank" if dims is None else f"[{', '.join('?' if dim is None else str(dim) for dim in dims)}]"


class Value:
    """A tensor: a graph input, a constant (`const`), or output number `index` of `node`."""

    __slots__ = ("__weakref__", "const", "dtype", "index", "items", "known_dims", "name", "node")
    __array_ufunc__ = None  # so that `array * value` comes here

    def __init__(self, dtype: DType, dims: Dims | None, node: Node | None = None, index: int = 0) -> None:
        self.dtype = dtype
        self.known_dims = dims  # None if even the rank is unknown
        self.node = node
        self.index = index
        self.const: Array | None = None
        self.name = ""  # the source's name for the same tensor, if it has one
        self.items: tuple[Dim | None, ...] | None = None  # the elements of a shape vector, as far as they are known

    @property
    def dims(self) -> Dims:
        if self.known_dims is None:
            raise Decline("a tensor's rank is not known")
        return self.known_dims

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def is_static(self) -> bool:
        return self.known_dims is not None and all(type(dim) is int for dim in self.known_dims)

    @property
    def shape(self) -> tuple[int, ...]:
        """The fixed shape. A rule that reads it declines a dynamic tensor; `dims` and `dim` take any."""
        if not self.is_static:
            raise Decline(f"it needs a fixed shape, and has {show_dims(self.known_dims)}")
        return self.known_dims  # type: ignore[return-value]

    def dim(self, axis: int) -> int:
        size = self.dims[axis]
        if isinstance(size, Axis):
            raise Decline(f"it needs a fixed size on axis {axis} of {show_dims(self.dims)}")
        return size

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    @property
    def array(self) -> Array:
        """The constant's content. A rule that reads it declines a run-time tensor."""
        if self.const is None:
            raise Decline(f"it needs {f'{self.name!r}' if self.name else 'an operand'} to be a constant")
        return self.const

    def ints(self) -> list[int]:
        return [int(item) for item in self.array.reshape(-1)]

    def made_by(self, *ops: str) -> Node | None:
        return self.node if self.node is not None and self.node.op in ops else None

    def __repr__(self) -> str:
        kind = self.node.op if self.node else "input" if self.const is None else "constant"
        return f"<{kind} {self.name} {self.dtype}{show_dims(self.known_dims)}>"

    def __add__(self, other: Operand) -> Value:
        return active_builder.get().Add(self, other)

    def __radd__(self, other: Operand) -> Value:
        return active_builder.get().Add(self, other)

    def __sub__(self, other: Operand) -> Value:
        return active_builder.get().Sub(self, other)

    def __rsub__(self, other: Operand) -> Value:
        return active_builder.get().Sub(other, self)

    def __mul__(self, other: Operand) -> Value:
        return active_builder.get().Mul(self, other)

    def __rmul__(self, other: Operand) -> Value:
        return active_builder.get().Mul(self, other)

    def __truediv__(self, other: Operand) -> Value:
        return active_builder.get().Div(self, other)

    def __rtruediv__(self, other: Operand) -> Value:
        return active_builder.get().Div(other, self)

    def __matmul__(self, other: Operand) -> Value:
        return active_builder.get().MatMul(self, other)

    def __rmatmul__(self, other: Operand) -> Value:
        return active_builder.get().MatMul(other, self)

    def __neg__(self) -> Value:
        return active_builder.get().Neg(self)


def constant(data: npt.ArrayLike, dtype: npt.DTypeLike | None = None) -> Value:
    """Python floats become float32, and Python ints int64."""
    array = np.asarray(data, dtype)
    if dtype is None and array.dtype == np.float64 and not isinstance(data, np.ndarray):
        array = array.astype(FLOAT)
    value = Value(array.dtype, array.shape)
    value.const = array
    return value


def placeholder(name: str, dtype: npt.DTypeLike, dims: Iterable[Dim] | None) -> Value:
    value = Value(np.dtype(dtype), None if dims is None else tuple(dims))
    value.name = name
    return value


@dataclass(frozen=True, eq=False)
class CustomOp:
    """An operator outside the ONNX standard. Its nodes have the op `custom::<name>`."""

    name: str
    infer: Callable[[Sequence[Value], Mapping[str, Any]], Sequence[TensorType]]
    reference: Callable[[Sequence[Array], Mapping[str, Any]], Sequence[Array]]
    decompose: Callable[[Builder, Node], Result] | None = None
    domain: str = "edgedeploy"  # in model.onnx
    plugin: Any = None  # whatever a backend needs to run it natively


class Node:
    """`op` is an ONNX name, or `domain::name` outside the standard. An omitted optional input is None.

    `attrs` holds plain values, with the schema's defaults filled in. A subgraph is a Graph whose last inputs
    are the outer values that it captures; those are also the node's last `attrs["captures"]` inputs.
    """

    __slots__ = ("attrs", "custom", "inputs", "op", "operands", "origin", "outputs")

    def __init__(
        self,
        op: str,
        operands: Sequence[Value | None],
        attrs: Mapping[str, Any],
        origin: str,
        custom: CustomOp | None = None,
    ) -> None:
        self.op = op
        self.operands = tuple(operands)
        # Those that are present. Use `optional` where an earlier one may be omitted.
        self.inputs = tuple(value for value in self.operands if value is not None)
        self.attrs = attrs
        self.origin = origin  # the user's name for the node that this one came from
        self.custom = custom
        self.outputs: tuple[Value, ...] = ()

    def optional(self, index: int) -> Value | None:
        return self.operands[index] if index < len(self.operands) else None

    @property
    def output(self) -> Value:
        return self.outputs[0]

    def attribute(self, name: str, default: Any = None) -> Any:
        return self.attrs.get(name, default)

    @property
    def label(self) -> str:
        return f"node '{self.origin}' ({self.op.rpartition('::')[2]})"

    def __repr__(self) -> str:
        return f"<{self.op} {self.origin} {list(self.operands)} {dict(self.attrs)} -> {list(self.outputs)}>"


@dataclass(frozen=True, eq=False)
class Graph:
    """Its nodes are those that the outputs need, so it never holds dead code."""

    inputs: Mapping[str, Value]
    outputs: Mapping[str, Value]
    # output -> padded axis -> another output, which holds that axis's true length
    lengths: Mapping[str, Mapping[int, str]] = field(default_factory=dict)

    @cached_property
    def nodes(self) -> list[Node]:
        return ancestors(self.outputs.values(), stop=self.inputs.values())

    @cached_property
    def _uses(self) -> Mapping[Value, list[Node]]:
        uses = defaultdict(list)
        for node in self.nodes:
            for value in node.inputs:
                uses[value].append(node)
        return dict(uses)

    @cached_property
    def _results(self) -> frozenset[Value]:
        return frozenset(self.outputs.values())

    def uses(self, value: Value) -> list[Node]:
        return self._uses.get(value, [])

    def is_output(self, value: Value) -> bool:
        return value in self._results

    def is_used(self, value: Value) -> bool:
        return value in self._uses or value in self._results

    def only_use(self, value: Value) -> Node | None:
        uses = self.uses(value)
        return uses[0] if len(uses) == 1 and not self.is_output(value) else None


def ancestors(values: Iterable[Value], stop: Iterable[Value] = ()) -> list[Node]:
    """The nodes that compute `values` from `stop`, inputs and constants, each after those that it reads."""
    boundary = set(stop)
    order: list[Node] = []
    seen: set[Node] = set()
    stack = [(value.node, False) for value in reversed(list(values)) if value.node and value not in boundary]
    while stack:
        node, ready = stack.pop()
        if ready:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            for value in reversed(node.operands):
                if value is not None and value.node is not None and value.node not in seen and value not in boundary:
                    stack.append((value.node, False))
    return order


def with_subgraphs(nodes: Collection[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        for body in node.attrs.values():
            if isinstance(body, Graph):
                yield from with_subgraphs(body.nodes)


def descendants(graph: Graph, roots: Iterable[Node]) -> set[Node]:
    """These nodes, and all that follows them."""
    tail = set(roots)
    for node in graph.nodes:
        if any(value.node in tail for value in node.inputs):
            tail.add(node)
    return tail
