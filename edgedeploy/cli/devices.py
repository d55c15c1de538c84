from __future__ import annotations

import sys
from dataclasses import asdict
from typing import Annotated

import typer

from edgedeploy.cli.common import Json, say, say_json, say_table
from edgedeploy.support.errors import MissingError


def command(
    device: Annotated[
        list[str] | None,
        typer.Option(metavar="ADDRESS", help="Describe this device, such as ssh://user@host, and search for none."),
    ] = None,
    as_json: Json = False,
) -> None:
    """List the GPUs, cameras and sticks in reach, or describe a board."""
    from edgedeploy.devices import api

    if device:
        found = [api.probe(address) for address in device]
    else:
        found, failures = api.discover()
        for family, error in failures.items():
            say(f"did not look for {family} devices: {error.message}", file=sys.stderr)
            if error.hint:
                say(f"  hint: {error.hint}", file=sys.stderr)
    if not found:
        hint = "check cables, power and `edgedeploy doctor`; a Jetson is not searched for, so pass --device ssh://user@host"
        raise MissingError("no-device", "no device was found", hint)
    if as_json:
        say_json([asdict(each) for each in found])
    else:
        say_table([each.address, each.description] for each in found)
