"""Wall time and peak memory of a whole command."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

EDGEDEPLOY = Path(sys.executable).with_name("edgedeploy")


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak_bytes: int  # of the largest process
    output: str


def measure(command: Sequence[object], env: Mapping[str, str] | None = None) -> Measured:
    with tempfile.TemporaryFile("w+") as log:
        started = time.perf_counter()
        process = subprocess.Popen(
            [str(word) for word in command], stdout=log, stderr=log, env={**os.environ, **(env or {})}
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        log.seek(0)
        output = log.read()
    if process.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{output}")
    return Measured(seconds, usage.ru_maxrss * 1024, output)


def table(*rows: Sequence[object]) -> None:
    head, *body = rows
    for row in (head, ["---"] * len(head), *body):
        print(f"| {' | '.join(map(str, row))} |")
    print()
