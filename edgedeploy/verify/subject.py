"""A lowered model with its samples and the source's outputs: what every level of verification is about.

It runs graphs and gives plain results. levels.py judges them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from edgedeploy.contracts.manifest import NmsCap, Port
from edgedeploy.graph import Graph, Tensors
from edgedeploy.graph.runner import Runner
from edgedeploy.passes.lower import Lowered
from edgedeploy.passes.precision.emulate import jittered
from edgedeploy.samples.load import Samples
from edgedeploy.sources import Reference
from edgedeploy.support.spool import Lazy, spool
from edgedeploy.verify import boundary
from edgedeploy.verify.judge import Judge
from edgedeploy.verify.policy import Policy


@dataclass(frozen=True)
class Subject:
    source: Graph  # as it was read, before any lowering
    read_by: str  # the step of the Plan that is to blame if that graph is wrong already
    lowered: Lowered
    samples: Samples
    reference: Reference
    graph_inputs: Sequence[Port]  # as model.onnx and host.onnx take them
    source_outputs: Sequence[Port]
    policy: Policy
    judge: Judge
    decoded: tuple[Port, ...] = ()  # what the task's decode graph gives, where that has joined the model

    @cached_property
    def feeds(self) -> Sequence[Tensors]:
        """The samples as `run` takes them."""
        return spool(sample.feed for sample in self.samples.items)

    @cached_property
    def prepared(self) -> Sequence[Tensors]:
        """The samples as model.onnx and host.onnx take them."""
        return Lazy(lambda feed: boundary.prepare(feed, self.graph_inputs), self.feeds)

    @cached_property
    def covered(self) -> dict[str, tuple[float, float]]:
        """The range of values that each input has in the samples."""
        covered: dict[str, tuple[float, float]] = {}
        for feed in self.feeds:
            for name, array in feed.items():
                if array.dtype.kind in "fiu" and (values := array[np.isfinite(array)]).size:
                    low, high = covered.get(name, (np.inf, -np.inf))
                    covered[name] = min(low, float(values.min())), max(high, float(values.max()))
        return covered

    @cached_property
    def outputs(self) -> tuple[Port, ...]:
        """What `run` gives."""
        return boundary.read_from(self.source_outputs, self.lowered.rewritten.lengths, self.lowered.rewritten.aliases)

    @property
    def caps(self) -> list[NmsCap]:
        """Those that can lose detections. Where the task's NMS reaches its cap, the host decodes that frame."""
        flags = {port.graph_name for port in self.decoded}
        return [cap for cap in self.lowered.rewritten.detections.caps if cap.flag not in flags]

    @cached_property
    def last_judged(self) -> dict[str, Any]:
        """For levels.py: the outputs that a search ends on are those that are then reported."""
        return {}

    @cached_property
    def _host(self) -> Runner | None:
        return Runner(self.lowered.host) if self.lowered.host else None

    def run_device(self, device: Graph) -> Sequence[Tensors]:
        """Runs a form of the device's part on each sample."""
        return spool(map(Runner(device), self.prepared))

    def finish(self, device_outputs: Sequence[Tensors]) -> Sequence[Tensors]:
        """The source's outputs for each sample, and any decoded tensors, from the device's."""
        ports = (*self.outputs, *self.decoded)
        tensors = (feed | outputs for feed, outputs in zip(self.prepared, device_outputs, strict=True))
        return spool(boundary.finish(each | self._host(each) if self._host else each, ports) for each in tensors)

    def run_whole(self, graph: Graph) -> Sequence[Tensors]:
        """The source's outputs for each sample, from a graph that has not been split and has the source's ports."""
        runner, ports = Runner(graph), boundary.read_from(self.source_outputs, graph.lengths, {})
        return spool(boundary.finish(runner(feed), ports) for feed in self.feeds)

    @cached_property
    def in_fp32(self) -> Sequence[Tensors]:
        """The source's outputs for each sample, from the lowered graph and its host tail."""
        return self.finish(self.run_device(self.lowered.device))

    @cached_property
    def in_jittered_fp32(self) -> Sequence[Tensors]:
        """The same, with each result moved in its last bits."""
        return self.finish(self.run_device(jittered(self.lowered.device)))

    @cached_property
    def in_float(self) -> Sequence[Tensors]:
        """What a source that rounds as it computes would give without that."""
        return self.judge.in_float or self.run_whole(self.lowered.rewritten.in_float)
