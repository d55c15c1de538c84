"""Where depthai runs: the user's own, of either major, for running; a pinned depthai 2 for standalone applications."""

from __future__ import annotations

import os
import re
import sys
from importlib.util import find_spec
from pathlib import Path

from edgedeploy.contracts.finding import Finding
from edgedeploy.support import extras
from edgedeploy.support.workers import Worker
from edgedeploy.support.workers.environments import Environment

_HERE = Path(__file__).parent
PIPELINES, BOOTLOADER = _HERE / "pipeline_worker.py", _HERE / "bootloader_worker.py"
DEPTHAI_2 = Environment("depthai2", "depthai 2.33", ("3.11", "3.12", "3.13", "3.10"), _HERE / "depthai2.txt")
PARSER = _HERE / "heads/parser_worker.py"
DEPTHAI_3 = Environment("depthai3", "depthai 3.12", ("3.11", "3.12", "3.13"), _HERE / "depthai3.txt")
HOST_NODES_FROM = (3, 12)


def _settings() -> dict[str, str]:
    search = os.environ.get("DEPTHAI_SEARCH_TIMEOUT", "5000")  # milliseconds that a named device gets to appear
    return {"DEPTHAI_TELEMETRY": "0", "DEPTHAI_DISABLE_CRASHDUMP_COLLECTION": "1", "DEPTHAI_SEARCH_TIMEOUT": search}


def installed(script: Path) -> Worker:
    extras.require("depthai", "oak", "an OAK camera")
    return Worker("depthai", script, env=tuple(_settings().items()))


def pinned(script: Path) -> Worker:
    return DEPTHAI_2.worker(script, _settings())


def _has_host_nodes() -> bool:
    """Whether the user's own depthai, which is the one that their program will meet, runs all of them on a PC."""
    return tuple(map(int, re.findall(r"\d+", extras.version("depthai") or "0"))) >= HOST_NODES_FROM


def parser() -> Worker:
    python = Path(sys.executable) if _has_host_nodes() else DEPTHAI_3.ensure()
    return Worker("depthai", PARSER, python, tuple(_settings().items()))


def simulator() -> tuple[Path, Path]:
    return Path(sys.executable) if _has_host_nodes() and find_spec("cv2") else DEPTHAI_3.ensure(), _HERE / "stand_ins"


def diagnose() -> Finding:
    if version := extras.version("depthai"):
        return Finding("depthai", True, f"{version} runs blobs on OAK cameras")
    detail = "not installed; only `run` and `bench` on an OAK need it"
    return Finding("depthai", False, detail, f"run: {extras.install_command('oak')}")
