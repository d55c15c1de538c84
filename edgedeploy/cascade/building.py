"""Builds the models of a cascade, each on what the one before it gives, and then verifies the whole."""

from __future__ import annotations

import time
from collections.abc import Sequence
from pathlib import Path

from edgedeploy.cascade.members import Member, about, joined
from edgedeploy.cascade.sources import Seen, Source, View, crop_views, sample_views
from edgedeploy.cascade.whole import pictures_for, verify_whole
from edgedeploy.contracts.cascade import CascadeManifest
from edgedeploy.contracts.folder import write_manifest
from edgedeploy.pipeline.runner import run
from edgedeploy.pipeline.session import Session
from edgedeploy.pipeline.steps.ports import source_inputs
from edgedeploy.pipeline.targets.dialect import target_refusal
from edgedeploy.pipeline.targets.recipes import Recipe
from edgedeploy.recipe.crops import Crops
from edgedeploy.runtime.cascade import Cascade
from edgedeploy.runtime.results import most_rows
from edgedeploy.runtime.speed import application_estimates
from edgedeploy.support.errors import EdgeDeployError, UsageError
from edgedeploy.support.hashing import tree_hashes
from edgedeploy.support.journal import Journal
from edgedeploy.support.progress import progress
from edgedeploy.tasks.decoder import Decoder

USUAL_BATCH, LARGEST_BATCH = 4, 16  # of crops, where the target takes a range. More take several runs


def _require_pictures(source: Source, *, is_first: bool) -> None:
    others = [name for name in source.model.graph.inputs if not (is_first and name in source.model.state)]
    if not source.model.images or source.decoder is None:
        lacks = "what its outputs mean" if source.model.images else "how it wants a picture"
        hint = "give it `auto: true` or a preset, or else inputs.NAME.image and a task"
        raise UsageError("no-task", f"the recipe does not say {lacks}", hint)
    if others[1:]:
        message = f"it has only a picture to take, and its inputs are {', '.join(others)}"
        raise UsageError("other-inputs", message, "freeze the others with inputs.NAME.value")


def _with_a_batch(session: Session, member: Member, recipe: Recipe, source: Source, journal: Journal) -> Recipe:
    """For a model that takes one crop at a time, where the target could take several."""
    resolved, most = (
        recipe.resolve(member.target),
        min((member.crops and member.crops.max) or LARGEST_BATCH, LARGEST_BATCH),
    )
    is_chosen = source.settings.batch is not None or most_rows(source_inputs(source.model)[0]) > 1
    if is_chosen or most == 1 or not resolved.backend.capabilities(resolved.options).ranges:
        return recipe
    batched = recipe.given({"batch": {"min": 1, "opt": min(USUAL_BATCH, most), "max": most}}, "the batch for crops")
    try:
        lowered = run(session.plan(batched, member.target), session, "split")["split"].lowered
        if not lowered.obstacles and not lowered.host:
            return batched
        cause = "with a batch, the device could not run all of it"
    except EdgeDeployError as error:
        cause = error.message
    journal.note(f"'{member.name}' takes one crop at a time, because {cause}")
    return recipe


def _warn_if_upside_down(name: str, crops: Crops, views: Sequence[View], journal: Journal) -> None:
    if crops.align and 2 * sum(bool(each.window and each.window.top.real < 0) for each in views) > len(views):
        journal.warn(
            f"align turns most crops for '{name}' upside down, since it puts its first keypoint on the left; unless "
            f"the objects are upside down, write align: {list(crops.align[::-1])}"
        )


def _prepared(
    session: Session, members: Sequence[Member], journal: Journal
) -> tuple[dict[str, Recipe], dict[str, Crops | None], dict[str, list[Seen]]]:
    """Each model's recipe with its samples, its crops, and what its source finds. Nothing is compiled."""
    samples = members[0].recipe.resolve(members[0].target).settings.samples
    recipes, models, seen, whole = {}, {}, dict[str, list[Seen]](), sample_views(samples)
    decoders: dict[str, Decoder | None] = {}
    for member in members:
        name, recipe, views = member.name, member.recipe, whole
        models[name] = crops = joined(member, decoders)
        if crops:
            views = crop_views(seen[crops.of], crops, folder := session.scratch())
            own = [path for path in recipe.resolve(member.target).settings.samples if path not in samples]
            recipe = recipe.given({"samples": [*[folder] * bool(views), *own] or None}, "its crops")
            _warn_if_upside_down(name, crops, views, journal)
        with about(name):
            plan = session.plan(recipe, member.target)
            if refusal := target_refusal(plan.recipe):
                raise refusal
            _require_pictures(source := Source.of(plan, session), is_first=member is members[0])
            decoders[name], seen[name] = source.decoder, list(source.look(views))
            recipes[name] = _with_a_batch(session, member, recipe, source, journal) if crops else recipe
    return recipes, models, seen


def build_cascade(session: Session, name: str, members: Sequence[Member], key: str, folder: Path) -> CascadeManifest:
    started, journal, target = time.perf_counter(), Journal(), members[0].target
    recipes, models, seen = _prepared(session, members, journal)
    builds = {}
    for model, recipe in recipes.items():
        with about(model):
            builds[model] = session.build(recipe, target, folder / model).manifest
        for doubt in builds[model].doubts:
            journal.doubt(f"model '{model}': {doubt}")
    resolved, paths = members[0].recipe.resolve(target), pictures_for(seen)
    if filling := resolved.backend.require_room_for_all(resolved.profile.facts, builds):
        journal.note(filling)
    samples = f"{len(paths)} image{'s' * (len(paths) != 1)}"
    manifest = CascadeManifest(
        target=target, backend=resolved.backend.name, name=name, key=key, models=models, samples=samples
    )
    progress(f"verifying {name} from picture to result")
    checks = verify_whole(cascade := Cascade(folder, manifest), seen, paths)
    for model, crops in list(models.items())[1:]:
        if not any(check.level == model for check in checks):
            what = " or ".join(crops.labels) or f"what '{crops.of}' finds" if crops else "real scenes"
            journal.doubt(
                f"the samples give '{model}' no picture to be verified on; add pictures of {what} to `samples`"
            )
    remarks = journal.remarks()
    found = {"checks": tuple(checks), "estimates": tuple(application_estimates(cascade)), "files": tree_hashes(folder)}
    found |= {"notes": remarks.notes, "warnings": remarks.warnings, "doubts": remarks.doubts}
    manifest = manifest.model_copy(update=found | {"seconds": round(time.perf_counter() - started, 2)})
    write_manifest(folder, manifest)
    return manifest
