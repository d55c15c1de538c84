"""Keeps a build's judge in its folder, so that a device is checked exactly as the build was."""

from __future__ import annotations

import dataclasses
import json
from pathlib import Path

import numpy as np

from edgedeploy.contracts.manifest import Manifest
from edgedeploy.verify.judge import Judge
from edgedeploy.verify.parts import Kind, Parts
from edgedeploy.verify.policy import Policy

JUDGE = "judge.npz"


def save_judge(judge: Judge, folder: Path) -> None:
    """`judge` is for the stored sample alone. Arrays go by position, since a tensor's name may be any text."""
    ranks, in_float = (each[0] if each else {} for each in (judge.ranks, judge.in_float))
    contents = {
        "parts": {name: [[kind.name for kind in each.kinds], each.names] for name, each in judge.parts.items()},
        "ranks": list(ranks),
        "in_float": list(in_float),
    }
    arrays = [*(each.labels for each in judge.parts.values()), *ranks.values(), *in_float.values()]
    np.savez_compressed(folder / JUDGE, json.dumps(contents), *arrays)


def load_judge(folder: Path, manifest: Manifest) -> Judge:
    """For the stored sample."""
    judge = Judge.under(Policy(**manifest.policy), manifest.sets, manifest.task, manifest.inputs)
    if JUDGE not in manifest.files:
        return judge
    with np.load(folder / JUDGE) as stored:
        arrays = iter(stored.values())
        contents = json.loads(next(arrays).item())
        parts = {
            name: Parts(next(arrays), [Kind[kind] for kind in kinds], names)
            for name, (kinds, names) in contents["parts"].items()
        }
        ranks = {tuple(outputs): next(arrays) for outputs in contents["ranks"]}
        in_float = {name: next(arrays) for name in contents["in_float"]}
    return dataclasses.replace(judge, parts=parts, ranks=[ranks], in_float=[in_float] if in_float else [])
