"""The values of each input that the evidence covers. Without samples, it is widened to those that are usual."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping

import numpy as np

from edgedeploy.graph import Graph, Value, traits
from edgedeploy.graph.core import Tensors, ancestors
from edgedeploy.graph.kernels import CannotRun
from edgedeploy.samples.load import Sample, Samples
from edgedeploy.support.journal import Journal
from edgedeploy.verify.judge import describe, failures
from edgedeploy.verify.metrics import Rounding
from edgedeploy.verify.subject import Subject

Covered = dict[str, tuple[float, float]]

_PIXELS = (255, 16)  # the second only if the first fails
_HASHED_IDS = (2**31 - 1, 100_000, 1000)


def _seen(subject: Subject) -> Covered:
    covered: Covered = {}
    for feed in subject.feeds:
        for name, array in feed.items():
            if array.dtype.kind in "fiu" and (values := array[np.isfinite(array)]).size:
                low, high = covered.get(name, (np.inf, -np.inf))
                covered[name] = min(low, float(values.min())), max(high, float(values.max()))
    return covered


def _looks_like_pixels(value: Value) -> bool:
    dims = value.known_dims or ()
    return value.is_float and len(dims) in (3, 4) and not {1, 3}.isdisjoint((dims[-3], dims[-1])) and dims[-2] != 1


def _tables_indexed(graph: Graph) -> dict[Value, int]:
    """For each input that indices are computed from, with no layer between, the longest axis that they index."""
    sizes: dict[Value, int] = {}
    for node in graph.nodes:
        if node.op == "Gather" and node.inputs[0].const is not None:
            way = ancestors([node.inputs[1]])
            if not any(
                each.op in traits.HEAVY | traits.CHOOSING - traits.COMPARISONS or each.op == "Shape" for each in way
            ):
                for value in (node.inputs[1], *(value for each in way for value in each.inputs)):
                    sizes[value] = max(sizes.get(value, 0), node.inputs[0].shape[node.attrs["axis"]])
    return sizes


def _usual_ranges(subject: Subject, covered: Covered) -> Iterator[tuple[str, str, list[int]]]:
    """Each input that may hold larger values than the random data did: what they would be, and the limits to try."""
    tables = _tables_indexed(subject.source)
    for name, value in subject.source.inputs.items():
        if name in covered and value in tables and covered[name][1] < tables[value] / 2:
            hashed = _HASHED_IDS if value.dtype.kind == "i" and value.dtype.itemsize >= 4 else ()
            yield name, "ids", sorted({*hashed, tables[value] - 1}, reverse=True)
        elif name in covered and _looks_like_pixels(value) and covered[name][1] <= 1:
            yield name, "pixels", list(_PIXELS)


def _miss(subject: Subject, emulation: Graph, feed: Tensors) -> str | None:
    """Raises CannotRun if the source itself does not take the feed. Its graph stands for it, as the checks allow."""
    trial = dataclasses.replace(subject, samples=Samples(False, "", [Sample("", feed, feed, {})]))
    expected = trial.run_whole(subject.lowered.rewritten.in_float)
    if any(array.dtype.kind == "f" and not np.isfinite(array).all() for array in expected[0].values()):
        raise CannotRun("it is not finite")
    try:
        got = trial.finish(trial.run_device(emulation))
    except CannotRun as error:
        return str(error)
    judge = dataclasses.replace(subject.judge, ranks=(), rounding=Rounding.OURS)
    missed = failures(judge.outputs("", "emulated", expected, got, judge.tolerance))
    return next((describe(check) for check in missed if not check.faint), None)


def covered_ranges(subject: Subject, emulation: Graph, journal: Journal) -> Mapping[str, tuple[float, float]]:
    """`emulation` is model.onnx as the device computes it."""
    covered = _seen(subject)
    for name, what, limits in () if subject.samples.real else list(_usual_ranges(subject, covered)):
        feed, wrong = subject.feeds[0], None
        for limit in limits:
            values = np.random.default_rng(0).integers(0, limit + 1, feed[name].shape)
            values.flat[:1] = limit
            try:
                miss = _miss(subject, emulation, feed | {name: values.astype(feed[name].dtype)})
            except CannotRun:
                continue
            if miss is None:
                covered[name] = min(covered[name][0], 0), max(covered[name][1], limit)
                break
            wrong = f"with {what} up to {limit:,} in input '{name}', {miss}"
        if wrong:
            journal.warn(
                f"{wrong}; the build is shown to be right only up to {covered[name][1]:,g}. If the input gets larger "
                "than that, set `samples:` to real inputs"
            )
    return covered
