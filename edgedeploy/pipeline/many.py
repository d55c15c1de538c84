"""Several recipes and targets in one run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from edgedeploy.contracts.folder import BuildFolder
from edgedeploy.pipeline.session import Session
from edgedeploy.pipeline.targets.recipes import Recipe
from edgedeploy.support.errors import EdgeDeployError, UsageError, as_error

Outcome = tuple[str, str, BuildFolder | EdgeDeployError]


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
        recipe.resolve(target)

    with Session(cache=cache) as session:

        def one(item: tuple[Recipe, str]) -> Outcome:
            recipe, target = item
            folder = out if out is None or len(work) == 1 else out / recipe.name / target
            try:
                return recipe.name, target, session.build(recipe, target, folder)
            except Exception as raised:
                if len(work) == 1:
                    raise
                return recipe.name, target, as_error(raised)

        if jobs == 1 or len(work) == 1:
            yield from map(one, work)
            return
        from multiprocessing.pool import ThreadPool  # its threads, unlike an executor's, do not outlast Ctrl-C

        with ThreadPool(jobs) as pool:
            yield from pool.imap(one, work)
