"""Every obstacle between a model and a target, with its repair or the action needed. It needs no vendor SDK."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

from edgedeploy.errors import ModelError
from edgedeploy.journal import Rewrite
from edgedeploy.lowering.lower import host_ops
from edgedeploy.lowering.obstacles import Blocker
from edgedeploy.pipeline.conversion import Conversion

PROBE_SIZE = 256  # suits the strides of most image models, and the lengths of most sequence models


@dataclass(frozen=True)
class Findings:
    target: str
    repairs: Sequence[Rewrite]
    blockers: Sequence[Blocker]
    host_ops: dict[str, int]
    notes: Sequence[str]
    warnings: Sequence[str]


def _blocker(error: ModelError) -> Blocker:
    return Blocker("", "", error.message, error.hint or "")


def check(conversion: Conversion) -> Findings:
    blockers = []
    try:
        conversion.check_target()
    except ModelError as error:
        blockers.append(_blocker(error))
    lowered = None
    try:
        lowered = conversion.lower()
    except ModelError as error:
        blockers.append(_blocker(error))
        if error.code == "dynamic-shape":
            conversion.probe = PROBE_SIZE
            with contextlib.suppress(ModelError):
                lowered = conversion.lower()
                conversion.journal.note(f"the open axes were taken as {PROBE_SIZE} to look at the nodes")
    if lowered is None:
        conversion.journal.note("the nodes can only be checked once that is fixed")
    elif lowered.blockers:
        # A range that the target refuses is already reported, and makes every node dynamic.
        blockers += [each for each in lowered.blockers if not (blockers and "dynamic at input" in each.reason)]
        conversion.journal.note(f"the host cannot take over: {lowered.no_split}")
    journal = conversion.journal
    repairs = list(dict.fromkeys(journal.rewrites))
    on_host = host_ops(lowered.host if lowered else None)
    return Findings(conversion.capabilities.name, repairs, blockers, on_host, journal.notes, journal.warnings)
