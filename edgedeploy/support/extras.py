"""Optional dependencies: found without importing them, and missed with the command that installs them."""

from __future__ import annotations

import re
import shlex
import sys
from functools import cache
from importlib import metadata
from importlib.util import find_spec

from edgedeploy.support.errors import MissingError


@cache
def version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def install_command(extra: str) -> str:
    """Names the extra's own packages, which works however edgedeploy itself was installed."""
    wanted = re.compile(rf"extra == .{re.escape(extra)}.")
    packages = [line.split(";")[0].strip() for line in metadata.requires("edgedeploy") or [] if wanted.search(line)]
    installer = ["pip", "install"] if find_spec("pip") else ["uv", "pip", "install", "--python", sys.executable]
    return shlex.join([sys.executable, "-m", *installer, *packages])


def require(module: str, extra: str, purpose: str) -> None:
    if find_spec(module) is None:
        raise MissingError(
            "missing-package", f"{purpose} needs {module}, which is not installed", f"run: {install_command(extra)}"
        )
