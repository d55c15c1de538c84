"""From recipes to published build folders. A Plan whose result is already there, or in the cache, does not run."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Sequence
from pathlib import Path

from edgedeploy import sources
from edgedeploy.contracts.cascade import CascadeManifest
from edgedeploy.contracts.folder import BuildFolder, checked_manifest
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
            out = destination_of(plan.name, [plan], out)
            if stored := self.stored_build(plan.key(), out, f"{plan.name} for {plan.target}"):
                assert isinstance(stored, Manifest)
                return BuildFolder(out, stored)
            return self._run(dataclasses.replace(plan, out=out))

    def stored_build(self, key: str, out: Path, title: str) -> Manifest | CascadeManifest | None:
        """That of the build with this key, if `out` holds it already, or gets it from the cache."""
        path = out / "manifest.json"
        if self.reuses and path.is_file() and key.encode() in path.read_bytes():
            with contextlib.suppress(UsageError):
                manifest = checked_manifest(out)
                progress(f"{title} is up to date")
                return manifest
        if not self.cache.get(key, folder := self.scratch() / "build"):
            return None
        progress(f"{title} comes from the cache")
        manifest = checked_manifest(folder)
        put_in_place(folder, out, cached=True)
        return manifest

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


def destination_of(name: str, plans: Sequence[Plan], out: Path | None) -> Path:
    out = (out or Path("build", name, plans[0].target)).expanduser().resolve()
    for plan in plans:
        settings = plan.recipe.settings
        check_destination(out, [plan.source.path, *settings.samples, *settings.rules, *settings.custom_ops])
    return out
