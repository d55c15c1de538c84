from __future__ import annotations

import math
import statistics
from dataclasses import asdict
from typing import Annotated

import typer

from edgedeploy.cli.common import AllowCode, Folder, Json, say, say_json, say_table


def command(
    folder: Folder,
    device: Annotated[str, typer.Option(metavar="ADDRESS", help="local, ssh://user@host, oak or ncs2.")],
    runs: Annotated[int, typer.Option(min=1, max=1_000_000, metavar="N", help="Timed inferences.")] = 100,
    allow_code: AllowCode = False,
    as_json: Json = False,
) -> None:
    """Measure a build's latency and throughput on a device."""
    from edgedeploy.devices import api
    from edgedeploy.runtime.build import Build

    timing = api.bench(Build.of_one_model(folder), device, runs, allow_code=allow_code)
    ordered = sorted(timing.latencies_ms)
    latency = {
        "min": ordered[0],
        "median": statistics.median(ordered),
        "p95": ordered[math.ceil(0.95 * len(ordered)) - 1],
        "max": ordered[-1],
    }
    if as_json:
        say_json({**asdict(timing), "label": "device", "latency_ms": latency})
        return
    say(f"Measured on {timing.device}, over {len(ordered)} runs.")
    rows = [
        ["latency", ", ".join(f"{name} {value:.3f} ms" for name, value in latency.items())],
        ["throughput", f"{timing.throughput:.1f} inferences a second"],
        ["method", timing.method],
    ]
    say_table(rows, 2)
