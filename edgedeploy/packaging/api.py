"""Finds the family that has a package format, and lets it write the package."""

from __future__ import annotations

from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from edgedeploy.pipeline.targets import registry
from edgedeploy.runtime.cascade import Cascade
from edgedeploy.runtime.destination import require_no_builds_file
from edgedeploy.runtime.stored import require_sound_artifact
from edgedeploy.support.disk import disk_errors
from edgedeploy.support.errors import UsageError, did_you_mean
from edgedeploy.support.progress import logger

if TYPE_CHECKING:
    from edgedeploy.contracts.family import Family
    from edgedeploy.runtime.build import Build


def _formats(backend: str | None = None, target: str | None = None) -> dict[str, Family]:
    """Where several families have a format, that of the target's own family counts."""
    families = sorted(registry.families().values(), key=lambda each: any(p.name == target for p in each.profiles))
    return {
        name: family
        for family in families
        if any(backend in (None, profile.backend) for profile in family.profiles)
        for name in family.packagers
    }


def family_for(format_name: str, backend: str, target: str) -> Family:
    own = _formats(backend, target)
    if format_name not in _formats():
        raise UsageError("unknown-format", f"there is no format '{format_name}'", did_you_mean(format_name, [*own]))
    if format_name not in own:
        message = f"a build for {backend} cannot be packaged as {format_name}"
        raise UsageError("wrong-format", message, f"choose from {', '.join(own)}")
    return own[format_name]


def package(build: Build | Cascade, format_name: str, out: Path) -> None:
    family = family_for(format_name, build.manifest.backend, build.manifest.target)
    out = out.absolute()
    if out.resolve().is_relative_to(build.folder.resolve()):
        raise UsageError(
            "bad-out", f"{out} is inside the build folder, which a rebuild replaces", "choose another --out"
        )
    require_no_builds_file(out)
    if isinstance(build, Cascade) and format_name not in family.cascade_formats:
        first = build.folder / next(iter(build.models))
        message = f"{build.folder} holds several models, and this {format_name} package takes one"
        raise UsageError("several-models", message, f"give one of its folders, such as {first}")
    for each in build.models.values():
        require_sound_artifact(each)
    settings = next(iter(build.models.values())).manifest.settings
    is_the_model_alone = format_name not in ("app", *family.cascade_formats)
    if is_the_model_alone and (keys := [key for key in ("track", "locate") if settings.get(key)]):
        logger.warning("warning: a %s package holds the model alone, without `%s`", format_name, "` and `".join(keys))
    try:
        with disk_errors():
            out.parent.mkdir(parents=True, exist_ok=True)
            resolve_name(family.packagers[format_name])(build, out)
    except OSError as error:
        raise UsageError("bad-out", f"cannot write {out}: {error.strerror or error}", "choose another --out") from None
