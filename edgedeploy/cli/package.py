from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from edgedeploy.cli.common import Folder, say


def command(
    folder: Folder,
    format_name: Annotated[
        str, typer.Option("--format", metavar="NAME", help="app, nn-archive, superblob, dap, triton or deepstream.")
    ],
    out: Annotated[Path, typer.Option("--out", "-o", metavar="PATH", help="The file or folder to write.")],
) -> None:
    """Write a build as an application, or as another tool takes it."""
    from edgedeploy.cli.report import say_application, say_doubts
    from edgedeploy.packaging import api
    from edgedeploy.runtime.build import Build
    from edgedeploy.runtime.speed import application_estimates

    build = Build.open(folder)
    say_doubts(build.manifest)
    api.package(build, format_name, out)
    say(f"Wrote {out}")
    say_application(application_estimates(build) if format_name == "app" else ())
