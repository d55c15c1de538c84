"""Finds an interpreter for a pinned environment."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from edgedeploy.support.errors import MissingError

PROBE_SECONDS = 30
_PROBE = "import platform, sys; print(platform.python_implementation(), '%d.%d' % sys.version_info[:2], sys.executable)"


def setting(version: str) -> str:
    """The environment variable that names an interpreter: EDGEDEPLOY_PYTHON39 for 3.9."""
    return f"EDGEDEPLOY_PYTHON{version.replace('.', '')}"


def uv_binary() -> str:
    import uv

    try:
        return uv.find_uv_bin()
    except FileNotFoundError:
        if found := shutil.which("uv"):
            return found
        raise MissingError("missing-uv", "the uv program is not installed", "run: pip install uv") from None


def _ask(*command: str | Path) -> str:
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=PROBE_SECONDS, check=True
        )
    except (OSError, ValueError, subprocess.SubprocessError):
        return ""
    return done.stdout.strip()


def _working(candidate: str | Path, version: str) -> Path | None:
    """The real interpreter behind a name. Running it is the only test, since pyenv has shims for inactive versions."""
    kind, _, path = _ask(candidate, "-I", "-S", "-c", _PROBE).partition(f" {version} ")
    return Path(path) if kind == "CPython" and path else None


def _candidates(version: str) -> Iterator[str | Path]:
    if version == f"{sys.version_info.major}.{sys.version_info.minor}":
        yield sys.executable
    if found := shutil.which(f"python{version}"):
        yield found
    if found := _ask(uv_binary(), "python", "find", "--system", "--no-project", version):
        yield found
    pyenv = Path(os.environ.get("PYENV_ROOT") or _ask("pyenv", "root") or os.path.expanduser("~/.pyenv"))
    yield from sorted(pyenv.glob(f"versions/{version}.*/bin/python"), reverse=True)


def find_python(versions: Sequence[str]) -> Path | None:
    """A CPython of one of these versions, from its setting, PATH, uv or pyenv."""
    for version in versions:
        if chosen := os.environ.get(setting(version)):
            if found := _working(os.path.expanduser(chosen), version):
                return found
            raise MissingError(
                "missing-python",
                f"{setting(version)} is '{chosen}', which is not a working CPython {version}",
                "point it at the interpreter itself, or unset it",
            )
    working = (_working(candidate, version) for version in versions for candidate in _candidates(version))
    return next(filter(None, working), None)
