"""What a comparison finds."""

from __future__ import annotations

import dataclasses
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from edgedeploy.contracts.cascade import ApplicationEstimate
from edgedeploy.contracts.manifest import DISAGREEMENT, Check, Estimate, Label, batch_of, frame_size
from edgedeploy.runtime.build import Build
from edgedeploy.runtime.cascade import Cascade
from edgedeploy.runtime.speed import application_estimates
from edgedeploy.support.errors import EdgeDeployError
from edgedeploy.support.units import shown_sides


@dataclass(frozen=True)
class Figure:
    metric: str
    label: Label
    value: float | None = None  # None if it was not run, or is not finite
    limit: float | None = None
    passed: bool | None = None
    detail: str = ""
    low: float | None = None  # the range of an estimate
    high: float | None = None


_NO_AGREEMENT = Figure("task agreement", "not run", detail="there is no build")
_NO_LATENCY = Figure("median latency", "not run", detail="no device measured it")
_NO_THROUGHPUT = Figure("inferences a second", "not run", detail="no device measured it")
_FRAME_RATE = "frames a second"


def _rate(metric: str, estimate: Estimate | ApplicationEstimate, detail: str) -> Figure:
    likely, low, high = (1000 / ms for ms in (estimate.ms, estimate.high_ms, estimate.low_ms))
    return Figure(metric, "estimated", likely, detail=detail, low=low, high=high)


def _frame_rate(estimate: ApplicationEstimate) -> Figure:
    return _rate(_FRAME_RATE, estimate, f"The bottleneck is {estimate.bottleneck}")


def estimated_speed(estimate: Estimate) -> tuple[Figure, Figure]:
    """The latency and the throughput."""
    detail = "; ".join(filter(None, [estimate.assumes and f"It assumes {estimate.assumes}", *estimate.unlike]))
    low, high = (estimate.latency_ms * ms / estimate.ms for ms in (estimate.low_ms, estimate.high_ms))
    latency = Figure("latency of one inference", "estimated", estimate.latency_ms, detail=detail, low=low, high=high)
    return latency, _rate(_NO_THROUGHPUT.metric, estimate, detail)


def output_errors(checks: Sequence[Check]) -> dict[str, Figure]:
    return {
        check.output: Figure(check.metric, check.label, check.error, check.tolerance, check.passed, check.detail)
        for check in checks
        if check.output is not None and not check.metric.startswith(DISAGREEMENT)
    }


def agreement(checks: Sequence[Check], has_task: bool) -> Figure:
    for check in checks:
        if check.metric.startswith(DISAGREEMENT) and check.error is not None:
            least = None if check.tolerance is None else round(1 - check.tolerance, 12)
            return Figure(check.metric.removeprefix(DISAGREEMENT), check.label, 1 - check.error, least, check.passed)
    why = "the samples hold nothing to compare" if has_task else "the recipe names no task"
    return dataclasses.replace(_NO_AGREEMENT, detail=why)


@dataclass(frozen=True)
class Entry:
    """One build, or why there is none. An entry with both was built, and then failed on its device."""

    name: str
    target: str
    precision: str
    build: Build | None = None
    error: EdgeDeployError | None = None
    errors: dict[str, Figure] = field(default_factory=dict)  # by output, against the source
    agreement: Figure = _NO_AGREEMENT
    latency_ms: Figure = _NO_LATENCY
    throughput: Figure = _NO_THROUGHPUT
    accuracy: dict[str, Figure] = field(default_factory=dict)  # on labelled data, by the keys of the JSON
    cascade: Cascade | None = None  # that the build is a model of
    model: str = ""  # its name there
    source_accuracy: dict[str, float] = field(default_factory=dict)  # at this build's size
    command: str | None = None  # that builds it alone, unless it came as a folder

    @property
    def input_size(self) -> tuple[int, int] | None:
        """The width and height of its picture."""
        return frame_size(self.build.manifest.inputs) if self.build else None

    @property
    def is_first(self) -> bool:
        return not self.cascade or self.model == next(iter(self.cascade.models))

    @property
    def whole(self) -> Figure | None:
        """A later model's agreement with its source from picture to result, on the earlier build's crops."""
        if not self.cascade or self.is_first:
            return None
        return agreement([check for check in self.cascade.manifest.checks if check.level == self.model], True)

    @cached_property
    def applications(self) -> Sequence[ApplicationEstimate]:
        """Of a cascade, its first model has them."""
        whole = self.cascade or self.build
        return application_estimates(whole) if whole and self.is_first else ()

    @property
    def rates(self) -> dict[int, Figure]:
        """The frame rate of a cascade, by the number of objects."""
        estimates = self.applications if self.cascade else ()
        return {each.objects or 1: _frame_rate(each) for each in estimates}

    @property
    def frame_rate(self) -> Figure:
        """The application's, with one object; or else the network's own. A device's figure overrules an estimate."""
        own, ports = self.throughput, self.build.manifest.inputs if self.build else ()
        frames = batch_of(port.usual_shape for port in ports)
        if self.applications and (self.cascade or own.label != "device"):
            return _frame_rate(self.applications[0])
        if self.cascade:
            return dataclasses.replace(_NO_THROUGHPUT, metric=_FRAME_RATE)
        value, low, high = (each and each * frames for each in (own.value, own.low, own.high))
        return dataclasses.replace(own, metric=_FRAME_RATE, value=value, low=low, high=high)

    @property
    def score(self) -> Figure | None:
        """The figure of accuracy to choose by."""
        return next((self.accuracy[key] for key in ("map50_95", "top1", "miou") if key in self.accuracy), None)

    @property
    def status(self) -> str:
        if self.build is None or self.error:
            return "failed"
        if self.build.manifest.doubts or any(f.passed is False for f in (*self.errors.values(), self.agreement)):
            return "unproven"
        if self.whole and self.whole.label == "not run":
            return "unproven"
        return "split" if self.build.manifest.host_ops else "ok"

    @property
    def size(self) -> int | None:
        """Of the blob or engine, in bytes. A bundle has none yet."""
        return self.build.artifact.stat().st_size if self.build and self.build.artifact else None

    @property
    def repairs(self) -> dict[str, int]:
        """How often each rule was applied, the commonest first."""
        return dict(Counter(each.rule for each in (self.build.manifest.rewrites if self.build else ())).most_common())

    def as_json(self) -> dict[str, Any]:
        record: dict[str, Any] = {"name": self.name, "target": self.target, "precision": self.precision}
        record |= {"status": self.status, "error": self.error and self.error.as_json()}
        if self.build:
            manifest = self.build.manifest
            record |= {"folder": str(self.build.folder), "artifact": manifest.artifact, "size": self.size}
            record |= {"input_size": self.input_size, "command": self.command}
            record |= {"build_seconds": manifest.seconds, "repairs": self.repairs}
            record |= manifest.model_dump(
                mode="json", include={"host_ops", "reference", "samples", "notes", "warnings", "doubts", "arithmetic"}
            )
            if self.latency_ms.label == "estimated" and self.build.estimate:
                record["estimate"] = self.build.estimate.model_dump(mode="json")
        record["errors"] = {name: dataclasses.asdict(figure) for name, figure in self.errors.items()}
        for key in ("agreement", "latency_ms", "throughput", "frame_rate"):
            record[key] = dataclasses.asdict(getattr(self, key))
        if self.cascade:
            record |= {"model": self.model, "whole": self.whole and dataclasses.asdict(self.whole)}
            record["rates"] = {objects: dataclasses.asdict(figure) for objects, figure in self.rates.items()}
        return record


@dataclass(frozen=True)
class Comparison:
    name: str
    entries: Sequence[Entry]
    page: Path | None = None
    data: str | None = None  # what the labelled data was
    fps: float | None = None  # the frame rate to reach

    @property
    def source_accuracy(self) -> dict[str, float]:
        """At the first size."""
        return next((each.source_accuracy for each in self.entries if each.source_accuracy), {})

    @property
    def has_sizes(self) -> bool:
        return len({each.input_size for each in self.entries if each.build and each.is_first}) > 1

    @property
    def candidates(self) -> list[Entry]:
        """Those that hold, and have a frame rate."""
        return [each for each in self.entries if each.is_first and not each.error and each.frame_rate.value]

    @property
    def best(self) -> Entry | None:
        """The most accurate that reaches `fps`. With no data, that is taken to be the largest size and precision."""

        def merit(entry: Entry) -> tuple[float | None, ...]:
            if entry.score:
                return round(entry.score.value or 0, 3), entry.frame_rate.value
            return math.prod(entry.input_size or ()), entry.precision != "int8", entry.frame_rate.value

        fast = [each for each in self.candidates if self.fps and (each.frame_rate.value or 0) >= self.fps]
        return max(fast, key=merit, default=None)

    @property
    def accuracy(self) -> dict[str, dict[str, float | None]]:
        """On the labelled data, for "source" and for each entry's name. With several sizes, "source-SIZE" too."""
        own = {each.name: {key: figure.value for key, figure in each.accuracy.items()} for each in self.entries}
        sized = [(each.input_size, each.source_accuracy) for each in self.entries if self.has_sizes]
        sources = {f"source-{shown_sides(size)}": figures for size, figures in sized if size and figures}
        every: dict[str, dict[str, Any]] = {"source": self.source_accuracy, **sources, **own}
        return {name: figures for name, figures in every.items() if figures}

    @property
    def ok(self) -> bool:
        return all(entry.error is None for entry in self.entries)

    def as_json(self) -> dict[str, Any]:
        targets = [entry.as_json() for entry in self.entries]
        scored: dict[str, Any] = {"data": self.data, "accuracy": self.accuracy} if self.data else {}
        best = self.best and {"name": self.best.name, "command": self.best.command}
        scored |= {"fps": self.fps, "best": best} if self.fps else {}
        return {"name": self.name, "ok": self.ok, "targets": targets, "html": self.page and str(self.page)} | scored
