"""The source's own outputs for the samples."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgedeploy.errors import ModelError
from edgedeploy.graph import Tensors
from edgedeploy.normalise.names import match
from edgedeploy.normalise.normalise import Normalised

Run = Callable[[Sequence[Tensors]], "Expected"]


@dataclass(frozen=True)
class Expected:
    runtime: str
    outputs: Sequence[Tensors]
    notes: Sequence[str] = ()

    def save(self, folder: Path) -> None:
        names = list(self.outputs[0])
        (folder / "reference.json").write_text(json.dumps([self.runtime, names, len(self.outputs), list(self.notes)]))
        np.savez(folder / "outputs.npz", *(outputs[name] for outputs in self.outputs for name in names))

    @classmethod
    def load(cls, folder: Path) -> Expected:
        runtime, names, count, notes = json.loads((folder / "reference.json").read_text())
        with np.load(folder / "outputs.npz") as stored:
            arrays = iter([stored[f"arr_{index}"] for index in range(count * len(names))])
        return cls(runtime, [{name: next(arrays) for name in names} for _ in range(count)], notes)


def digest(feeds: Sequence[Tensors]) -> str:
    hasher = hashlib.sha256()
    for feed in feeds:
        for name, array in feed.items():
            hasher.update(f"{name} {array.dtype} {array.shape}".encode())
            hasher.update(np.ascontiguousarray(array).data)
    return hasher.hexdigest()


def source_feeds(model: Normalised, feeds: Sequence[Tensors]) -> list[Tensors]:
    """By the source's names and types, with the frozen inputs."""
    return [
        {
            model.source_names[name]: np.asarray(array, model.types[name])
            for name, array in (feed | model.frozen).items()
        }
        for feed in feeds
    ]


def renamed_outputs(model: Normalised, expected: Expected) -> Expected:
    first = expected.outputs[0]
    names = {name: match(model.source_names[name], first) for name in model.graph.outputs}
    if missing := [name for name, found in names.items() if found is None]:
        raise ModelError(
            "no-reference", f"{expected.runtime} gave no output '{missing[0]}'", "choose others with `outputs:`"
        )
    outputs = [{name: np.asarray(each[found or ""]) for name, found in names.items()} for each in expected.outputs]
    return Expected(expected.runtime, outputs, expected.notes)


def row_by_row(model: Normalised, feeds: Sequence[Tensors], run: Run) -> Expected:
    """Runs the source at its own batch, once for each different row, and joins the results."""
    batch = model.batch
    assert batch is not None
    first = next(iter(batch.axes))
    pieces: dict[str, Tensors] = {}
    layout: list[list[str]] = []
    for feed in feeds:
        layout.append([])
        for row in range(feed[first].shape[batch.axes[first]]):
            # A source with a larger batch gets the row repeated, so that mixing rows cannot go unseen.
            rows = {name: np.take(feed[name], [row] * batch.stored, axis) for name, axis in batch.axes.items()}
            layout[-1].append(digest([feed | rows]))
            pieces.setdefault(layout[-1][-1], feed | rows)
    expected = run(list(pieces.values()))
    results = dict(zip(pieces, expected.outputs, strict=True))
    outputs = []
    for keys in layout:
        joined = dict(results[keys[0]])
        for name, axis in model.row_axes.items():
            joined[name] = np.concatenate([np.split(results[key][name], batch.stored, axis)[0] for key in keys], axis)
        outputs.append(joined)
    return Expected(f"{expected.runtime}, row by row", outputs, expected.notes)
