"""Where edgedeploy keeps things between runs."""

from __future__ import annotations

import contextlib
import os
import tempfile
import time
from pathlib import Path

KEPT_LOGS = 200


def cache_root() -> Path:
    if moved := os.environ.get("EDGEDEPLOY_CACHE"):
        return Path(moved).expanduser().absolute()
    import platformdirs

    return platformdirs.user_cache_path("edgedeploy")


def environments_root() -> Path:
    """The pinned environments, which `EDGEDEPLOY_ENVS` lets several caches share."""
    moved = os.environ.get("EDGEDEPLOY_ENVS")
    return Path(moved).expanduser().absolute() if moved else cache_root() / "envs"


def save_log(name: str, text: str) -> Path:
    """Keeps a failed tool's output where an error can point to it."""
    folder = cache_root() / "logs"
    folder.mkdir(parents=True, exist_ok=True)
    for old in sorted(folder.iterdir())[:-KEPT_LOGS]:
        with contextlib.suppress(OSError):
            old.unlink()
    handle, path = tempfile.mkstemp(".log", f"{time.strftime('%Y%m%d-%H%M%S')}-{name}-", folder)
    with open(handle, "w", encoding="utf-8") as file:
        file.write(text)
    return Path(path)


def state_root() -> Path:
    """For what cannot be made again, and so must outlive the cache."""
    import platformdirs

    return platformdirs.user_state_path("edgedeploy")
