"""Prints a build for people."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, TextIO

from edgedeploy.cli.common import say, say_table, shown_path
from edgedeploy.contracts.manifest import DISAGREEMENT
from edgedeploy.pipeline.targets import registry
from edgedeploy.recipe.document import one_line
from edgedeploy.runtime.speed import application_estimates
from edgedeploy.support.units import shown_shares, shown_size

if TYPE_CHECKING:
    from edgedeploy.contracts.cascade import ApplicationEstimate, CascadeManifest
    from edgedeploy.contracts.manifest import Check, Estimate, Manifest, Port
    from edgedeploy.recipe.crops import Crops
    from edgedeploy.runtime.build import Build
    from edgedeploy.runtime.cascade import Cascade
    from edgedeploy.support.journal import Rewrite


def port_row(kind: str, port: Port) -> list[str]:
    image = port.image
    frame = f"a {image.color.upper()} frame, {'planar' if image.layout == 'nchw' else 'interleaved'}" if image else ""
    return [kind, port.name, port.signature, frame]


def _check_row(check: Check) -> list[str]:
    if check.label == "not run":
        return [check.level, check.label, check.detail]
    if check.error is not None and check.metric.startswith(DISAGREEMENT):
        figure = f"{check.metric.removeprefix(DISAGREEMENT)} {1 - check.error:.1%}"
        needed = f"{'at least' if check.passed else 'UNDER'} {1 - (check.tolerance or 0):.0%}"
        return [check.level, check.label, f"{figure}, {needed} (the {check.output} task)"]
    figure = check.detail if check.error is None else f"{check.metric} {check.error:.2g}"
    verdict = {True: "within", False: "OVER", None: ""}[check.passed]
    limit = f", {verdict} {check.tolerance:.2g}" if check.tolerance is not None else ""
    part = f", {check.detail}" if check.detail and check.error is not None else ""
    return [check.level, check.label, f"{figure}{limit} ({check.output}{part})"]


def check_rows(checks: Sequence[Check], every: bool) -> list[list[str]]:
    """Each level's worst output and its task's result, or every output."""
    levels: dict[tuple[str, bool], list[Check]] = {}
    for check in checks:
        levels.setdefault((check.level, check.metric.startswith(DISAGREEMENT)), []).append(check)
    rows: list[list[str]] = []
    for group in levels.values():
        judged = [check for check in group if check.passed is not None] or group
        worst = max(judged, key=lambda check: (check.passed is False, (check.error or 0) / (check.tolerance or 1)))
        rows += map(_check_row, group if every else [worst])
    return rows


def say_doubts(manifest: Manifest | CascadeManifest) -> None:
    """For each command that uses a build. They go to stderr, since some commands print JSON."""
    for reason in manifest.doubts:
        say(f"warning: this build is unproven: {reason}", file=sys.stderr)


def how_it_ran(build: Build, device: str | None) -> str:
    tail = ", then host.onnx" if build.manifest.host_ops else ""
    if device:
        return f"Ran on {device}{tail}."
    if build.emulator:
        return f"{build.emulator.description}{tail}. No device was used."
    return f"Emulated model.onnx in {build.manifest.precision} on the CPU{tail}. The artifact itself was not run."


def rewrite_summary(rewrites: Sequence[Rewrite]) -> str:
    counts = Counter(each.rule for each in rewrites).most_common()
    shown = [f"{rule} x{count}" if count > 1 else rule for rule, count in counts[:4]]
    return ", ".join(shown) + (f", and {len(counts) - 4} more kinds" if len(counts) > 4 else "")


def say_remarks(notes: Sequence[str], warnings: Sequence[str]) -> None:
    for text in notes:
        say(f"note: {text}")
    for text in warnings:
        say(f"warning: {text}")


def say_estimate(estimate: Estimate, *, full: bool) -> None:
    batch = f" for a batch of {estimate.batch}" * (estimate.batch > 1)
    memory = f", in {shown_size(estimate.memory_bytes)} of memory" if estimate.memory_bytes else ""
    say(
        f"Speed, estimated: {estimate.frame_rates}, with a latency of about {estimate.latency_ms:.3g} ms{batch}{memory}"
    )
    if estimate.assumes:
        say(f"  This assumes {estimate.assumes}.")
    layers = estimate.layers[: None if full else 3]
    say_table([[f"{each.ms / estimate.ms:4.0%}", each.layer, each.operations] for each in layers], 2)
    if estimate.unlike:
        say(f"  This is unlike what the estimate was fitted to: {'; '.join(estimate.unlike)}.")


def say_application(estimates: Sequence[ApplicationEstimate], file: TextIO | None = None) -> None:
    for each in estimates:
        say(f"The application, estimated: {each.summary}", file)


def say_build(build: Build, *, full: bool = False, is_alone: bool = True) -> None:
    manifest, artifact = build.manifest, build.artifact
    if artifact:
        size = shown_size(artifact.stat().st_size)
        say(f"{shown_path(artifact)}  ({size}, {manifest.precision}, for {manifest.target})")
    else:
        what = f"{manifest.precision} {manifest.artifact} for {manifest.target}"
        say(f"{shown_path(build.folder)}  ({what}; no {registry.backend(manifest.backend).product} exists yet)")
    say(f"  {manifest.runtime}")
    ports = [port_row("input", port) for port in manifest.device_inputs]
    say_table([*ports, *(port_row("output", port) for port in manifest.device_outputs)], 2)
    if manifest.host_ops:
        say(f"  host.onnx then gives {', '.join(port.name for port in manifest.outputs)}")
    if manifest.rewrites and not full:
        say(f"  rewrites: {rewrite_summary(manifest.rewrites)}")
    verdict = "Unproven; see the warnings. Checked" if manifest.doubts else "Verified"
    say(f"{verdict} against {manifest.reference}, on {manifest.samples}:")
    say_table(check_rows(manifest.checks, full), 2)
    if artifact and not any(check.label == "device" for check in manifest.checks):
        say(f"No device has run the {manifest.artifact}.")
    if build.estimate:
        say_estimate(build.estimate, full=full)
        say_application(application_estimates(build) if is_alone else ())
    if len(manifest.arithmetic) > 1:
        say(f"Arithmetic: {shown_shares(manifest.arithmetic)}")
    _say_own_remarks(manifest)


def _say_own_remarks(manifest: Manifest | CascadeManifest) -> None:
    others = [text for text in manifest.warnings if text not in manifest.doubts]
    say_remarks(manifest.notes, [*others, *(f"unproven: {reason}" for reason in manifest.doubts)])


def what_it_sees(crops: Crops | None) -> str:
    if crops is None:
        return "on the whole picture"
    keys = crops.model_dump(exclude={"of"}, exclude_defaults=True)
    return f"on each detection of '{crops.of}'" + (f", with {one_line(keys)}" if keys else "")


def say_cascade(cascade: Cascade, *, full: bool = False) -> None:
    manifest = cascade.manifest
    for name, build in cascade.models.items():
        say(f"Model '{name}', {what_it_sees(manifest.models[name])}:")
        say_build(build, full=full, is_alone=False)
        say()
    say(f"{shown_path(cascade.folder)}  ({', '.join(manifest.models)}, for {manifest.target})")
    if manifest.checks:
        verdict = "Unproven; see the warnings. Checked" if manifest.doubts else "Verified"
        say(f"{verdict} from picture to result against the sources, on {manifest.samples}:")
        say_table(check_rows(manifest.checks, full), 2)
    say_application(manifest.estimates)
    _say_own_remarks(manifest)
