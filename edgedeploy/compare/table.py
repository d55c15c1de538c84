"""The comparison as rows of text, for the terminal and for the page."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from edgedeploy.compare.accuracy import TITLES
from edgedeploy.compare.results import Comparison, Entry, Figure
from edgedeploy.contracts.manifest import Label
from edgedeploy.support.units import shown_shares, shown_size


@dataclass(frozen=True)
class Cell:
    text: str
    label: Label | None = None
    detail: str = ""
    bad: bool = False

    def __str__(self) -> str:
        return " ".join(filter(None, [self.text, "OVER" * self.bad, self.label and f"({self.label})"]))


Row = tuple[str, list[Cell]]
_ABSENT = Cell("-")


def _figure(figure: Figure | None, form: str) -> Cell:
    if figure is None:
        return _ABSENT
    if figure.label == "not run":
        return Cell("", figure.label, figure.detail)
    text = "not finite" if figure.value is None else form.format(figure.value)
    if figure.low is not None:
        text = f"{text}, {figure.low:.1f} to {figure.high:.1f}"
    limit = "" if figure.limit is None else f", limit {form.format(figure.limit)}"
    return Cell(text, figure.label, f"{figure.metric}{limit}. {figure.detail}".rstrip(". "), figure.passed is False)


def _counted(counts: Mapping[str, int]) -> Cell:
    listed = ", ".join(f"{name} x{count}" for name, count in counts.items())
    return Cell(str(sum(counts.values())) if counts else "none", detail=listed)


def _artifact(entry: Entry) -> Cell:
    assert entry.build
    kind = entry.build.manifest.artifact
    ran = any(figure.label == "device" for figure in entry.errors.values())
    text = "bundle, no engine yet" if entry.size is None else f"{kind}, {shown_size(entry.size)}"
    return Cell(text, "device" if ran else "not run", entry.build.manifest.runtime)


def _memory(entry: Entry) -> Cell:
    estimate = entry.build and entry.build.estimate
    return Cell(shown_size(estimate.memory_bytes)) if estimate and estimate.memory_bytes else _ABSENT


def _costliest(entry: Entry) -> Cell:
    estimate = entry.build and entry.build.estimate
    if not estimate or not estimate.layers:
        return _ABSENT
    shown = [f"{each.layer} {each.ms / estimate.ms:.0%}" for each in estimate.layers]
    return Cell(
        shown[0] if len(shown[0]) <= 32 else f"{shown[0][:14]}...{shown[0][-15:]}", "estimated", ", ".join(shown)
    )


def _arithmetic(entry: Entry) -> Cell:
    return (
        Cell(shown_shares(entry.build.manifest.arithmetic))
        if entry.build and entry.build.manifest.arithmetic
        else _ABSENT
    )


def _bottleneck(entry: Entry) -> Cell:
    return (
        Cell(entry.applications[0].bottleneck, detail=entry.applications[0].summary) if entry.applications else _ABSENT
    )


def _frame_rate(entry: Entry) -> Cell:
    return _figure(entry.frame_rate, "{:.1f}/s")


def _input_size(entry: Entry) -> Cell:
    return Cell("{}x{}".format(*entry.input_size)) if entry.input_size else _ABSENT


def choices(comparison: Comparison) -> tuple[list[str], list[tuple[Entry, list[Cell]]]]:
    """Accuracy against speed: the columns' titles, and a row for each build."""
    entries = [each for each in comparison.entries if each.is_first]
    columns: dict[str, Callable[[Entry], Cell]] = {"size": _input_size}
    for key in dict.fromkeys(key for entry in entries for key in entry.accuracy):
        columns[TITLES[key]] = partial(_accuracy, key=key)
    columns["latency"] = lambda entry: Cell(f"{ms:.3g} ms") if (ms := entry.latency_ms.value) else _ABSENT
    columns |= {"frame rate": _frame_rate, "bottleneck": _bottleneck}
    cells = [
        [Cell(each.status), *(cell(each) if each.build else _ABSENT for cell in columns.values())] for each in entries
    ]
    return ["status", *columns], list(zip(entries, cells, strict=True))


def _accuracy(entry: Entry, key: str) -> Cell:
    figure, source = entry.accuracy.get(key), entry.source_accuracy.get(key)
    if figure is None:
        return _ABSENT
    return Cell(f"{figure.value:.3f}" + ("" if source is None else f" (source {source:.3f})"), detail=figure.label)


def assumptions(comparison: Comparison) -> list[str]:
    """Of the estimates, and where a build is unlike what they were fitted to."""
    estimated = [each for each in comparison.entries if each.throughput.label == "estimated"]
    speeds = [(each, each.build.estimate) for each in estimated if each.build and each.build.estimate]
    said = [f"The estimate for {entry.target} assumes {each.assumes}." for entry, each in speeds if each.assumes]
    for entry, each in speeds:
        if each.unlike:
            said.append(f"{entry.name} is unlike what the estimate was fitted to: {'; '.join(each.unlike)}.")
    return list(dict.fromkeys(said))


def verdict(comparison: Comparison) -> list[str]:
    """Sentences on which build reaches the frame rate."""
    best, fps = comparison.best, f"{comparison.fps:g} frames a second"
    timed = {each.name for each in comparison.candidates}
    said = []
    if best:
        rate, merit = best.frame_rate, "the most accurate" if best.score else "the largest"
        said.append(f"{best.name} is {merit} build that reaches {fps}, at {rate.value:.1f} ({rate.label}).")
        said += ["Only --data can tell whether it is the most accurate."] * (not best.score)
        if rate.low and comparison.fps and rate.low < comparison.fps:
            said.append(f"Its range starts at {rate.low:.1f}, so the device may fall short.")
    elif timed:
        fastest = max(comparison.candidates, key=lambda each: each.frame_rate.value or 0)
        rate = fastest.frame_rate
        said.append(f"No build reaches {fps}. The fastest is {fastest.name}, at {rate.value:.1f} ({rate.label}).")
        said.append("Try a smaller --size, a smaller model or a faster device.")
    if untimed := [e.name for e in comparison.entries if e.is_first and not e.error and e.name not in timed]:
        said.append(
            f"No frame rate is estimated for {', '.join(untimed)}: measure it with --device, or name the board's own "
            "module. `edgedeploy targets` shows which have an estimate."
        )
    return said


def rows(comparison: Comparison) -> list[Row]:
    """A row for each subject, with a cell for each entry."""
    entries, source = comparison.entries, comparison.source_accuracy

    def row(title: str, cell: Callable[[Entry], Cell]) -> Row:
        return title, [cell(entry) if entry.build else _ABSENT for entry in entries]

    def errors(output: str) -> Row:
        return row(f"error of {output}", lambda entry: _figure(entry.errors.get(output), "{:.2g}"))

    def accuracy(key: str) -> Row:
        title = TITLES[key] + (f" (source: {source[key]:.3f})" if key in source and not comparison.has_sizes else "")
        return row(title, lambda entry: _figure(entry.accuracy.get(key), "{:.3f}"))

    def rate(objects: int) -> Row:
        title = f"all models, {objects} object{'s' * (objects > 1)}"
        return row(title, lambda entry: _figure(entry.rates.get(objects), "{:.1f}/s"))

    optional = [
        row("application", lambda entry: _frame_rate(entry) if entry.applications and not entry.cascade else _ABSENT)
    ]
    optional += [
        row("bottleneck", _bottleneck),
        row("costliest layer", _costliest),
        row("memory", _memory),
        row("arithmetic", _arithmetic),
    ]
    optional += [row("from picture to result", lambda entry: _figure(entry.whole, "{:.1%}"))]
    optional += map(rate, dict.fromkeys(objects for entry in entries for objects in entry.rates))
    metrics = [entry.agreement.metric for entry in entries if entry.agreement.label != "not run"]
    return [
        ("status", [Cell(entry.status) for entry in entries]),
        ("precision", [Cell(entry.precision) for entry in entries]),
        *[row("size", _input_size)] * comparison.has_sizes,
        row("artifact", _artifact),
        row("build time", lambda entry: Cell(f"{entry.build and entry.build.manifest.seconds:.1f} s")),
        row("repairs", lambda entry: _counted(entry.repairs)),
        row("host operators", lambda entry: _counted(entry.build.manifest.host_ops if entry.build else {})),
        *map(errors, dict.fromkeys(output for entry in entries for output in entry.errors)),
        row(metrics[0] if len(set(metrics)) == 1 else "task agreement", lambda e: _figure(e.agreement, "{:.1%}")),
        *map(accuracy, dict.fromkeys(key for entry in entries for key in entry.accuracy)),
        row("latency", lambda entry: _figure(entry.latency_ms, "{:.2f} ms")),
        row("throughput", lambda entry: _figure(entry.throughput, "{:.1f}/s")),
        *(each for each in optional if any(cell is not _ABSENT for cell in each[1])),
    ]
