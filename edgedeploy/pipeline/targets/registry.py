"""Finds backends and device families through entry points."""

from __future__ import annotations

from functools import cache
from importlib import metadata
from typing import Any

from edgedeploy.contracts.family import Family, Profile
from edgedeploy.pipeline.targets.backend import Backend
from edgedeploy.support.errors import MissingError, UsageError, did_you_mean
from edgedeploy.support.section import Section

_installed = cache(metadata.entry_points)  # each call reads every package's metadata


@cache
def _entry_points(group: str) -> dict[str, metadata.EntryPoint]:
    return {entry.name: entry for entry in sorted(_installed().select(group=group), key=lambda entry: entry.name)}


def backend_names() -> list[str]:
    return list(_entry_points("edgedeploy.backends"))


def backend(name: str) -> Backend[Any]:
    if name not in backend_names():
        raise MissingError("missing-backend", f"the backend '{name}' is not installed", "install its package")
    return _entry_points("edgedeploy.backends")[name].load()


@cache
def families() -> dict[str, Family]:
    return {name: entry.load() for name, entry in _entry_points("edgedeploy.targets").items()}


def family_keys() -> list[type[Section]]:
    return [family.recipe_keys for family in families().values() if family.recipe_keys]


def profiles() -> dict[str, Profile]:
    """Every name that `--target` takes: the backends themselves, then the devices."""
    plain = [Profile(name, name, backend(name).summary) for name in backend_names()]
    return {each.name: each for each in [*plain, *(p for family in families().values() for p in family.profiles)]}


def profile(name: str) -> Profile:
    if name in backend_names():
        return Profile(name, name, backend(name).summary)
    known = profiles()
    if name not in known:
        raise UsageError("unknown-target", f"there is no target '{name}'", did_you_mean(name, list(known)))
    return known[name]


def parser_heads(target: str) -> list[str]:
    """Those of the family that has this profile."""
    owners = (family for family in families().values() if any(each.name == target for each in family.profiles))
    return [name for family in owners for name in family.parser_heads]
