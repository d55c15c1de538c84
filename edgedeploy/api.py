"""Builds from Python."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from edgedeploy.cascade.many import build_recipe
from edgedeploy.contracts.folder import BuildFolder
from edgedeploy.pipeline.session import Session
from edgedeploy.pipeline.targets.portable import portable_recipe
from edgedeploy.pipeline.targets.recipes import load_recipe
from edgedeploy.recipe.schema import Frame
from edgedeploy.runtime.build import Build
from edgedeploy.runtime.cascade import Cascade
from edgedeploy.sources.pytorch.live_modules import is_module, save_module


def build(
    source: str | os.PathLike[str] | object,
    target: str,
    out: str | os.PathLike[str] | None = None,
    *,
    inputs: Mapping[str, Any] | Sequence[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    cache: bool = True,
) -> Build | Cascade:
    """Builds a recipe, a bare model or a PyTorch module for a target, verifies it, and returns the folder.

    `inputs` gives shapes by input name, and `settings` overrides recipe keys, as `--input` and `--set` do. For a
    module, an example may stand for a shape. A recipe of several models gives a `Cascade`. Raises EdgeDeployError.
    """
    with Session(cache=cache) as session:
        if is_module(source):
            source = save_module(source, inputs if isinstance(inputs, Mapping) else {}, session.scratch())
            settings = {"source.allow_code": True, **(settings or {})}  # it is the caller's own
        if not isinstance(source, str | os.PathLike):
            raise TypeError(f"the source must be a path or a PyTorch module, not {type(source).__name__}")
        if isinstance(inputs, Mapping):
            shapes: dict[str, Any] = {name: getattr(each, "shape", each) for name, each in inputs.items()}
            inputs = [f"{name}={'x'.join(map(str, shape))}" for name, shape in shapes.items()]
        recipe = load_recipe(os.fspath(source), inputs=inputs or (), sets=settings or ())
        return build_recipe(session, recipe, target, None if out is None else Path(out))


def relower(
    build: Build,
    target: str,
    settings: Mapping[str, Any],
    out: Path,
    *,
    allow_code: bool = False,
    frame: Frame | None = None,
) -> Build:
    """Builds a folder's portable.onnx again, for other settings or another `frame`. The folder is not changed."""
    with Session() as session:
        folder = BuildFolder(build.folder, build.manifest)
        recipe, like = portable_recipe(folder, settings, session.scratch(), allow_code, frame)
        return Build(*session.build(recipe, target, out, like=like))
