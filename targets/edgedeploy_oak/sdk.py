"""Where depthai runs: the user's own, of either major, for running; a pinned depthai 2 for standalone applications."""

from __future__ import annotations

import os
from pathlib import Path

from edgedeploy.contracts.finding import Finding
from edgedeploy.support import extras
from edgedeploy.support.workers import Worker
from edgedeploy.support.workers.environments import Environment

_HERE = Path(__file__).parent
PIPELINES, BOOTLOADER = _HERE / "pipeline_worker.py", _HERE / "bootloader_worker.py"
DEPTHAI_2 = Environment("depthai2", "depthai 2.33", ("3.11", "3.12", "3.13", "3.10"), _HERE / "depthai2.txt")
PARSER = _HERE / "parser_worker.py"
DEPTHAI_3 = Environment("depthai3", "depthai 3.12", ("3.11", "3.12", "3.13", "3.10"), _HERE / "depthai3.txt")


def _settings() -> dict[str, str]:
    search = os.environ.get("DEPTHAI_SEARCH_TIMEOUT", "5000")  # milliseconds that a named device gets to appear
    return {"DEPTHAI_TELEMETRY": "0", "DEPTHAI_DISABLE_CRASHDUMP_COLLECTION": "1", "DEPTHAI_SEARCH_TIMEOUT": search}


def installed(script: Path) -> Worker:
    extras.require("depthai", "oak", "an OAK camera")
    return Worker("depthai", script, env=tuple(_settings().items()))


def pinned(script: Path) -> Worker:
    return DEPTHAI_2.worker(script, _settings())


def parser() -> Worker:
    """Only depthai 3 has a parser for the host. The user's own is the one that their program will meet."""
    is_installed = int((extras.version("depthai") or "0").partition(".")[0]) >= 3
    return installed(PARSER) if is_installed else DEPTHAI_3.worker(PARSER, _settings())


def diagnose() -> Finding:
    if version := extras.version("depthai"):
        return Finding("depthai", True, f"{version} runs blobs on OAK cameras")
    detail = "not installed; only `run` and `bench` on an OAK need it"
    return Finding("depthai", False, detail, f"run: {extras.install_command('oak')}")
