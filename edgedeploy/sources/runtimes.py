"""Talks to the worker that holds a source's own runtime."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edgedeploy.support.errors import MissingError, ModelError, UsageError, did_you_mean
from edgedeploy.support.spool import spool
from edgedeploy.support.workers import Worker, WorkerFailure

if TYPE_CHECKING:
    from edgedeploy.graph.core import Tensors

DEADLINE = 1800  # seconds


def ask(runtime: Worker, action: str, **arguments: Any) -> dict[str, Any]:
    try:
        answer = runtime.call(action, deadline=DEADLINE, **arguments)
    except WorkerFailure as failure:
        # TensorFlow's messages can hold a whole graph.
        cause = failure.cause.strip().partition("\n")[0][:300]
        message = f"{runtime.tool} could not read or run the model: {cause}"
        hint = f"check that it loads and runs in this {runtime.tool}; cutting it with `outputs:` may avoid the cause"
        raise ModelError(failure.code, message, hint, log=failure.log) from failure
    if refusal := answer.get("refusal"):
        hint = did_you_mean(*refusal["near"]) if refusal.get("near") else refusal["hint"]
        kind = MissingError if refusal.get("missing") else UsageError if refusal.get("usage") else ModelError
        raise kind(refusal["code"], refusal["message"], hint)
    return answer


def saved(feeds: Sequence[Tensors], folder: Path | str) -> list[dict[str, Path]]:
    """Tensors travel as .npy files."""
    import numpy as np

    files = [
        {name: Path(folder, f"feed{row}-{i}.npy") for i, name in enumerate(feed)} for row, feed in enumerate(feeds)
    ]
    for paths, feed in zip(files, feeds, strict=True):
        for name, path in paths.items():
            array = feed[name]  # the format has no bfloat16
            np.save(path, array.astype("float32") if array.dtype.name == "bfloat16" else array, allow_pickle=False)
    return files


def loaded(results: Sequence[Mapping[str, str | Path]]) -> Sequence[Tensors]:
    import numpy as np

    return spool({name: np.load(path) for name, path in result.items()} for result in results)
