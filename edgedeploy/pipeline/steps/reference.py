"""The step `reference`: the source's own outputs for the samples."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import itertools
import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from PIL.Image import Image as Picture

from edgedeploy import sources
from edgedeploy.graph import Graph, Tensors
from edgedeploy.graph.core import Array, Value, with_subgraphs
from edgedeploy.graph.kernels import CannotRun
from edgedeploy.graph.runner import Runner, suits_ort
from edgedeploy.passes.normalise.names import match
from edgedeploy.passes.normalise.normalise import Normalised
from edgedeploy.pipeline.steps.preprocessing import check_preprocessing
from edgedeploy.pipeline.steps.probe import samples_for
from edgedeploy.pipeline.steps.values import Context, Expected, Model, OnnxSource
from edgedeploy.pipeline.workspace import Workspace
from edgedeploy.recipe.schema import Settings
from edgedeploy.samples.load import Samples, samples_of
from edgedeploy.samples.npz import read_npz
from edgedeploy.sources import Reference
from edgedeploy.support.errors import ModelError
from edgedeploy.support.hashing import value_hash
from edgedeploy.support.spool import Lazy, spool

AT_ONCE = 32  # pictures for each run of the source, whose runtime may take seconds to load it
Run = Callable[[Sequence[Tensors]], Reference]


def run_source(context: Context, model: Model) -> Expected:
    samples, journal = samples_for(context, model)
    context.journal.extend(journal)
    _require_loops_to_end(model.graph, Lazy(lambda sample: sample.feed, samples.items))
    check_preprocessing(context, model)
    return Expected(samples, reference_for(model, context.workspace, samples))


def _require_loops_to_end(graph: Graph, feeds: Sequence[Tensors]) -> None:
    """Our own runner gives up on an endless loop, where the source's runtime would not."""
    if any(node.op == "Loop" for node in with_subgraphs(graph.nodes)):
        with contextlib.suppress(CannotRun):
            runner = Runner(graph)
            for feed in feeds:
                runner(feed)


def reference_for(whole: Model, workspace: Workspace, samples: Samples, *, second_opinion: bool = False) -> Reference:
    """`second_opinion` asks ONNX's reference, as does an operator that ONNX Runtime is known to get wrong."""
    source, model = whole.source, whole.normalised
    is_onnx, nodes = source.located.kind == "onnx", model.stored.nodes
    second_opinion = second_opinion or (is_onnx and not all(map(suits_ort, nodes)))

    def run(feeds: Sequence[Tensors]) -> Reference:
        if is_onnx and (model.mixed_opsets or model.translated or any(node.custom for node in nodes)):
            return _by_own_graph(model, feeds)
        return _renamed_outputs(
            model, _by_source(source, workspace, model, _source_feeds(model, feeds), second_opinion)
        )

    feeds = Lazy(lambda sample: sample.source, samples.items)
    found = _row_by_row(model, feeds, run) if model.batch else run(feeds)

    def narrowed(outputs: Tensors) -> Tensors:
        return outputs | {name: outputs[name].take(part[1], part[0]) for name, part in whole.kept.items() if part}

    return dataclasses.replace(found, outputs=Lazy(narrowed, found.outputs)) if whole.kept else found


def outputs_on_pictures(model: Model, settings: Settings, pictures: Iterable[Picture]) -> Iterator[Tensors]:
    """The source's. Of each picture only its frame is kept."""
    rest, inputs, ranges = iter(pictures), model.normalised.graph.inputs, model.normalised.ranges
    while (samples := samples_of(itertools.islice(rest, AT_ONCE), settings, inputs, ranges, model.images)).items:
        with Workspace(cache=False) as passing:
            yield from reference_for(model, passing, samples).outputs


def _by_source(
    source: OnnxSource, workspace: Workspace, model: Normalised, feeds: Sequence[Tensors], second_opinion: bool
) -> Reference:
    request, located = source.request, source.located
    if located.kind == "onnx":
        located = dataclasses.replace(located, path=source.path)  # `size` may have rewritten it
        request = dataclasses.replace(request, outputs=tuple(model.source_names[name] for name in model.graph.outputs))
    run = partial(sources.reference_outputs, located, request, feeds, second_opinion=second_opinion)
    key = value_hash([source.key, _digest(feeds), second_opinion])
    if source.located.kind == "onnx":  # quick to run again, unlike a runtime that must be started
        return workspace.shared(key, run)
    return _load(workspace.stored(key, lambda folder: _save(run(), folder)))


def _save(reference: Reference, folder: Path) -> None:
    names, count = list(reference.outputs[0]), len(reference.outputs)
    (folder / "reference.json").write_text(json.dumps([reference.runtime, names, count, reference.notes]))
    for index, outputs in enumerate(reference.outputs):
        np.savez(folder / f"{index}.npz", *(outputs[name] for name in names))


def _load(folder: Path) -> Reference:
    runtime, names, count, notes = json.loads((folder / "reference.json").read_text())
    outputs = (dict(zip(names, read_npz(folder / f"{index}.npz").values(), strict=True)) for index in range(count))
    return Reference(runtime, spool(outputs), tuple(notes))


def _digest(feeds: Sequence[Tensors]) -> str:
    hasher = hashlib.sha256()
    for feed in feeds:
        for name, array in feed.items():
            hasher.update(f"{name} {array.dtype} {array.shape}".encode())
            hasher.update(np.ascontiguousarray(array).view("uint8").data)
    return hasher.hexdigest()


def _source_feeds(model: Normalised, feeds: Sequence[Tensors]) -> Sequence[Tensors]:
    """By the source's names and types, with the frozen inputs."""

    def named(feed: Tensors) -> Tensors:
        given = feed | model.frozen
        return {model.source_names[name]: np.asarray(array, model.types[name]) for name, array in given.items()}

    return Lazy(named, feeds)


def _unsqueezed(array: Array, value: Value) -> Array:
    """A Squeeze with no axes also drops the axis of a list that has just one entry. The build keeps that axis."""
    shape = [size if isinstance(size, int) else 1 for size in value.known_dims or ()]
    return array.reshape(shape) if array.ndim < len(shape) and array.size == math.prod(shape) else array


def _renamed_outputs(model: Normalised, expected: Reference) -> Reference:
    first = expected.outputs[0]
    names = {name: match(model.source_names[name], first) for name in model.graph.outputs}
    if missing := [name for name, found in names.items() if found is None]:
        raise ModelError(
            "no-reference", f"{expected.runtime} gave no output '{missing[0]}'", "choose others with `outputs:`"
        )

    def named(outputs: Tensors) -> Tensors:
        return {
            name: _unsqueezed(np.asarray(outputs[own or ""]), model.graph.outputs[name]) for name, own in names.items()
        }

    outputs = Lazy(named, expected.outputs)
    return Reference(expected.runtime, outputs, expected.notes)


def _row_by_row(model: Normalised, feeds: Sequence[Tensors], run: Run) -> Reference:
    """Runs the source at its own batch, once for each different row, and joins the results."""
    batch = model.batch
    assert batch is not None
    first = next(iter(batch.axes))
    places: dict[str, int] = {}  # a row's digest -> its place among the pieces
    layout: list[list[int]] = []  # for each feed, the place of each of its rows

    def pieces() -> Iterator[Tensors]:
        for feed in feeds:
            layout.append([])
            for row in range(feed[first].shape[batch.axes[first]]):
                # A source with a larger batch gets the row repeated, so that mixing rows cannot go unseen.
                rows = {name: np.take(feed[name], [row] * batch.stored, axis) for name, axis in batch.axes.items()}
                if (digest := _digest([feed | rows])) not in places:
                    places[digest] = len(places)
                    yield feed | rows
                layout[-1].append(places[digest])

    def joined(rows: Sequence[int]) -> Tensors:
        results = [expected.outputs[place] for place in rows]
        return results[0] | {
            name: np.concatenate([np.split(each[name], batch.stored, axis)[0] for each in results], axis)
            for name, axis in model.row_axes.items()
        }

    expected = run(spool(pieces()))
    return Reference(f"{expected.runtime}, row by row", spool(map(joined, layout)), expected.notes)


def _by_own_graph(model: Normalised, feeds: Sequence[Tensors]) -> Reference:
    """No runtime loads a source that mixes opsets or holds custom operators."""
    how = "with its opsets repaired" if model.mixed_opsets else "with the custom operators' references"
    how = "with its vendor's operators as standard ones" if model.translated else how
    try:
        runner = Runner(model.stored)
        outputs = spool({name: got.astype(model.types[name]) for name, got in runner(feed).items()} for feed in feeds)
    except CannotRun as error:
        raise ModelError("no-reference", f"the source does not run: {error}", "check the samples") from None
    note = (
        "no runtime loads the source as it is, so the reference is edgedeploy's own import of it: the importer is "
        "unchecked, and only the steps after it are verified"
    )
    return Reference(f"ONNX Runtime on the source {how}", outputs, (note,))
