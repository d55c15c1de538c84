"""The source's own outputs for the samples."""

from __future__ import annotations

import dataclasses
import hashlib
import json
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from edgedeploy import sources
from edgedeploy.graph import Tensors
from edgedeploy.graph.kernels import CannotRun
from edgedeploy.graph.runner import Runner, suits_ort
from edgedeploy.passes.normalise.names import match
from edgedeploy.passes.normalise.normalise import Normalised
from edgedeploy.pipeline.plan import Plan, import_request
from edgedeploy.pipeline.workspace import Workspace
from edgedeploy.samples.load import Samples
from edgedeploy.sources import Reference
from edgedeploy.support.errors import ModelError
from edgedeploy.support.hashing import value_hash

Run = Callable[[Sequence[Tensors]], Reference]


def reference_for(
    plan: Plan, workspace: Workspace, model: Normalised, samples: Samples, *, second_opinion: bool = False
) -> Reference:
    """`second_opinion` asks ONNX's reference, as does an operator that ONNX Runtime is known to get wrong."""
    is_onnx, nodes = plan.source.kind == "onnx", model.stored.nodes
    second_opinion = second_opinion or (is_onnx and not all(map(suits_ort, nodes)))

    def run(feeds: Sequence[Tensors]) -> Reference:
        if is_onnx and (model.mixed_opsets or any(node.custom for node in nodes)):
            return _by_own_graph(model, feeds)
        return _renamed_outputs(model, _by_source(plan, workspace, model, _source_feeds(model, feeds), second_opinion))

    feeds = [sample.source for sample in samples.items]
    return _row_by_row(model, feeds, run) if model.batch else run(feeds)


def _by_source(
    plan: Plan, workspace: Workspace, model: Normalised, feeds: Sequence[Tensors], second_opinion: bool
) -> Reference:
    request = import_request(plan.recipe)
    if plan.source.kind == "onnx" and request.outputs:
        request = dataclasses.replace(request, outputs=tuple(model.source_names[name] for name in model.graph.outputs))
    run = partial(sources.reference_outputs, plan.source, request, feeds, second_opinion=second_opinion)
    key = value_hash([plan.key("import"), _digest(feeds), second_opinion])
    if plan.source.kind == "onnx":  # quick to run again, unlike a runtime that must be started
        return workspace.shared(key, run)
    return _load(workspace.stored(key, lambda folder: _save(run(), folder)))


def _save(reference: Reference, folder: Path) -> None:
    names, count = list(reference.outputs[0]), len(reference.outputs)
    (folder / "reference.json").write_text(json.dumps([reference.runtime, names, count, reference.notes]))
    np.savez(folder / "outputs.npz", *(outputs[name] for outputs in reference.outputs for name in names))


def _load(folder: Path) -> Reference:
    runtime, names, count, notes = json.loads((folder / "reference.json").read_text())
    with np.load(folder / "outputs.npz") as stored:
        arrays = iter([stored[f"arr_{index}"] for index in range(count * len(names))])
    return Reference(runtime, [{name: next(arrays) for name in names} for _ in range(count)], tuple(notes))


def _digest(feeds: Sequence[Tensors]) -> str:
    hasher = hashlib.sha256()
    for feed in feeds:
        for name, array in feed.items():
            hasher.update(f"{name} {array.dtype} {array.shape}".encode())
            hasher.update(np.ascontiguousarray(array).data)
    return hasher.hexdigest()


def _source_feeds(model: Normalised, feeds: Sequence[Tensors]) -> list[Tensors]:
    """By the source's names and types, with the frozen inputs."""
    return [
        {
            model.source_names[name]: np.asarray(array, model.types[name])
            for name, array in (feed | model.frozen).items()
        }
        for feed in feeds
    ]


def _renamed_outputs(model: Normalised, expected: Reference) -> Reference:
    first = expected.outputs[0]
    names = {name: match(model.source_names[name], first) for name in model.graph.outputs}
    if missing := [name for name, found in names.items() if found is None]:
        raise ModelError(
            "no-reference", f"{expected.runtime} gave no output '{missing[0]}'", "choose others with `outputs:`"
        )
    outputs = [{name: np.asarray(each[found or ""]) for name, found in names.items()} for each in expected.outputs]
    return Reference(expected.runtime, outputs, expected.notes)


def _row_by_row(model: Normalised, feeds: Sequence[Tensors], run: Run) -> Reference:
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
            layout[-1].append(_digest([feed | rows]))
            pieces.setdefault(layout[-1][-1], feed | rows)
    expected = run(list(pieces.values()))
    results = dict(zip(pieces, expected.outputs, strict=True))
    outputs = []
    for keys in layout:
        joined = dict(results[keys[0]])
        for name, axis in model.row_axes.items():
            joined[name] = np.concatenate([np.split(results[key][name], batch.stored, axis)[0] for key in keys], axis)
        outputs.append(joined)
    return Reference(f"{expected.runtime}, row by row", outputs, expected.notes)


def _by_own_graph(model: Normalised, feeds: Sequence[Tensors]) -> Reference:
    """No runtime loads a source that mixes opsets or holds custom operators."""
    how = "with its opsets repaired" if model.mixed_opsets else "with the custom operators' references"
    try:
        runner = Runner(model.stored)
        outputs = [{name: array.astype(model.types[name]) for name, array in runner(feed).items()} for feed in feeds]
    except CannotRun as error:
        raise ModelError("no-reference", f"the source does not run: {error}", "check the samples") from None
    return Reference(f"ONNX Runtime on the source {how}", outputs)
