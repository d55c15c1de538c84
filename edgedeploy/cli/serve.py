"""`edgedeploy serve`"""

from typing import Annotated

import typer


def command(
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="Any but loopback needs a token.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 takes a free one.")] = 8080,
    token: Annotated[
        str | None, typer.Option(envvar="EDGEDEPLOY_TOKEN", metavar="TEXT", help="What clients must send.")
    ] = None,
    jobs: Annotated[int, typer.Option(min=1, metavar="N", help="Conversions at a time.")] = 2,
    queue: Annotated[int, typer.Option(min=0, metavar="N", help="More that may wait.")] = 32,
    max_upload_mb: Annotated[int, typer.Option(min=1, metavar="N", help="Of one request.")] = 512,
    timeout: Annotated[int, typer.Option(min=1, metavar="SECONDS", help="For one conversion.")] = 900,
) -> None:
    """Compile Myriad X blobs for other machines, as the blobconverter service did."""
    from pkgutil import resolve_name

    from edgedeploy.pipeline.targets import registry
    from edgedeploy.pipeline.targets.backend import Service
    from edgedeploy.support import extras

    for module in ("starlette", "uvicorn", "python_multipart"):
        extras.require(module, "serve", "`edgedeploy serve`")
    server = next(filter(None, (registry.backend(name).server for name in registry.backend_names())))
    resolve_name(server)(Service(host, port, token, jobs, queue, max_upload_mb, timeout))
