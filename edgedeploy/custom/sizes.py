"""Sizes that are not known yet. One `shapes` function thereby serves fixed shapes, ranges and a plugin's C++."""

from __future__ import annotations

from dataclasses import dataclass

from edgedeploy.graph.core import Axis, Dim


@dataclass(frozen=True, eq=False)
class Size:
    """A leaf, which `operator` names, or an operator with two operands."""

    operator: str
    operands: tuple[Size | int, ...] = ()
    axis: Axis | None = None

    def _with(self, operator: str, *operands: Size | int) -> Size:
        if not all(isinstance(operand, Size | int) for operand in operands):
            raise TypeError("a size takes only whole numbers")
        return Size(operator, operands)

    def __add__(self, other: Size | int) -> Size:
        return self._with("+", self, other)

    def __radd__(self, other: int) -> Size:
        return self._with("+", other, self)

    def __sub__(self, other: Size | int) -> Size:
        return self._with("-", self, other)

    def __rsub__(self, other: int) -> Size:
        return self._with("-", other, self)

    def __mul__(self, other: Size | int) -> Size:
        return self._with("*", self, other)

    def __rmul__(self, other: int) -> Size:
        return self._with("*", other, self)

    def __floordiv__(self, other: Size | int) -> Size:
        return self._with("/", self, other)

    def __rfloordiv__(self, other: int) -> Size:
        return self._with("/", other, self)

    def __eq__(self, other: object) -> bool:
        raise TypeError("a size that is not known yet cannot be compared; use only +, -, * and //")

    def __bool__(self) -> bool:
        return self == 0

    def __str__(self) -> str:
        return f"({self.operands[0]} {self.operator} {self.operands[1]})" if self.operands else self.operator


def from_dim(dim: Dim) -> Size | int:
    return Size(str(dim.name), axis=dim) if isinstance(dim, Axis) else dim


def to_dim(size: Size | int, cause: str) -> Dim:
    if not isinstance(size, Size):
        return size.__index__()
    if size.axis is not None:
        return size.axis
    dims = [to_dim(operand, cause) for operand in size.operands]
    axes = [dim for dim in dims if isinstance(dim, Axis)]
    factors = [dim for dim in dims if not isinstance(dim, Axis)]
    if size.operator == "*" and factors:
        return Axis(axes[0].name, axes[0].factor * factors[0], axes[0].cause, axes[0].from_data)
    named = f"?{size.operator}".join(f"{dim.factor}*{dim.name}" if isinstance(dim, Axis) else str(dim) for dim in dims)
    return Axis(f"?({named})", cause=cause, from_data=any(axis.from_data for axis in axes))
