"""Prints a build for people."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from edgedeploy.cli.common import say, say_table, shown_path
from edgedeploy.pipeline import registry
from edgedeploy.support.units import shown_size

if TYPE_CHECKING:
    from edgedeploy.contracts.manifest import Check, Port
    from edgedeploy.runtime.build import Build
    from edgedeploy.support.journal import Rewrite


def port_row(kind: str, port: Port) -> list[str]:
    image = port.image
    frame = f"a {image.color.upper()} frame, {'planar' if image.layout == 'nchw' else 'interleaved'}" if image else ""
    return [kind, port.name, port.signature, frame]


def check_rows(checks: Sequence[Check], every: bool) -> list[list[str]]:
    """Each level's worst output, or every output."""
    levels: dict[str, list[Check]] = {}
    for check in checks:
        levels.setdefault(check.level, []).append(check)
    rows = []
    for level, group in levels.items():
        judged = [check for check in group if check.passed is not None] or group
        worst = max(judged, key=lambda check: (check.passed is False, check.error or 0))
        for check in group if every else [worst]:
            if check.label == "not run":
                rows.append([level, check.label, check.detail])
                continue
            figure = check.detail if check.error is None else f"{check.metric} {check.error:.2g}"
            verdict = {True: "within", False: "OVER", None: ""}[check.passed]
            limit = f", {verdict} {check.tolerance:.2g}" if check.tolerance is not None else ""
            rows.append([level, check.label, f"{figure}{limit} ({check.output})"])
    return rows


def rewrite_summary(rewrites: Sequence[Rewrite]) -> str:
    counts = Counter(each.rule for each in rewrites).most_common()
    shown = [f"{rule} x{count}" if count > 1 else rule for rule, count in counts[:4]]
    return ", ".join(shown) + (f", and {len(counts) - 4} more kinds" if len(counts) > 4 else "")


def say_remarks(notes: Sequence[str], warnings: Sequence[str]) -> None:
    for text in notes:
        say(f"note: {text}")
    for text in warnings:
        say(f"warning: {text}")


def say_build(build: Build, *, full: bool = False) -> None:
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
    say(f"Verified against {manifest.reference}, on {manifest.samples}:")
    say_table(check_rows(manifest.checks, full), 2)
    if artifact and not any(check.label == "device" for check in manifest.checks):
        say(f"No device has run the {manifest.artifact}.")
    say_remarks(manifest.notes, manifest.warnings)
