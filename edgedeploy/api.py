"""Builds from Python."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from edgedeploy.contracts.folder import BuildFolder
from edgedeploy.pipeline.portable import portable_recipe
from edgedeploy.pipeline.recipes import load_recipe
from edgedeploy.pipeline.session import Session
from edgedeploy.runtime.build import Build


def build(
    source: str | os.PathLike[str],
    target: str,
    out: str | os.PathLike[str] | None = None,
    *,
    inputs: Mapping[str, Sequence[int]] | Sequence[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    cache: bool = True,
) -> Build:
    """Builds a recipe or a bare model for a target, verifies it, and returns the folder. Raises EdgeDeployError.

    `inputs` gives shapes by input name, and `settings` overrides recipe keys, as `--input` and `--set` do.
    """
    if isinstance(inputs, Mapping):
        inputs = [f"{name}={'x'.join(map(str, shape))}" for name, shape in inputs.items()]
    recipe = load_recipe(os.fspath(source), inputs=inputs or (), sets=settings or ())
    with Session(cache=cache) as session:
        return Build(*session.build(recipe, target, None if out is None else Path(out)))


def relower(build: Build, target: str, settings: Mapping[str, Any], out: Path, *, allow_code: bool = False) -> Build:
    """Builds a folder's portable.onnx again, for other settings. The folder itself is not changed."""
    with Session() as session:
        recipe = portable_recipe(BuildFolder(build.folder, build.manifest), settings, session.scratch(), allow_code)
        return Build(*session.build(recipe, target, out, like=build.manifest))
