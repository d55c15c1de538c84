"""Applies the policy to a check that has failed."""

from __future__ import annotations

from collections.abc import Sequence

from edgedeploy.contracts.manifest import Check, Manifest
from edgedeploy.verify.judge import error_over_tolerance, failures
from edgedeploy.verify.metrics import NOT_FINITE
from edgedeploy.verify.policy import DRIFT_MARGIN, Consequence, Level, Policy


def drift_of(failed: Check, earlier: Sequence[Check]) -> float:
    """How far the levels before missed with this output, as a multiple of its tolerance. 0 if they did not."""
    return error_over_tolerance([check for check in failures(earlier) if check.output == failed.output])


def consequence_of(
    failed: Check,
    rules: Policy,
    level: Level,
    earlier: Sequence[Check] = (),
    *,
    by_rounding: bool = False,
    miscompiled: bool = False,
) -> Consequence:
    drifted = error_over_tolerance([failed]) <= DRIFT_MARGIN * drift_of(failed, earlier)
    finite = failed.detail != NOT_FINITE
    return rules.consequence(
        level, drifted=drifted, by_rounding=by_rounding, miscompiled=miscompiled, finite=finite, faint=failed.faint
    )


def unexcused(checks: Sequence[Check], manifest: Manifest) -> list[Check]:
    """Of the checks of a later run, as on a device, the failures that the build's own doubts do not cover."""
    rules = Policy.of(manifest)
    return [
        check
        for check in failures(checks)
        if consequence_of(check, rules, Level.ARTIFACT, manifest.checks) is Consequence.REFUSE
    ]
