"""`check` for a recipe of several models."""

from __future__ import annotations

import contextlib
import dataclasses

from edgedeploy.cascade.members import about, hint_for, joined, members_of
from edgedeploy.cascade.sources import Source
from edgedeploy.pipeline.check import STAND_IN, Findings, check
from edgedeploy.pipeline.session import Session
from edgedeploy.pipeline.targets.recipes import Recipe
from edgedeploy.support.errors import ModelError
from edgedeploy.tasks.decoder import Decoder


def check_models(session: Session, recipe: Recipe, target: str) -> dict[str, Findings]:
    """A mistake in how they are joined is raised."""
    found, decoders = {}, dict[str, Decoder | None]()
    for member in members_of(recipe, target):
        if member.crops and member.crops.of in decoders:
            joined(member, decoders)
        with about(member.name):
            own = check(session, member.recipe, target)
            with contextlib.suppress(ModelError):  # which is among the blockers
                plan = session.plan(member.recipe, target, stand_in=STAND_IN)
                decoders[member.name] = Source.of(plan, session).decoder
        blockers = [dataclasses.replace(each, action=hint_for(member.name, each.action)) for each in own.blockers]
        found[member.name] = dataclasses.replace(own, blockers=blockers)
    return found
