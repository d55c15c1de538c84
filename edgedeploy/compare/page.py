"""The comparison as one HTML page that loads nothing and runs no script."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path

import jinja2

from edgedeploy._version import __version__
from edgedeploy.compare import plots
from edgedeploy.compare.cases import Finished
from edgedeploy.compare.losses import Losses
from edgedeploy.compare.pictures import Findings, findings, picture_of
from edgedeploy.compare.results import Comparison
from edgedeploy.compare.table import assumptions, choices, rows, verdict
from edgedeploy.contracts.manifest import Label
from edgedeploy.graph.kernels import CannotRun
from edgedeploy.passes.precision.layers import Layer, layer_errors
from edgedeploy.runtime.build import Build
from edgedeploy.runtime.emulation import device_graph
from edgedeploy.support.errors import EdgeDeployError
from edgedeploy.support.journal import Rewrite
from edgedeploy.support.progress import progress
from edgedeploy.support.writing import new_file

MOST_SAMPLES = 8
MOST_NODES = 200  # listed for each rule


@dataclass(frozen=True)
class Tile:
    """What the source, or one build, finds in one sample."""

    name: str
    color: int | None  # the entry's number; None for the source
    label: Label | None
    found: Findings


@dataclass
class Strip:
    name: str
    tiles: list[Tile] = field(default_factory=list)


def _has_half_weights(build: Build) -> bool:
    return build.manifest.typed and build.manifest.precision == "fp16"


def _layers(build: Build, done: Finished) -> list[Layer]:
    manifest = build.manifest
    graph, fp32_nodes = device_graph(build.folder, manifest, allow_code=False)
    feeds = [build.prepare(case.feed) for case in done.cases[:MOST_SAMPLES]]
    original = done.unrounded_graph() if _has_half_weights(build) else None
    return layer_errors(
        graph, feeds, manifest.float_precision, typed=manifest.typed, fp32_nodes=fp32_nodes, original=original
    )


def _draw(build: Build, done: Finished, number: int, strips: dict[object, Strip]) -> None:
    """Adds the build's tiles. Builds that saw the same picture share a strip."""
    decoder = build.decoder
    if decoder is None or not build.manifest.real_samples:
        return
    for index, case in enumerate(done.cases[:MOST_SAMPLES]):
        picture = picture_of(case.feed, build.manifest.inputs)
        key = (build.manifest.name, picture.tobytes() if picture else case.name)
        if key not in strips:
            strips[key] = Strip(case.name, [Tile("source", None, None, findings(decoder, case.expected, picture))])
        got = done.device_outputs[index] if done.device_outputs else build.run(case.feed)
        label: Label = "device" if done.device_outputs else "emulated"
        strips[key].tiles.append(Tile(done.entry.name, number, label, findings(decoder, got, picture)))


def _by_rule(rewrites: Sequence[Rewrite]) -> dict[tuple[str, str], list[Rewrite]]:
    groups: dict[tuple[str, str], list[Rewrite]] = {}
    for rewrite in rewrites:
        groups.setdefault((rewrite.step, rewrite.rule), []).append(rewrite)
    return groups


def render(comparison: Comparison, finished: Sequence[Finished], losses: Sequence[Losses]) -> str:
    layers: dict[int, list[Layer]] = {}
    gaps: dict[int, str] = {}
    strips: dict[object, Strip] = {}
    built = {number: done.entry.build for number, done in enumerate(finished) if done.entry.build}
    for number, build in built.items():
        progress(f"following {finished[number].entry.name} along its layers")
        try:
            layers[number] = _layers(build, finished[number])
            _draw(build, finished[number], number, strips)
        except (EdgeDeployError, CannotRun) as error:
            gaps[number] = error.message if isinstance(error, EdgeDeployError) else str(error)
    ceiling = plots.error_ceiling([layer for each in layers.values() for layer in each])
    drawn = {
        number: (plots.error_plot(each, ceiling, built[number].manifest.tolerance), plots.range_plot(each), len(each))
        for number, each in layers.items()
        if each
    }
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    files = resources.files(__package__)
    return environment.from_string(files.joinpath("page.html.j2").read_text("utf-8")).render(
        style=files.joinpath("page.css").read_text("utf-8"),
        version=__version__,
        comparison=comparison,
        rows=rows(comparison),
        choices=choices(comparison) if comparison.has_sizes or comparison.fps else None,
        scatter=plots.choice_plot(comparison),
        verdict=verdict(comparison) if comparison.fps else [],
        assumptions=assumptions(comparison),
        bases=dict.fromkeys((build.manifest.reference, build.manifest.samples) for build in built.values()),
        losses=losses,
        frame=plots,
        plots=drawn,
        gaps=gaps,
        partial={n for n, build in built.items() if _has_half_weights(build) and not finished[n].plan},
        strips=list(strips.values()),
        rewrites={number: _by_rule(build.manifest.rewrites) for number, build in built.items()},
        most_nodes=MOST_NODES,
    )


def write_page(comparison: Comparison, finished: Sequence[Finished], losses: Sequence[Losses], path: Path) -> None:
    text = render(comparison, finished, losses)
    with new_file(path, "--html") as draft:
        draft.write_text(text, "utf-8", "backslashreplace")
