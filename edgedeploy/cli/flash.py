from __future__ import annotations

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from edgedeploy.cli.common import AllowCode, Folder, Json, say, say_json
from edgedeploy.support.errors import UsageError


def _ask(question: str) -> bool:
    if not sys.stdin.isatty():
        raise UsageError("needs-confirmation", f"there is no terminal to answer: {question}", "pass --yes")
    return typer.confirm(question, err=True)


def command(
    folder: Folder,
    device: Annotated[
        list[str] | None, typer.Option(metavar="ADDRESS", help="ssh://user@host, local or oak. Repeat it for a fleet.")
    ] = None,
    hosts: Annotated[Path | None, typer.Option(metavar="FILE", help="A file with an address on each line.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Change no device. For an OAK, write the .dap.")] = False,
    rollback: Annotated[bool, typer.Option("--rollback", help="Go back to a board's previous release.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before writing to an OAK's flash.")] = False,
    waive_smoke_test: Annotated[
        bool, typer.Option("--waive-smoke-test", help="Switch even if the smoke test cannot run; never if it fails.")
    ] = False,
    jobs: Annotated[int, typer.Option("--jobs", "-j", min=1, metavar="N", help="Devices at a time.")] = 4,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="The application's name. Default: the build's.")
    ] = None,
    remote_dir: Annotated[
        str | None, typer.Option(metavar="DIR", help="Where a board keeps its applications. Default: ~/edgedeploy.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Where a dry run writes an OAK's .dap.")] = None,
    allow_code: AllowCode = False,
    as_json: Json = False,
) -> None:
    """Install a build on devices, or go back to the previous release."""
    from edgedeploy.cli.report import say_doubts
    from edgedeploy.devices import api
    from edgedeploy.runtime.build import Build
    from edgedeploy.runtime.driver import FlashRequest

    request = FlashRequest(
        dry_run=dry_run,
        rollback=rollback,
        waive_smoke_test=waive_smoke_test,
        jobs=jobs,
        out=out,
        name=name,
        remote_dir=remote_dir,
        confirm=(lambda question: True) if yes else _ask,
        allow_code=allow_code,
    )
    addresses = [*(device or []), *(api.read_hosts(hosts) if hosts else [])]
    build = Build.of_one_model(folder)
    if not rollback:
        say_doubts(build.manifest)
    results = api.flash(build, addresses, request)
    codes = [result.exit_code for result in results if result.exit_code]
    if as_json:
        say_json([asdict(result) for result in results])
    elif codes and len(results) == 1:
        say(results[0].message, file=sys.stderr)
    else:
        for result in results:
            say(f"{result.address}: {result.message}")
        if len(results) > 1:
            say(f"{len(results) - len(codes)} of {len(results)} devices succeeded.")
    if codes:
        raise typer.Exit(min(codes))
