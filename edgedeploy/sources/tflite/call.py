"""What the formula of a TFLite operator is given."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from edgedeploy.graph.core import DType
from edgedeploy.sources.emit import Emitter, Shape, Tensor, Unsupported
from edgedeploy.sources.tflite.file import enum_name


@dataclass(frozen=True)
class Call:
    name: str  # of the operator
    options: Any  # its table of options
    custom: bytes  # a custom operator's options
    shapes: Sequence[Shape]  # of the results, as the file states them
    dtype: DType  # of the first result
    subgraph: Callable[[int, Sequence[Tensor]], list[Tensor]]  # writes another subgraph's nodes in place

    def option(self, name: str, default: Any = 0) -> Any:
        """A file leaves out a table whose options are all at their defaults."""
        return getattr(self.options, name, default)

    @property
    def same_padding(self) -> bool:
        return enum_name("Padding", self.option("padding")) == "SAME"


# Of the emitter, the call and the operands. Quantised operands arrive as real numbers, and an omitted one is None.
Formula = Callable[..., Tensor | Sequence[Tensor]]


def activation(op: Emitter, x: Tensor, code: int) -> Tensor:
    name = enum_name("ActivationFunctionType", code)
    if name in ("RELU6", "RELU_N1_TO_1"):
        return op.Clip(x, *((0, 6) if name == "RELU6" else (-1, 1)))
    if name in ("RELU", "TANH"):
        return op.Relu(x) if name == "RELU" else op.Tanh(x)
    if name != "NONE":
        raise Unsupported(f"it has the fused activation {name}")
    return x
