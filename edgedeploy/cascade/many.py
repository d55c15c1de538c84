"""Builds any recipe, and several recipes and targets in one run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from edgedeploy.cascade.members import about, members_of
from edgedeploy.contracts.cascade import CascadeManifest
from edgedeploy.pipeline.destination import put_in_place
from edgedeploy.pipeline.session import Session, destination_of
from edgedeploy.pipeline.targets.recipes import Recipe
from edgedeploy.runtime.build import Build
from edgedeploy.runtime.cascade import Cascade
from edgedeploy.support.disk import disk_errors
from edgedeploy.support.errors import EdgeDeployError, UsageError, as_error
from edgedeploy.support.hashing import value_hash

Outcome = tuple[str, str, Build | Cascade | EdgeDeployError]


def build_recipe(session: Session, recipe: Recipe, target: str, out: Path | None) -> Build | Cascade:
    if not recipe.models:
        return Build(*session.build(recipe, target, out))
    with disk_errors():
        members, plans = members_of(recipe, target), []
        for member in members:
            with about(member.name):
                plans.append(session.plan(member.recipe, target))
        key, out = value_hash([recipe.name, *(plan.key() for plan in plans)]), destination_of(recipe.name, plans, out)
        manifest = session.stored_build(key, out, f"{recipe.name} for {target}")
        if not isinstance(manifest, CascadeManifest):
            from edgedeploy.cascade.building import build_cascade

            manifest = build_cascade(session, recipe.name, members, key, folder := session.scratch())
            if session.reuses:
                session.cache.put(key, folder)
            put_in_place(folder, out, cached=session.reuses)
        return Cascade(out, manifest)


def build_many(
    recipes: Sequence[Recipe], targets: Sequence[str], out: Path | None, *, jobs: int, cache: bool
) -> Iterator[Outcome]:
    """One failure does not stop the others. `out` is the folder itself for one build, and their root for several."""
    names = [recipe.name for recipe in recipes]
    if twice := next((name for name in names if names.count(name) > 1), None):
        message = f"two sources are named '{twice}', so their builds would share a folder"
        raise UsageError("duplicate-name", message, "build them one at a time, each with its own --out")
    work = [(recipe, target) for recipe in recipes for target in targets]
    for recipe, target in work:
        for each in recipe.models.values() or [recipe]:
            each.resolve(target)

    with Session(cache=cache) as session:

        def one(item: tuple[Recipe, str]) -> Outcome:
            recipe, target = item
            folder = out if out is None or len(work) == 1 else out / recipe.name / target
            try:
                return recipe.name, target, build_recipe(session, recipe, target, folder)
            except Exception as raised:
                if len(work) == 1:
                    raise
                return recipe.name, target, as_error(raised)

        if jobs == 1 or len(work) == 1:
            yield from map(one, work)
            return
        from edgedeploy.support.threads import executor

        with executor(jobs) as pool:
            yield from pool.map(one, work)
