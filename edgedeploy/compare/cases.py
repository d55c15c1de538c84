"""A finished entry, with the samples that it can be shown on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from edgedeploy.compare.results import Entry
    from edgedeploy.graph import Graph, Tensors
    from edgedeploy.pipeline.plan import Plan
    from edgedeploy.pipeline.workspace import Workspace
    from edgedeploy.runtime.build import Build
    from edgedeploy.verify.judge import Judge


@dataclass(frozen=True)
class Case:
    name: str
    feed: Tensors
    expected: Tensors  # from the source
    trial: str = ""


@dataclass
class Finished:
    """The build may have come from the cache, so what its folder lacks is found by running part of its Plan."""

    entry: Entry
    workspace: Workspace
    plan: Plan | None = None  # None for a folder that came without its recipe
    address: str | None = None  # of the device that ran it
    device_outputs: Sequence[Tensors] | None = None  # for each case, if a device gave them

    @cached_property
    def cases(self) -> Sequence[Case]:
        """The recipe's samples, or else the one whose outputs the folder stores."""
        from edgedeploy.pipeline.runner import run
        from edgedeploy.support.spool import spool

        if self.plan is None:
            return [Case("stored sample", *self.entry.build.sample())] if self.entry.build else []
        found = run(self.plan, self.workspace, "reference")["reference"]
        pairs = zip(found.samples.items, found.reference.outputs, strict=True)
        return spool(Case(sample.name, sample.feed, expected, sample.trial) for sample, expected in pairs)

    def judge(self, build: Build) -> Judge:
        """The build's own, for the cases."""
        from edgedeploy.pipeline.runner import run
        from edgedeploy.verify.ranking import ranks_of
        from edgedeploy.verify.stored_judge import load_judge

        judge = load_judge(build.folder, build.manifest)
        if self.plan is None:
            return judge
        graph = run(self.plan, self.workspace, "normalise")["normalise"].graph
        ranks = ranks_of(graph, judge.sets, [case.feed for case in self.cases])
        return replace(judge, ranks=ranks, in_float=(), trials=[case.trial for case in self.cases])

    def unrounded_graph(self) -> Graph | None:
        from edgedeploy.pipeline.runner import run

        return run(self.plan, self.workspace, "split")["split"].lowered.device if self.plan else None
