"""Executes the artifact of a build folder of format 1 whose manifest shows that nothing has."""

from __future__ import annotations

from collections.abc import Sequence

from edgedeploy.contracts.manifest import Check
from edgedeploy.runtime.build import Build
from edgedeploy.support.errors import ModelError


def check_stored_artifact(build: Build) -> list[Check]:
    """On the stored sample. Empty if the build did that itself, or the CPU cannot."""
    if build.manifest.artifact_executed or not build.emulator:
        return []
    inputs, expected = build.sample()
    return build.judge(expected, build.run_and_decode(inputs, None), "emulated")


def refusal_of(build: Build, checks: Sequence[Check]) -> ModelError | None:
    from edgedeploy.verify.judge import describe, failures

    if not (failed := failures(checks)):
        return None

    message = f"the {build.manifest.artifact} in {build.folder} is wrong: on its stored sample, {describe(failed[0])}"
    return ModelError("mismatch", message, "build it again, which executes it and repairs what it can")


def require_sound_artifact(build: Build) -> None:
    if refusal := refusal_of(build, check_stored_artifact(build)):
        raise refusal
