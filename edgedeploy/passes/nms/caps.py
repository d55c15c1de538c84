"""A cap on the candidates of an NMS, and the output by which each run says whether it reached it."""

from __future__ import annotations

import dataclasses
import math
from collections import defaultdict
from collections.abc import Collection, Sequence

from edgedeploy.contracts.manifest import NmsCap
from edgedeploy.graph import FLOAT, INT32, Builder, Graph, Tensors
from edgedeploy.graph.kernels import CannotRun
from edgedeploy.graph.runner import Runner
from edgedeploy.passes.legalise.ports import unique
from edgedeploy.passes.nms.selection import Cap
from edgedeploy.support.errors import ModelError
from edgedeploy.support.journal import Journal

_FLAG = "nms_cap_reached"


def caps_of_native_nodes(graph: Graph, origins: Collection[str], most: int | None) -> list[Cap]:
    """For these NMS nodes, which go as they are to a device that considers the `most` best candidates of an image."""
    caps, op = [], Builder()
    for node in graph.nodes:
        if most and node.op == "NonMaxSuppression" and node.origin in origins:
            scores, threshold = node.inputs[1], node.optional(4)
            sizes = [size if isinstance(size, int) else math.inf for size in (scores.known_dims or (None,) * 3)[1:]]
            if (total := math.prod(sizes)) > most:
                with op.at(node.origin):
                    passed = op.cast(op.Greater(scores, threshold) if threshold else op.Equal(scores, scores), INT32)
                    reached = op.Greater(op.ReduceSum(passed, [1, 2], keepdims=0), most)
                caps.append(Cap(node.origin, most, None if math.isinf(total) else int(total), reached))
    return caps


def with_flags(graph: Graph, caps: Sequence[Cap], journal: Journal) -> tuple[Graph, list[NmsCap]]:
    """One flag for each of the user's nodes, which an unrolled loop has several caps for."""
    by_node: dict[str, list[Cap]] = defaultdict(list)
    for cap in caps:
        by_node[cap.origin].append(cap)
    outputs, records, op = dict(graph.outputs), [], Builder()
    for origin, own in by_node.items():
        flag, largest = unique(_FLAG, {*graph.inputs, *outputs}), max(own, key=lambda cap: cap.total or math.inf)
        with op.at(origin):
            reached = op.Concat(*(op.Reshape(op.cast(cap.reached, FLOAT), [-1]) for cap in own), axis=0)
            outputs[flag] = op.ReduceMax(reached)
        records.append(NmsCap(node=origin, candidates=largest.candidates, flag=flag))
        journal.note(
            f"as the recipe asks, NMS at node '{origin}' considers the best {largest.candidates:,} of "
            f"{f'{largest.total:,}' if largest.total else 'its'} candidates. In a run where more pass the score "
            f"threshold, output '{flag}' is 1, and `run` and `predict` say so"
        )
    return dataclasses.replace(graph, outputs=outputs) if records else graph, records


def warn_of_reached_caps(
    graph: Graph, caps: Sequence[NmsCap], feeds: Sequence[Tensors], journal: Journal
) -> ModelError | None:
    """Also gives the error for the case that the results then differ from the source's."""
    if not caps:
        return None
    try:
        flags = list(map(Runner(Graph(graph.inputs, {cap.flag: graph.outputs[cap.flag] for cap in caps})), feeds))
    except CannotRun:  # the verification reports that
        return None
    error = None
    for cap in caps:
        if times := sum(bool(each[cap.flag].any()) for each in flags):
            fact = f"{cap.reached} on {times} of {len(feeds)} samples"
            journal.warn(f"{fact}, so it may lose low-scoring detections; {cap.REMEDY}")
            hint = f"raise nms.candidates; or {cap.REMEDY}"
            error = error or ModelError("nms-cap", f"{fact}, and the detections differ from the source's", hint)
    return error
