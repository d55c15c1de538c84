"""Compiles a graph and executes the blob. Where that fails, it finds the node and tries its equivalent forms."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from edgedeploy.graph import Decline, Graph, Node, Tensors
from edgedeploy.pipeline.targets.backend import CompileJob
from edgedeploy.support.errors import ModelError
from edgedeploy.support.journal import Rewrite
from edgedeploy.support.progress import progress
from edgedeploy.support.spool import spool
from edgedeploy.support.threads import in_parallel
from edgedeploy.support.workers import WorkerFailure
from edgedeploy.verify.fidelity import Miscompilation, behind_decisions, decides
from edgedeploy_myriad.artifact.blob import Blob
from edgedeploy_myriad.artifact.stages import Stage, last_computing
from edgedeploy_myriad.compiling import failures
from edgedeploy_myriad.compiling.audit import BlobMismatch
from edgedeploy_myriad.compiling.fidelity import execute
from edgedeploy_myriad.compiling.jobs import job_for
from edgedeploy_myriad.simulator import Simulator, StageFault, UnknownStage
from edgedeploy_myriad.workarounds import equivalents

MOST_REPAIRS = 12  # each takes a search
REPAIR_SECONDS = 300  # after these, no further search starts

Compile = Callable[[CompileJob], tuple[Blob, Sequence[Stage]]]  # raises WorkerFailure


@dataclass(frozen=True)
class Outcome:
    job: CompileJob
    blob: Blob
    stages: Sequence[Stage]
    outputs: Sequence[Tensors] = ()  # for each feed; none if a stage could not be executed
    stage_fault: StageFault | None = None
    faithful: bool = True
    fault: Miscompilation | None = None
    rewrites: Sequence[Rewrite] = ()


def compile_faithfully(job: CompileJob, compile_job: Compile, check_tools: Callable[[], object] = bool) -> Outcome:
    """The job's folder gets the last graph that was tried, and its blob. `check_tools` raises if they are to blame."""
    rewrites: list[Rewrite] = []
    end = time.monotonic() + REPAIR_SECONDS
    for attempt in itertools.count():
        may_repair = job.dialect is not None and attempt < MOST_REPAIRS and time.monotonic() < end
        try:
            outcome, feed = _executed(job, *compile_job(job))
        except WorkerFailure as failure:
            check_tools()
            search = _Search(job, compile_job, job.feeds[0], None)
            node = search.failing_node(failure)
            repaired = node and may_repair and failure.kind != "timeout" and search.repaired(node)
            if not repaired:
                raise failures.explain(failure, node.origin if node else None) from failure
            reason = "the Myriad compiler failed on it"
        except BlobMismatch:
            search = _Search(job, compile_job, job.feeds[0], None)
            node = failures.find_culprit(job.graph, search.attempt, job.deadline) if may_repair else None
            if not (repaired := node and search.repaired(node)):
                raise
            reason = "the Myriad compiler changed its shape, or dropped it"
        else:
            if feed is None:
                return dataclasses.replace(outcome, rewrites=rewrites)
            progress("The blob gives other results than its graph; compiling parts of the graph to find the node")
            search = _Search(job, compile_job, feed, outcome.blob)
            node = failures.find_culprit(job.graph, search.attempt, job.deadline)
            repaired = node and may_repair and search.repaired(node)
            if not repaired:
                return dataclasses.replace(
                    outcome, faithful=False, fault=search.blame(node, outcome), rewrites=rewrites
                )
            reason = f"the Myriad compiler made it wrong, in {search.place}"
        graph, form, nodes = repaired
        rewrites += [Rewrite("compile", each.origin, each.op, form, reason) for each in nodes]
        job = job_for(job, graph, job.folder)
    raise AssertionError


def _executed(job: CompileJob, blob: Blob, stages: Sequence[Stage]) -> tuple[Outcome, Tensors | None]:
    """With a feed on which the blob is not its graph, if there is one.

    The first is compared closely. The others are too once their results have failed the build.
    """

    def run(index: int) -> Any:
        return Simulator(blob)(job.feeds[index]) if index else execute(blob, job.graph, job.feeds[0])

    results = in_parallel(run, range(len(job.feeds)))
    if (first := next(results)).outputs is None:
        return Outcome(job, blob, stages, stage_fault=first.fault), job.feeds[0]
    try:
        outputs = spool(itertools.chain([first.outputs], results))
    except StageFault as fault:
        failing = next(feed for feed in job.feeds[1:] if execute(blob, job.graph, feed).fault)
        return Outcome(job, blob, stages, stage_fault=fault), failing
    outcome = Outcome(job, blob, stages, outputs)
    if set(first.wrong) - behind_decisions(job.graph):
        return outcome, job.feeds[0]
    if not job.searches_every_sample:
        return dataclasses.replace(outcome, faithful=not first.wrong), None
    later = (feed for feed in job.feeds[1:] if execute(blob, job.graph, feed).wrong)
    return outcome, job.feeds[0] if first.wrong else next(later, None)


class _Search:
    """Compiles the first nodes of a graph alone. There is no `whole` blob if the compiler fails on all of them."""

    def __init__(self, job: CompileJob, compile_job: Compile, feed: Tensors, whole: Blob | None) -> None:
        self._job, self._compile, self._feed, self._failing = job, compile_job, feed, whole is None
        self.place = last_computing(whole) if whole else ""  # the stage that was last seen to be wrong

    def _is_right(self, part: Graph, deadline: float) -> bool:
        """Raises WorkerFailure or ModelError if it does not compile."""
        job = dataclasses.replace(job_for(self._job, part, self._job.scratch / "part"), deadline=deadline)
        blob, _ = self._compile(job)
        found = execute(blob, part, self._feed)
        if found.wrong:
            self.place = str(found.fault) if found.fault else last_computing(blob)
        return not found.wrong

    def attempt(self, part: Graph, deadline: float) -> None:
        """A part that goes wrong in another way than the whole says nothing about the whole."""
        try:
            differs = not self._is_right(part, deadline) and not self._failing
        except WorkerFailure:
            if self._failing:
                raise
            return
        except (ModelError, UnknownStage) as error:
            differs = self._failing and isinstance(error, BlobMismatch)
        if differs:
            raise failures.Differs

    def failing_node(self, failure: WorkerFailure) -> Node | None:
        named = failure.kind == "raised" and failures.origin_in(failure.cause, self._job.origins)
        known = next((node for node in self._job.graph.nodes if node.origin == named), None)
        if known and self._job.dialect is None:
            return known
        progress("The Myriad compiler gave up; compiling parts of the graph to find the node")
        return failures.find_culprit(self._job.graph, self.attempt, self._job.deadline) or known

    def repaired(self, node: Node) -> tuple[Graph, str, list[Node]] | None:
        """The graph with the first form that is right, that form's name, and the nodes that took it."""
        graph, dialect, place = self._job.graph, self._job.dialect, self.place
        assert dialect is not None
        part, nodes = failures.prefix(graph, graph.nodes.index(node) + 1), equivalents.alike(graph, node)
        try:
            for form in equivalents.forms_of(node, dialect) if self._failing or not decides(node) else ():
                with contextlib.suppress(Decline, ModelError, UnknownStage, WorkerFailure):
                    if self._is_right(equivalents.with_form(part, [node], form, dialect), failures.TRIAL_SECONDS):
                        return equivalents.with_form(graph, nodes, form, dialect), form.name, nodes
            return None
        finally:
            self.place = place

    def blame(self, node: Node | None, outcome: Outcome) -> Miscompilation | None:
        """Ties may go either way, so a difference that starts at a choice proves nothing."""
        if outcome.stage_fault:
            return Miscompilation(node, str(outcome.stage_fault))
        return None if node and decides(node) else Miscompilation(node, self.place)
