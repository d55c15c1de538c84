"""Gives samples the state that a streaming model would have for them."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Mapping

import numpy as np

from edgedeploy.contracts.manifest import State
from edgedeploy.graph.core import Graph, Tensors
from edgedeploy.graph.runner import Runner
from edgedeploy.samples.load import Sample, Samples
from edgedeploy.support.spool import spool

WARM_UP = 32  # runs, after which a convolution's window over the past holds no initial value


def with_state(samples: Samples, state: Mapping[str, State], graph: Graph) -> Samples:
    """The first sample from the initial state; then each in turn, from the state that the runs before it left."""

    def given(sample: Sample, memory: Tensors) -> Sample:
        return dataclasses.replace(sample, source=sample.source | memory, feed=sample.feed | memory)

    def streamed() -> Iterator[Sample]:
        memory = {
            name: np.full(graph.inputs[name].shape, each.initial, graph.inputs[name].dtype)
            for name, each in state.items()
        }
        yield given(samples.items[0], memory)
        runner = Runner(graph)
        steps = itertools.chain(itertools.islice(itertools.cycle(samples.items), WARM_UP), samples.items)
        for step, sample in enumerate(steps):
            if step >= WARM_UP:
                yield given(sample, memory)
            outputs = runner(sample.feed | memory)
            memory = memory | {name: outputs[each.output] for name, each in state.items() if each.output}

    return Samples(samples.real, f"{samples.description}, run as a stream", spool(streamed()))
