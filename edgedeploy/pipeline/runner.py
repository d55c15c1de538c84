"""Executes a Plan."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from multiprocessing.pool import AsyncResult, ThreadPool  # its threads, unlike an executor's, do not outlast Ctrl-C
from typing import Any

from edgedeploy.contracts.folder import BuildFolder
from edgedeploy.pipeline.plan import Plan, Step
from edgedeploy.pipeline.steps import (
    artifact,
    decode,
    importing,
    lower,
    normalise,
    precision,
    publish,
    recognise,
    reference,
)
from edgedeploy.pipeline.steps.values import Context
from edgedeploy.pipeline.targets.dialect import target_refusal
from edgedeploy.pipeline.workspace import Workspace
from edgedeploy.support.errors import ModelError
from edgedeploy.support.journal import Journal, Remarks
from edgedeploy.tasks.task import Task
from edgedeploy.verify.blame import RoundingMatters
from edgedeploy.verify.levels import PrecisionLoss

FUNCTIONS: dict[str, Callable[..., Any]] = {
    "import": importing.import_source,
    "recognise": recognise.recognise,
    "normalise": normalise.normalise_model,
    "decode": decode.decode_task,
    "legalise": lower.legalise_model,
    "split": lower.split_model,
    "reference": reference.run_source,
    "precision": precision.choose_precision,
    "compile": artifact.compile_model,
    "verify": artifact.verify_artifact,
    "publish": publish.publish_build,
}
_WRONG_RESULT = ("mismatch", "precision-loss", "nms-cap")
# Whether a fallback may avoid an error, given the results so far.
_MAY_AVOID: dict[str, Callable[[ModelError, Mapping[str, Any]], bool]] = {
    "no_parser_head": lambda error, done: isinstance(error, lower.HeadNotMade),
    "keep_rounding": lambda error, done: isinstance(error, RoundingMatters),
    "no_shortlist": lambda error, done: (
        error.code in _WRONG_RESULT and "split" in done and done["legalise"].rewritten.detections.shortlisted
    ),
    "all_in_fp32": lambda error, done: isinstance(error, PrecisionLoss),
    "judge_what_is_read": lambda error, done: (
        error.code in ("fp16-drift", "precision-loss")
        and (task := done["decode"].task)
        and type(task).read is not Task.read
    ),
    "search_every_sample": lambda error, done: error.code in _WRONG_RESULT and "compile" in done,
}
# Refusals that other inputs may not meet.
_OF_THE_DATA = ("precision-loss", "fp16-drift", "fp16-overflow", "fp16-underflow", "integer-overflow")


class _Run:
    def __init__(self, plan: Plan, workspace: Workspace, until: str) -> None:
        self.steps: list[Step] = []
        for step in reversed(plan.steps):
            if step.name == until or any(step.name in later.needs for later in self.steps):
                self.steps.insert(0, step)
        self.context = Context(plan, plan.recipe, workspace, time.perf_counter())
        self.results: dict[str, Any] = {}
        self.remarks: dict[str, Remarks] = {}

    def journal(self) -> Journal:
        journal = Journal()
        for step in self.steps:
            journal.extend(self.remarks.get(step.name, Remarks()))
        return journal

    def _work(self, step: Step) -> Callable[[], tuple[Any, Remarks]]:
        context = replace(self.context, earlier=self.journal().remarks(), journal=Journal())
        needs = [self.results[name] for name in step.needs]

        def work() -> tuple[Any, Remarks]:
            return FUNCTIONS[step.name](context, *needs), context.journal.remarks()

        return partial(context.workspace.shared, step.key, work) if step.shared else work

    def _in_order(self, pool: ThreadPool, beside: dict[str, AsyncResult[tuple[Any, Remarks]]]) -> None:
        """A later step starts as soon as it has what it needs. Its result, or its error, waits for its turn."""
        while left := [step for step in self.steps if step.name not in self.results]:
            for later in left[1:]:
                if later.name not in beside and self.results.keys() >= {*later.needs}:
                    beside[later.name] = pool.apply_async(self._work(later))
            name = left[0].name
            self.results[name], self.remarks[name] = beside[name].get() if name in beside else self._work(left[0])()
            if name == "recognise":
                self.context = replace(self.context, recipe=recognise.completed(self.context.plan, self.results[name]))

    def _fall_back(self, error: ModelError) -> bool:
        """Forgets the results of the step that has a fallback for this error, and of all that need it."""
        taken = self.context.fallbacks
        offered = ((step, name) for step in self.steps for name in step.fallbacks if name not in taken)
        for step, name in (each for each in offered if _MAY_AVOID[each[1]](error, self.results)):
            self.context = replace(self.context, fallbacks=taken | {name})
            for each in self.steps:
                if each is step or not self.results.keys() >= {*each.needs}:
                    self.results.pop(each.name, None)
                    self.remarks.pop(each.name, None)
            return True
        return False

    def execute(self) -> None:
        beside: dict[str, AsyncResult[tuple[Any, Remarks]]] = {}
        rounding = None  # if its fallback fails too, this error still says best what is wrong
        with ThreadPool(1) as pool:
            while True:
                try:
                    return self._in_order(pool, beside)
                except Exception as error:
                    if not isinstance(error, ModelError) or not self._fall_back(error):
                        for each in beside.values():
                            each.wait()
                        if rounding and isinstance(error, ModelError):
                            raise rounding from None
                        raise
                    rounding = error if isinstance(error, RoundingMatters) else rounding


def run(plan: Plan, workspace: Workspace, until: str, journal: Journal | None = None) -> dict[str, Any]:
    """The result of `until` and of each step that it needs, by name. `journal` gets the remarks of those that end."""
    started = _Run(plan, workspace, until)
    try:
        started.execute()
    finally:
        if journal is not None:
            journal.extend(started.journal())
    return started.results


def build(plan: Plan, workspace: Workspace) -> BuildFolder:
    if refusal := target_refusal(plan.recipe):
        raise refusal
    try:
        return run(plan, workspace, "publish")["publish"]
    except ModelError as error:
        if error.code in _OF_THE_DATA and not plan.recipe.settings.samples:
            error.message = f"on generated data, {error.message}"
            error.hint = f"set `samples:` to real inputs, on which it may hold. If it does not, {error.hint}"
        raise
