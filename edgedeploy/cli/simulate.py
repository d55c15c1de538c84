from __future__ import annotations

import contextlib
import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from edgedeploy.cli.common import say


def command(
    app: Annotated[Path, typer.Argument(metavar="APP", help="The folder that `package --format app` wrote.")],
    camera: Annotated[
        list[Path], typer.Option(metavar="VIDEO", help="What a camera sees: a video or a picture. Repeat it for more.")
    ],
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[-- FLAG...]", help="The application's own, such as --out results.")
    ] = None,
    depth: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="For stereo: a 16-bit PNG in millimetres, or a folder with one a frame."),
    ] = None,
    fov: Annotated[
        float | None, typer.Option(metavar="DEGREES", help="The lens's horizontal field of view, if not the target's.")
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.json", help="For the host's time, the link's bytes and the speed.")
    ] = None,
) -> None:
    """Run an application's own code on this PC, with stand-ins for the hardware."""
    from edgedeploy.cli.report import say_application
    from edgedeploy.contracts.cascade import ApplicationEstimate
    from edgedeploy.packaging.simulation import simulate, warn_of_no_depth
    from edgedeploy.runtime.destination import require_no_builds_file
    from edgedeploy.support.writing import new_file

    words = list(arguments or ())
    while words and not words[0].startswith("-"):  # as in --camera a.mp4 b.mp4
        camera.append(Path(words.pop(0)))
    if not depth:
        warn_of_no_depth(app)
    if report:
        require_no_builds_file(report)
    with new_file(report, "--report") if report else contextlib.nullcontext() as draft:
        status, found = simulate(app, camera, depth, fov, words)
        if status or found is None:
            raise typer.Exit(status)
        if draft:
            draft.write_text(json.dumps(found, indent=2) + "\n")
    summary = f"Simulated {found['frames']:,} frame{'s' * (found['frames'] != 1)}; no device was used. For each, "
    summary += f"the host took {found['host_ms_per_frame']:.3g} ms of CPU"
    if "bytes_to_device_per_frame" in found:
        sent, received = found["bytes_to_device_per_frame"], found["bytes_from_device_per_frame"]
        summary += f", sent about {sent:,.0f} bytes and received about {received:,.0f}"
    say(f"{summary}.", file=sys.stderr)
    if "estimate" in found:
        say_application([ApplicationEstimate.model_validate(found["estimate"])], sys.stderr)
