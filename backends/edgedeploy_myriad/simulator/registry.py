"""Declares the function that executes each kind of stage."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from edgedeploy_myriad.simulator.memory import Tensor

Function = TypeVar("Function", bound=Callable[..., None])


@dataclass(frozen=True)
class Kernel:
    layout: str | None
    function: Callable[..., None]

    def __call__(self, parameters: bytes, tensors: Sequence[Tensor]) -> None:
        values = [parameters] if self.layout is None else struct.unpack_from(f"<{self.layout}", parameters)
        self.function(*values, *tensors)


KERNELS: dict[str, Kernel] = {}


def stage(name: str, layout: str | None = "") -> Callable[[Function], Function]:
    """The function takes the stage's parameters, by the `struct` layout or else as bytes, and then its tensors."""

    def declare(function: Function) -> Function:
        KERNELS[name] = Kernel(layout, function)
        return function

    return declare
