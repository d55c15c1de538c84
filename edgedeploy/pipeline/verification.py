"""The verify step: holds each level against the source, and names the first step that broke it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence

import numpy as np

from edgedeploy.backend import Trial
from edgedeploy.errors import EdgeDeployError, ModelError
from edgedeploy.folder import contract
from edgedeploy.folder.manifest import Check
from edgedeploy.graph import Graph, Node, Tensors
from edgedeploy.graph.kernels import CannotRun
from edgedeploy.graph.runner import Runner
from edgedeploy.lowering.lower import Stage
from edgedeploy.pipeline.conversion import Conversion
from edgedeploy.verify.blame import culprit, first_divergence
from edgedeploy.verify.judge import REWRITE_TOLERANCE, describe, excess, failures
from edgedeploy.verify.sets import has_rows

ROUNDED_TOLERANCE = 0.01
LOWERED = "lowered graph, FP32"
REPORT = "this is a fault in edgedeploy or in a rule of your own; `outputs:` can cut the graph before that node"
ROUNDS = "convert the float model, or raise `tolerance:`"


class Verification:
    def __init__(self, conversion: Conversion) -> None:
        self.conversion = conversion
        self.checks: list[Check] = []
        self._drifted = False

    @property
    def _source_rounds(self) -> bool:
        return self.conversion.is_quantised or self.conversion.normalised.narrow_floats

    @property
    def _rules_bound(self) -> float:
        rewrites = self.conversion.journal.rewrites
        return max([REWRITE_TOLERANCE, *(each.bound for each in rewrites if each.step not in ("dequantise", "widen"))])

    @property
    def bound(self) -> float:
        """What the rewrites may change in FP32. A source that rounds as it computes is held to the tolerance."""
        rounds = self._source_rounds or any(
            each.bound for each in self.conversion.journal.rewrites if each.step == "widen"
        )
        return max(self._rules_bound, self.conversion.judge.tolerance if rounds else 0)

    def _exact(self, level: str, outputs: Sequence[Tensors]) -> list[Check]:
        conversion = self.conversion
        return conversion.judge.outputs(level, "emulated", conversion.expected.outputs, outputs, self.bound)

    def run(self, device: Graph) -> list[Tensors]:
        runner = Runner(device)
        return [runner(feed) for feed in self.conversion.prepared]

    def lowered(self, device_outputs: Sequence[Tensors] | None = None) -> None:
        """`device_outputs` are the lowered graph's in FP32, where they are already known."""
        conversion = self.conversion
        self._require_finite_reference()
        try:
            outputs = conversion.finish(device_outputs or self.run(conversion.lowered.device))
        except CannotRun as error:
            raise self._mismatch(f"the lowered graph does not run: {error}") from None
        checks = self._exact(LOWERED, outputs)
        if failures(checks) and conversion.located.kind == "onnx":
            first = conversion.expected
            with contextlib.suppress(EdgeDeployError):
                conversion.expected = conversion.reference(second_opinion=True)
            if failures(second := self._exact(LOWERED, outputs)):
                conversion.expected = first
            else:
                conversion.journal.note(
                    f"{first.runtime} and ONNX's reference disagree on the source; the reference is used"
                )
                checks = second
        if failed := failures(checks):
            raise conversion.normalised.batch_doubt or self._mismatch(describe(failed[0]))
        self.checks += checks
        if self._source_rounds:
            self._against_float_source(outputs)
        for group in conversion.judge.sets:
            if not any(has_rows(group, outputs) for outputs in conversion.expected.outputs):
                conversion.journal.warn(
                    f"the source detects nothing on {conversion.samples.description}, which says little about "
                    f"{', '.join(group.outputs)}; set `samples:` to inputs with objects in them"
                )

    def _against_float_source(self, outputs: Sequence[Tensors]) -> None:
        """The source's own rounding needs a wide tolerance, in which a wrong rewrite could hide."""
        conversion = self.conversion
        graph = conversion.lowered.in_float
        expected = self._outputs_of(graph)
        # Where a result is rounded to an integer, the last bit of a float can move it by a whole step.
        steps = any(node.op in ("Round", "Floor") for node in graph.nodes)
        bound = max(self._rules_bound, ROUNDED_TOLERANCE if steps else 0)
        checks = conversion.judge.outputs("the same, against the source in float", "emulated", expected, outputs, bound)
        if failed := failures(checks):
            node = first_divergence(
                graph, conversion.feeds[0], conversion.lowered.device, conversion.prepared[0], bound
            )
            where = f"the step 'legalise' introduced it{culprit(node, conversion.journal.rewrites)}"
            raise ModelError("mismatch", f"verification failed: {describe(failed[0])}; {where}", REPORT)
        self.checks += checks

    def _outputs_of(self, graph: Graph) -> list[Tensors]:
        runner, ports = Runner(graph), self.conversion.outputs(graph.lengths, {})
        return [contract.finish(runner(feed), ports) for feed in self.conversion.feeds]

    def _require_finite_reference(self) -> None:
        conversion = self.conversion
        for name in conversion.graph.outputs:
            arrays = [outputs[name] for outputs in conversion.expected.outputs if outputs[name].size]
            if arrays and arrays[0].dtype.kind == "f" and all(np.isnan(array).all() for array in arrays):
                raise ModelError(
                    "no-reference",
                    f"the source gives only NaN for output '{name}' on {conversion.samples.description}, "
                    "so nothing can be verified",
                    "set `samples:` to inputs that the model is meant for",
                )

    def _mismatch(self, symptom: str) -> ModelError:
        """Runs the graphs on the way until one is wrong."""
        conversion = self.conversion
        feed, rewrites = conversion.feeds[0], conversion.journal.rewrites
        source_step = "normalise" if conversion.located.kind == "onnx" else "import"
        good: Graph | None = None
        for stage in [Stage(source_step, "reading the source", conversion.graph), *conversion.lowered.stages]:
            if stage.graph is not good and not self._holds(stage.graph):
                node = first_divergence(good, feed, stage.graph, feed, self.bound) if good else None
                where = f"the step '{stage.step}' introduced it while {stage.name}{culprit(node, rewrites)}"
                break
            good = stage.graph
        else:
            device = conversion.lowered.device
            node = first_divergence(good, feed, device, conversion.prepared[0], self.bound) if good else None
            step = "split" if node is None and conversion.lowered.host else "legalise"
            where = f"the step '{step}' introduced it{culprit(node, rewrites)}"
        hint = REPORT
        if self._source_rounds and good in (None, conversion.graph) and not self._holds(conversion.lowered.in_float):
            samples = "" if conversion.samples.real else "set `samples:` to real inputs, on which that matters less; "
            hint = f"the source rounds as it computes, and a build does not: {samples}{ROUNDS}"
        return ModelError(
            "mismatch", f"verification failed against {conversion.expected.runtime}: {symptom}; {where}", hint
        )

    def _holds(self, graph: Graph) -> bool:
        try:
            return not failures(self._exact("", self._outputs_of(graph)))
        except CannotRun:
            return False

    def repaired(self, device: Graph) -> None:
        """The FP16 repairs are equivalences, so in FP32 they must change nothing."""
        checks = self._exact("repaired graph, FP32", self.conversion.finish(self.run(device)))
        if failed := failures(checks):
            raise ModelError(
                "mismatch", f"verification failed: {describe(failed[0])}; the step 'precision' introduced it", REPORT
            )
        self.checks += checks

    def excess(self, device_outputs: Sequence[Tensors]) -> float:
        try:
            return excess(self._at_precision(Trial("", "emulated", device_outputs)))
        except CannotRun:
            return float("inf")

    def _at_precision(self, trial: Trial) -> list[Check]:
        conversion = self.conversion
        outputs = conversion.finish(trial.outputs)
        return conversion.judge.at_precision(trial.level, trial.label, conversion.expected.outputs, outputs)

    def emulated(self, device_outputs: Sequence[Tensors], emulation: Graph) -> None:
        conversion = self.conversion
        precision = conversion.settings.precision.upper()
        checks = self._at_precision(Trial(f"model.onnx, {precision}", "emulated", device_outputs))
        self.checks += checks
        if failed := failures(checks):
            feed, tolerance = conversion.prepared[0], conversion.judge.tolerance
            self._drift(
                failed[0], lambda: first_divergence(conversion.lowered.device, feed, emulation, feed, tolerance)
            )

    def _drift(self, failed: Check, locate: Callable[[], Node | None]) -> None:
        precision = self.conversion.settings.precision.upper()
        if self.conversion.samples.real:
            raise ModelError(
                "precision-loss",
                f"verification failed: in {precision}, {describe(failed)}; "
                f"the step 'precision' introduced it{culprit(locate(), ())}",
                "raise `tolerance:` if your task can bear this, or cut the graph before that node with `outputs:`",
            )
        self._drifted = True
        self.conversion.journal.warn(
            f"in {precision}, on random data, {describe(failed)}; random data says little about precision, "
            "so set `samples:` to real inputs before you trust this build"
        )

    def trial(self, trial: Trial) -> None:
        if not trial.outputs:
            self.checks.append(Check(level=trial.level, label="not run", metric="", detail=trial.detail))
            return
        try:
            checks = (
                self._exact(trial.level, self.conversion.finish(trial.outputs))
                if trial.exact
                else self._at_precision(trial)
            )
        except CannotRun as error:
            raise ModelError("mismatch", f"the host tail fails on what {trial.level} gives: {error}", REPORT) from None
        self.checks += checks
        if not (failed := failures(checks)) or (self._drifted and not trial.exact):
            return
        if trial.faithful():
            self._drift(failed[0], lambda: None)
            return
        node = trial.locate()
        raise ModelError(
            "mismatch",
            f"verification failed: in {trial.level}, {describe(failed[0])}; the step 'compile' introduced it"
            f"{culprit(node, self.conversion.journal.rewrites)}, though the graph that it was given is right",
            "the vendor's tool misreads that node, or fuses it wrongly; cut the graph before it with `outputs:`"
            if node
            else "the vendor's tool misreads a node; find it by cutting the graph with `outputs:`",
        )
