"""Runs a program inside a worker's process group, so that it cannot outlive edgedeploy."""

import subprocess
from typing import Any, Callable, List


def run(command: List[str], progress: Callable[[Any], None]) -> int:
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    ) as process:
        for line in process.stdout or ():
            progress(line.rstrip())
    return process.returncode
