"""What a comparison finds."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from edgedeploy.contracts.cascade import CascadeEstimate
from edgedeploy.contracts.manifest import DISAGREEMENT, Check, Estimate, Label
from edgedeploy.runtime.build import Build
from edgedeploy.runtime.cascade import Cascade
from edgedeploy.support.errors import EdgeDeployError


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


def _rate(estimate: Estimate | CascadeEstimate, detail: str) -> Figure:
    low, high = 1000 / estimate.high_ms, 1000 / estimate.low_ms
    return Figure(_NO_THROUGHPUT.metric, "estimated", 1000 / estimate.ms, detail=detail, low=low, high=high)


def estimated_speed(estimate: Estimate) -> tuple[Figure, Figure]:
    """The time for a frame, and the frame rate."""
    detail = "; ".join(["from the work in its stages, at full throughput", *estimate.unlike])
    ms, low, high = estimate.ms, estimate.low_ms, estimate.high_ms
    return Figure("time for each frame", "estimated", ms, detail=detail, low=low, high=high), _rate(estimate, detail)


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

    @property
    def is_first(self) -> bool:
        return not self.cascade or self.model == next(iter(self.cascade.models))

    @property
    def whole(self) -> Figure | None:
        """A later model's agreement with its source from picture to result, on the earlier build's crops."""
        if not self.cascade or self.is_first:
            return None
        return agreement([check for check in self.cascade.manifest.checks if check.level == self.model], True)

    @property
    def rates(self) -> dict[int, Figure]:
        """The frame rate of a cascade, by the number of objects. Its first model has them."""
        estimates = self.cascade.manifest.estimates if self.cascade and self.is_first else ()
        return {each.objects: _rate(each, "the sum of the networks' times") for each in estimates}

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
            record |= {"build_seconds": manifest.seconds, "repairs": self.repairs}
            record |= manifest.model_dump(
                mode="json", include={"host_ops", "reference", "samples", "notes", "warnings", "doubts", "arithmetic"}
            )
            if self.latency_ms.label == "estimated" and self.build.estimate:
                record["estimate"] = self.build.estimate.model_dump(mode="json")
        record["errors"] = {name: dataclasses.asdict(figure) for name, figure in self.errors.items()}
        for key in ("agreement", "latency_ms", "throughput"):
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
    source_accuracy: dict[str, float] = field(default_factory=dict)

    @property
    def accuracy(self) -> dict[str, dict[str, float | None]]:
        """On the labelled data, for "source" and for each entry's name."""
        own = {each.name: {key: figure.value for key, figure in each.accuracy.items()} for each in self.entries}
        every: dict[str, dict[str, Any]] = {"source": self.source_accuracy, **own}
        return {name: figures for name, figures in every.items() if figures}

    @property
    def ok(self) -> bool:
        return all(entry.error is None for entry in self.entries)

    def as_json(self) -> dict[str, Any]:
        targets = [entry.as_json() for entry in self.entries]
        scored = {"data": self.data, "accuracy": self.accuracy} if self.data else {}
        return {"name": self.name, "ok": self.ok, "targets": targets, "html": self.page and str(self.page)} | scored
