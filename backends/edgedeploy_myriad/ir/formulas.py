"""The table of an IR's layers, and what their formulas share."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from edgedeploy.graph import INT64, Builder, Decline, Result, Value

Formula = Callable[..., Result]  # of the builder, the layer and its operands
FORMULAS: dict[str, Formula] = {}


def formula(*kinds: str) -> Callable[[Formula], Formula]:
    def register(function: Formula) -> Formula:
        FORMULAS.update(dict.fromkeys(kinds, function))
        return function

    return register


def fixed(value: Value, what: str) -> Sequence[int]:
    if value.const is None:
        raise Decline(f"its {what} would be computed at run time; give the inputs fixed shapes")
    return [int(each) for each in value.array.reshape(-1)]


def vector(op: Builder, value: Value) -> Value:
    """As ONNX takes sizes and axes."""
    return op.Reshape(op.cast(value, INT64), [-1])
