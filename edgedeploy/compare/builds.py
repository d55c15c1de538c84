"""Makes or opens the builds to compare, and measures them."""

from __future__ import annotations

import dataclasses
import itertools
import json
import math
import os
import shlex
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgedeploy.cascade.many import build_recipe
from edgedeploy.compare.cases import Finished
from edgedeploy.compare.losses import losses_of
from edgedeploy.compare.results import Comparison, Entry, Figure, agreement, estimated_speed, output_errors
from edgedeploy.compare.scoring import score_all, with_samples
from edgedeploy.pipeline.session import Session
from edgedeploy.pipeline.targets import registry
from edgedeploy.pipeline.targets.recipes import Recipe, load_recipe
from edgedeploy.recipe.schema import parse_size
from edgedeploy.runtime import on_device
from edgedeploy.runtime.build import Build
from edgedeploy.runtime.cascade import Cascade
from edgedeploy.runtime.stored import check_stored_artifact, refusal_of
from edgedeploy.samples.labelled import open_data
from edgedeploy.samples.labelled.data import Data
from edgedeploy.support.disk import disk_errors
from edgedeploy.support.errors import ModelError, UsageError, as_error
from edgedeploy.support.progress import progress
from edgedeploy.support.units import shown_sides
from edgedeploy.support.writing import require_replaceable

PathLike = str | os.PathLike[str]
SizeLike = int | str | tuple[int, int]


@dataclass(frozen=True)
class _Job:
    """A recipe to build for a target, or a folder that is built already."""

    name: str
    target: str
    precision: str
    backend: str
    subject: Recipe | Build | Cascade
    command: str | None = None  # that builds it alone


def _command(source: str, target: str, inputs: Sequence[str], sets: Sequence[str]) -> str:
    words = [
        "edgedeploy",
        "build",
        source,
        "--target",
        target,
        *(word for each in inputs for word in ("--input", each)),
    ]
    for text in sets:
        key, _, value = text.partition("=")
        own = {"size": ["--size", value], "preset": ["--preset", value.strip('"')]}
        words += ["--auto"] if text == "auto=true" else own.get(key, ["--set", text])
    return shlex.join(words)


def _sizes(given: Sequence[SizeLike]) -> list[str]:
    try:
        return list(dict.fromkeys(shown_sides(parse_size(each)) for each in given))
    except ValueError as error:
        raise UsageError("bad-flag", f"--size has a value that is no size, among {list(given)}", str(error)) from None


def _recipe_jobs(
    source: str,
    inputs: Sequence[str],
    sets: Sequence[str],
    targets: Sequence[str],
    variants: Mapping[str, Sequence[str]],
    data: Data | None,
) -> Iterator[_Job]:
    """`variants` has the values to try for some keys."""
    choices = [[(key, value) for value in dict.fromkeys(values)] for key, values in variants.items() if values]
    for target, *chosen in itertools.product(dict.fromkeys(targets or registry.backend_names()), *choices):
        own = [*sets, *(f"{key}={value}" for key, value in chosen)]
        recipe = load_recipe(source, inputs=inputs, sets=own)
        resolved, sampled = (
            next(iter(recipe.models.values()), recipe).resolve(target),
            with_samples(recipe, data, target),
        )
        if data and sampled is not recipe and not resolved.settings.samples:
            own.append(f"samples={os.path.commonpath([each.path.absolute().parent for each in data.examples])}")
        name, command = "-".join([target, *(value for _, value in chosen)]), _command(source, target, inputs, own)
        yield _Job(name, target, resolved.settings.precision, resolved.backend.name, sampled, command)


def _folder_jobs(folders: Sequence[PathLike], taken: set[str]) -> list[_Job]:
    """Each goes by its folder's name, or by the path given where that is not enough."""
    given = list(dict.fromkeys(map(Path, folders)))
    names = [path.absolute().name for path in given]
    jobs = []
    for path, name in zip(given, names, strict=True):
        manifest = next(iter((build := Build.open(path)).models.values())).manifest
        unique = name if names.count(name) == 1 and name not in taken else os.path.join(path, "")
        jobs.append(_Job(unique, manifest.target, manifest.precision, manifest.backend, build))
    return jobs


def _assign(devices: Sequence[str], jobs: Sequence[_Job]) -> dict[str, str]:
    """Each job's device. A bare address serves every job of its backend, and NAME=ADDRESS those of that name."""
    from edgedeploy.runtime.on_device import driver_for

    assigned: dict[str, str] = {}
    for text in sorted(devices, key=lambda text: "=" in text):
        name, _, address = text.partition("=") if "=" in text else ("", "", text)
        backend = driver_for(address).backend
        served = [job.name for job in jobs if job.backend == backend and name in ("", job.name, job.target)]
        if not served:
            names = ", ".join(job.name for job in jobs)
            message = f"--device {text} runs {backend} builds, and serves none of these: {names}"
            raise UsageError("unused-device", message, "add a --target for it, or correct the name before '='")
        assigned |= dict.fromkeys(served, address)
    return assigned


def _from_manifest(entry: Entry, build: Build) -> Entry:
    levels = itertools.groupby((c for c in build.manifest.checks if c.label != "not run"), lambda check: check.level)
    last = [list(checks) for _, checks in levels][-1 if build.manifest.artifact_executed else -2 :]
    # Short of the artifact itself, the last level may leave out the rounding, so the one that errs more is shown.
    checks = max(last[::-1], key=lambda level: max(check.error or 0 for check in level), default=[])
    late = check_stored_artifact(build)
    checks, error = late or checks, refusal_of(build, late)
    task = agreement(checks, build.manifest.task is not None)
    if build.estimate:
        time, rate = estimated_speed(build.estimate)
        entry = dataclasses.replace(entry, latency_ms=time, throughput=rate)
    return dataclasses.replace(entry, build=build, error=error, errors=output_errors(checks), agreement=task)


def _on_device(done: Finished, build: Build, address: str, runs: int) -> None:
    from edgedeploy.devices import api
    from edgedeploy.verify.judge import describe, failures

    progress(f"running {done.entry.name} on {address}")
    cases = done.cases
    given, build = build, on_device.for_device(build, address)
    prepared = [build.prepare(case.feed) for case in cases]
    got = [
        build.finish(*pair, decoded=True)
        for pair in zip(on_device.run_on_device(build, address, prepared), prepared, strict=True)
    ]
    checks = done.judge(given).at_precision("the artifact", "device", [case.expected for case in cases], got)
    timing = api.bench(given, address, runs)
    how = f"{len(timing.latencies_ms)} runs on {timing.device}: {timing.method}"
    error = None
    if failed := failures(checks):
        message = f"on {timing.device}, {describe(failed[0])}"
        error = ModelError("device-mismatch", message, "the emulation passed, so please report this with the build")
    done.address, done.device_outputs = address, got
    done.entry = dataclasses.replace(
        done.entry,
        error=error,
        errors=output_errors(checks),
        agreement=agreement(checks, build.manifest.task is not None),
        latency_ms=Figure("median latency", "device", statistics.median(timing.latencies_ms), detail=how),
        throughput=Figure("inferences a second", "device", timing.throughput, detail=how),
    )


def _columns(job: _Job, session: Session, root: Path) -> Iterator[tuple[Finished, Build]]:
    """One for each model of its build."""
    recipe = job.subject if isinstance(job.subject, Recipe) else None
    built = (
        build_recipe(session, job.subject, job.target, root / job.name)
        if isinstance(job.subject, Recipe)
        else job.subject
    )
    for index, (name, build) in enumerate(built.models.items()):
        entry = Entry(job.name, job.target, build.manifest.precision, command=job.command)
        if isinstance(built, Cascade):
            entry = dataclasses.replace(entry, name=f"{job.name}/{name}", cascade=built, model=name)
        # A later model's crops have gone with its build, so it is shown on the one that its folder stores.
        plan = session.plan(recipe.models.get(name, recipe), job.target) if recipe and not index else None
        yield Finished(entry, session, plan), build


def _finish(job: _Job, session: Session, root: Path, address: str | None, runs: int) -> list[Finished]:
    finished, done = [], Finished(Entry(job.name, job.target, job.precision), session)
    try:
        for done, build in _columns(job, session, root):
            finished.append(done)
            done.entry = _from_manifest(done.entry, build)
            if address:
                _on_device(done, build, address, runs)
    except Exception as raised:  # whatever goes wrong with one target, the others are still wanted
        done.entry = dataclasses.replace(done.entry, error=as_error(raised))
    return finished or [done]


def _page_path(html: PathLike) -> Path:
    page = Path(html).expanduser().absolute()
    require_replaceable(page, "--html")
    return page


def compare(
    source: PathLike | None = None,
    targets: Sequence[str] = (),
    *,
    precisions: Sequence[str] = (),
    builds: Sequence[PathLike] = (),
    devices: Sequence[str] = (),
    runs: int = 100,
    out: PathLike | None = None,
    html: PathLike | None = None,
    inputs: Sequence[str] = (),
    settings: Mapping[str, Any] | Sequence[str] = (),
    cache: bool = True,
    data: PathLike | None = None,
    sizes: Sequence[SizeLike] = (),
    fps: float | None = None,
) -> Comparison:
    """Builds `source` for each target (by default, each backend), precision and size, and adds the folders in `builds`.

    A target that fails becomes an entry with an error. Only a mistake that concerns them all is raised.
    `devices` are addresses, each optionally after `TARGET=`. The builds go to `out`/TARGET, by default under
    build/NAME, and the page to `html`. `data` is labelled data, on which the source and each build are scored.
    With `fps`, the comparison's `best` is the most accurate build that reaches that frame rate.
    """
    if fps is not None and not 0 < fps < math.inf:
        raise UsageError("bad-flag", f"the frame rate to reach is {fps:g}", "give --fps a number above 0, such as 30")
    variants = {"precision": precisions, "size": _sizes(sizes)}
    if isinstance(settings, Mapping):
        settings = [
            f"{key}={json.dumps(value, default=os.fspath, ensure_ascii=False)}" for key, value in settings.items()
        ]
    if source is None and (targets or precisions or sizes or inputs or settings or not builds):
        raise UsageError("no-source", "there is no recipe or model to build", "name one, or give only build folders")
    page = None if html is None else _page_path(html)
    labelled = None if data is None else open_data(Path(data).expanduser())
    if labelled:
        progress(f"the data has {labelled.summary}")
    jobs = list(_recipe_jobs(os.fspath(source), inputs, settings, targets, variants, labelled)) if source else []
    jobs += _folder_jobs(builds, {job.name for job in jobs})
    addresses = _assign(devices, jobs) if devices else {}
    first = jobs[0].subject
    name = first.name if isinstance(first, Recipe) else first.manifest.name
    root = Path("build", name) if out is None else Path(out)

    with Session(cache=cache) as session:
        finished = [each for job in jobs for each in _finish(job, session, root, addresses.get(job.name), runs)]
        entries = [each.entry for each in finished]
        mistakes = [entry.error for entry in entries if entry.build is None and isinstance(entry.error, UsageError)]
        if len(mistakes) == len(entries):
            raise mistakes[0]
        scored = score_all(labelled, [each for each in finished if each.entry.is_first]) if labelled else []
        comparison = Comparison(
            name, [each.entry for each in finished], page, labelled.summary if labelled else None, fps
        )
        if page:
            from edgedeploy.compare.page import write_page

            with disk_errors():
                write_page(comparison, finished, losses_of(scored), page)
    return comparison
