"""From recipes to published build folders. A Plan whose result is already there, or in the cache, does not run."""

from __future__ import annotations

import contextlib
import dataclasses
import json
from pathlib import Path

from edgedeploy import sources
from edgedeploy.contracts.folder import BuildFolder, open_folder
from edgedeploy.contracts.manifest import Manifest
from edgedeploy.pipeline import registry
from edgedeploy.pipeline.assumptions import Assumptions
from edgedeploy.pipeline.plan import Plan, code_version, make_plan
from edgedeploy.pipeline.publish import check_destination, publish
from edgedeploy.pipeline.recipes import Recipe
from edgedeploy.pipeline.workspace import Workspace
from edgedeploy.sources.companions import companion_files
from edgedeploy.support.disk import disk_errors
from edgedeploy.support.errors import UsageError, as_error
from edgedeploy.support.hashing import value_hash
from edgedeploy.support.progress import progress


class Session(Workspace):
    def plan_as_written(
        self, recipe: Recipe, target: str, like: Manifest | None = None, stand_in: int | None = None
    ) -> Plan:
        resolved = recipe.resolve(target)
        source, auto = resolved.settings.source, resolved.settings.auto
        located = self.shared(f"source {source!r} {auto}", lambda: sources.locate(source, with_companions=auto))
        return make_plan(recipe.name, resolved, located, like, stand_in)

    def plan(self, recipe: Recipe, target: str, *, like: Manifest | None = None, stand_in: int | None = None) -> Plan:
        plan = self.plan_as_written(recipe, target, like, stand_in)
        if not plan.recipe.settings.auto:
            return plan
        assumed = self._assumed(recipe, plan)
        return make_plan(recipe.name, recipe.over(assumed.keys).resolve(target), plan.source, like, stand_in, assumed)

    def _assumed(self, recipe: Recipe, plan: Plan) -> Assumptions:
        def recognise(folder: Path) -> None:
            from edgedeploy.pipeline.auto import assume

            (folder / "assumed.json").write_text(json.dumps(dataclasses.asdict(assume(recipe, plan, self))))

        forms = [code_version(form.partition(".")[0]) for form in registry.forms(plan.target)[:1]]
        key = value_hash(
            ["auto", plan.key(), recipe.written(plan.target).get("task"), companion_files(plan.source), forms]
        )
        return Assumptions(**json.loads((self.stored(key, recognise) / "assumed.json").read_text()))

    def build(self, recipe: Recipe, target: str, out: Path | None = None, like: Manifest | None = None) -> BuildFolder:
        with disk_errors():
            plan = self.plan(recipe, target, like=like)
            settings = plan.recipe.settings
            out = (out or Path("build", plan.name, plan.target)).expanduser().resolve()
            check_destination(out, [plan.source.path, *settings.samples, *settings.rules, *settings.custom_ops])
            if self.reuses and (current := _already_there(out, plan)):
                progress(f"{plan.name} for {plan.target} is up to date")
                return current
            built = self._cached(plan) or self._run(plan)
            publish(built.folder, out, cached=self.reuses)
            return BuildFolder(out, built.manifest)

    def _cached(self, plan: Plan) -> BuildFolder | None:
        folder = self.scratch() / "build"
        if not self.cache.get(plan.key(), folder):
            return None
        progress(f"{plan.name} for {plan.target} comes from the cache")
        return open_folder(folder)

    def _run(self, plan: Plan) -> BuildFolder:
        # The workers start first, so that their imports overlap with ours.
        if not self.cache.has(plan.key("import")):
            sources.warm(plan.source)
        plan.recipe.backend.warm(plan.recipe.options)
        from edgedeploy.pipeline import runner

        try:
            built = runner.build(plan, self)
        except MemoryError as error:
            raise as_error(error) from None
        if self.reuses:
            self.cache.put(plan.key(), built.folder)
        return built


def _already_there(out: Path, plan: Plan) -> BuildFolder | None:
    manifest = out / "manifest.json"
    if not manifest.is_file() or plan.key().encode() not in manifest.read_bytes():
        return None
    with contextlib.suppress(UsageError):
        return open_folder(out)
    return None
