"""From recipes to published build folders. A Plan whose result is already there, or in the cache, does not run."""

from __future__ import annotations

import contextlib
import dataclasses
from pathlib import Path

from edgedeploy import sources
from edgedeploy.contracts.folder import BuildFolder, open_folder
from edgedeploy.contracts.manifest import Manifest
from edgedeploy.pipeline.destination import check_destination, put_in_place
from edgedeploy.pipeline.plan import Plan, make_plan
from edgedeploy.pipeline.targets.recipes import Recipe
from edgedeploy.pipeline.workspace import Workspace
from edgedeploy.support.disk import disk_errors
from edgedeploy.support.errors import UsageError, as_error
from edgedeploy.support.progress import progress


class Session(Workspace):
    def plan(self, recipe: Recipe, target: str, *, like: Manifest | None = None, stand_in: int | None = None) -> Plan:
        resolved = recipe.resolve(target)
        source, auto = resolved.settings.source, resolved.settings.auto
        located = self.shared(f"source {source!r} {auto}", lambda: sources.locate(source, with_companions=auto))
        return make_plan(recipe, resolved, located, like, stand_in)

    def build(self, recipe: Recipe, target: str, out: Path | None = None, like: Manifest | None = None) -> BuildFolder:
        with disk_errors():
            plan = self.plan(recipe, target, like=like)
            settings = plan.recipe.settings
            out = (out or Path("build", plan.name, plan.target)).expanduser().resolve()
            check_destination(out, [plan.source.path, *settings.samples, *settings.rules, *settings.custom_ops])
            if self.reuses and (current := _already_there(out, plan)):
                progress(f"{plan.name} for {plan.target} is up to date")
                return current
            if self.cache.get(plan.key(), folder := self.scratch() / "build"):
                progress(f"{plan.name} for {plan.target} comes from the cache")
                return put_in_place(open_folder(folder), out, cached=True)
            return self._run(dataclasses.replace(plan, out=out))

    def _run(self, plan: Plan) -> BuildFolder:
        # The workers start first, so that their imports overlap with ours.
        if not self.cache.has(plan.key("import")):
            sources.warm(plan.source)
        plan.recipe.backend.warm(plan.recipe.options)
        from edgedeploy.pipeline import runner

        try:
            return runner.build(plan, self)
        except MemoryError as error:
            raise as_error(error) from None


def _already_there(out: Path, plan: Plan) -> BuildFolder | None:
    manifest = out / "manifest.json"
    if not manifest.is_file() or plan.key().encode() not in manifest.read_bytes():
        return None
    with contextlib.suppress(UsageError):
        return open_folder(out)
    return None
