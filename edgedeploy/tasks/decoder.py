"""A task's decode graph, on the host."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from edgedeploy.graph import Builder, Graph, Tensors
from edgedeploy.graph.runner import Runner
from edgedeploy.standalone.results import decoded, results_of
from edgedeploy.standalone.transform import Size, Transform, stretch
from edgedeploy.support.errors import UsageError
from edgedeploy.tasks.kinds.detection import Detection
from edgedeploy.tasks.outputs import Outputs, Shape
from edgedeploy.tasks.task import Agreement, Misfit, Task

ORIGIN = "the task's decoding"
Ports = tuple[tuple[str, np.dtype[Any], Shape], ...]


@contextlib.contextmanager
def misfits_refused(key: str = "task") -> Iterator[None]:
    """`key` is the recipe's key that the task comes from."""
    try:
        yield
    except Misfit as problem:
        cause, hint, *_ = *problem.args, f"correct the keys under {key}:, or remove them and add --auto"
        raise UsageError("task-mismatch", f"the recipe's {key} does not fit the model: {cause}", hint) from None


@dataclass(frozen=True)
class Decoder:
    task: Task
    graph: Graph  # from those of the model's outputs that the task reads
    size: Size | None
    ports: Ports  # all of the model's outputs

    @staticmethod
    def of(task: Task, example: Tensors, size: Size | None) -> Decoder:
        """`example` is what the model gave for one sample. Raises Misfit."""
        return _decoder(task, tuple((name, array.dtype, array.shape) for name, array in example.items()), size)

    @cached_property
    def _runner(self) -> Runner:
        return Runner(self.graph)

    def __call__(self, outputs: Tensors) -> Tensors:
        return self._runner({name: np.asarray(outputs[name], value.dtype) for name, value in self.graph.inputs.items()})

    @property
    def class_count(self) -> int | None:
        """Of a task with boxes. None where the model gives a class's number, and the task has no labels."""
        if not isinstance(self.task, Detection):
            return len(self.task.labels)
        with Builder().at(ORIGIN) as op:
            return self.task.class_count(Outputs.like(op, self.ports, self.size))

    @property
    def whole_frame(self) -> Transform:
        """For results in the frame's own pixels."""
        return stretch(self.size or (1, 1), self.size or (1, 1))

    def results(self, outputs: Tensors, min_score: float, fit: Transform | None = None) -> list[Any]:
        """One for each frame. `outputs` may also hold what the device has decoded."""
        return results_of(self.task, decoded(outputs, self, min_score), fit or self.whole_frame, min_score)

    def agreement(self, expected: Sequence[Tensors], got: Sequence[Tensors]) -> Agreement:
        """Of a build's outputs with the source's, over all samples. NaN agrees with nothing."""

        def frames(index: int) -> list[tuple[Any, Any]]:
            want, have = (self.results(side[index], self.task.least_score) for side in (expected, got))
            return list(zip(want, have, strict=True))

        found = self.task.agree(pair for index in range(len(expected)) for pair in frames(index))
        for want, have in zip(expected, got, strict=True):
            if any(np.isnan(have[name]).any() and not np.isnan(want[name]).any() for name in self.graph.inputs):
                return Agreement(found.metric, 0.0, max(found.cases, 1))
        return found


@lru_cache(maxsize=8)
def _decoder(task: Task, ports: Ports, size: Size | None) -> Decoder:
    with Builder().at(ORIGIN) as op:
        found = task.decode(op, outputs := Outputs.like(op, ports, size))
    return Decoder(task, Graph({name: outputs.tables[name].value for name in outputs.read}, found), size, ports)
