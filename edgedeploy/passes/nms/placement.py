"""Chooses where and how NonMaxSuppression runs. It is exact, unless the recipe asks for a cap or for a device mode."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from edgedeploy.contracts.manifest import NmsCap
from edgedeploy.custom.detection import FUSED_OPS, NMS_OPS
from edgedeploy.graph import Decline, Graph, Node, rewrite
from edgedeploy.graph.core import ancestors, with_subgraphs
from edgedeploy.passes.capabilities import Capabilities
from edgedeploy.passes.handover import is_handover
from edgedeploy.passes.legalise.driver import find_obstacle, legalise
from edgedeploy.passes.legalise.ports import adapt_outputs
from edgedeploy.passes.nms import shortlist
from edgedeploy.passes.nms.caps import caps_of_native_nodes, with_flags
from edgedeploy.passes.nms.fused import lower_fused
from edgedeploy.passes.nms.idioms import class_shift, suppresses
from edgedeploy.passes.nms.padder import PaddedGraph, pad_graph
from edgedeploy.passes.nms.selection import Method, Terms
from edgedeploy.passes.nms.tensor import Tensor
from edgedeploy.passes.nms.vendors import DetectionOutput, Native, Plugin, Stage
from edgedeploy.passes.padding.padder import depends_on_data
from edgedeploy.recipe.nms import Nms
from edgedeploy.support.errors import ModelError, UsageError
from edgedeploy.support.journal import Journal, Rewrite
from edgedeploy.support.units import shown_size

_STEP = "detection"
_RULES = {
    DetectionOutput: "nms_detection_output",
    Native: "nms_native",
    Plugin: "nms_plugin",
    Stage: "nms_stage",
    Tensor: "nms_tensor",
}
_MOST_NODES = 5000  # in a padded tail; compilers slow down past that, and the host is quicker anyway
_MOST_STAGES = 8  # of a device's NMS stage. A cascade with 4 compiles in seconds, and one with 12 not in five minutes


@dataclass(frozen=True)
class Detections:
    graph: Graph
    host: frozenset[Node] = frozenset()  # these go to the host even if they are legal, with all that follows them
    caps: Sequence[NmsCap] = ()  # their flags are outputs of `graph`
    fault: str | None = None  # what keeps a tail of run-time shapes off the device
    on_device: frozenset[str] = frozenset()  # the user's names of the NMS nodes that run there
    shortlisted: bool = False


def _tail(graph: Graph) -> list[Node]:
    """The nodes from NMS, or from the first shape that depends on the data, to the outputs."""
    tail: dict[Node, None] = {}
    for node in graph.nodes:
        if suppresses(node) or any(map(depends_on_data, node.outputs)) or any(v.node in tail for v in node.inputs):
            tail[node] = None
    return list(tail)


def _convolves(nodes: Sequence[Node]) -> bool:
    return any("Conv" in node.op for node in with_subgraphs(nodes))


def _suits_the_host(graph: Graph, tail: Sequence[Node]) -> bool:
    """The device must keep some work, with every convolution and what its own decoder reads."""
    return len(tail) < len(graph.nodes) and not _convolves(tail) and not any(map(is_handover, tail))


def _methods(capabilities: Capabilities, mode: str, terms: Terms) -> Iterator[Method]:
    """The best first."""
    support = capabilities.nms
    methods = [
        support.native_candidates and Native(terms, support.rounds, support.native_candidates),
        support.detection_output and DetectionOutput(terms, 1, support.detection_output),
        support.stage and Stage(terms, support.stage),
        *(Plugin(terms, support.rounds, plugin) for plugin in support.plugins),
        Tensor(terms, 1, support.table_entries),
    ]
    return (method for method in methods if method and mode in ("auto", method.mode))


def _terms(nms: Nms, host_serves: bool) -> list[Terms]:
    """What is tried, in this order."""
    if nms.candidates:
        return [Terms(capped=True, candidates=nms.candidates, insist=not host_serves)]
    if host_serves:
        return [Terms()]
    return [Terms(), Terms(capped=nms.mode != "auto", insist=True)]


def _growth(graph: Graph, result: PaddedGraph) -> int:
    return len(result.graph.nodes) - len(graph.nodes)


def _left_dynamic(result: PaddedGraph) -> int:
    return sum(any(map(depends_on_data, node.inputs)) for node in result.graph.nodes)


def _stages(result: PaddedGraph, method: Stage) -> int:
    return sum(node.custom is method.stage for node in result.graph.nodes)


def _convolved_rows(graph: Graph) -> int:
    """Over all convolutions whose batch has a fixed size."""
    batches = ((node.output.known_dims or (0,))[0] for node in graph.nodes if node.op == "Conv")
    return sum(size for size in batches if isinstance(size, int))


def _fault(graph: Graph, result: PaddedGraph, capabilities: Capabilities, opset: int) -> str | None:
    """Why the padded graph cannot run wholly on the device."""
    if result.left:
        node, reason = result.left[0]
        return f"{node.label} needs a run-time shape: {reason}"
    if (growth := _growth(graph, result)) > _MOST_NODES:
        return f"it would take {growth:,} more nodes"
    # An obstacle anywhere after the model's own convolutions would take NMS to the host with it.
    body = ancestors(node.output for node in graph.nodes if "Conv" in node.op)
    ends = (*result.graph.inputs.values(), *(value for node in body for value in node.outputs))
    tail = Graph({f"{index}": value for index, value in enumerate(ends)}, result.graph.outputs)
    for obstacle in legalise(adapt_outputs(tail, capabilities), capabilities, opset).obstacles:
        if obstacle.node.custom is None and "::" not in obstacle.node.op:  # the recipe's own rules may serve those
            return f"{obstacle.node.label} cannot run there: {obstacle.reason}"
    return None


def _on_host(graph: Graph, reason: str, journal: Journal, candidates: int | None = None) -> Detections:
    """With `candidates`, the device may send the scores of only that many boxes."""
    for node in with_subgraphs(graph.nodes):
        if node.op in NMS_OPS:
            journal.rewrites.append(Rewrite(_STEP, node.origin, node.op.rpartition("::")[2], "nms_on_host", reason))
    graph = _standard(graph)
    nodes = [node for node in graph.nodes if node.op == "NonMaxSuppression"]
    host = [*filter(suppresses, graph.nodes), *(each for n in nodes if (s := class_shift(n)) for each in s.nodes)]
    if (short := shortlist.shortlisted(graph, candidates) if candidates else None) is None:
        journal.note(f"NMS runs on the host, on every candidate: {reason}")
        return Detections(graph, frozenset(host))
    saving = f"the device sends {shown_size(short.bytes_after)} a frame, not {shown_size(short.bytes_before)}"
    journal.rewrites.append(Rewrite(_STEP, short.restoring.origin, "TopK", shortlist.RULE, saving))
    journal.note(f"NMS runs on the host: {reason}. With nms.candidates, {saving}")
    graph, caps = with_flags(short.graph, [short.cap], journal)
    return Detections(graph, frozenset([short.restoring, *host]), caps, shortlisted=True)


def _standard(graph: Graph) -> Graph:
    return rewrite(graph, lambda op, node: lower_fused(op, node, None) if node.op in FUSED_OPS else None)


def _report(graph: Graph, result: PaddedGraph, method: Method, capabilities: Capabilities, journal: Journal) -> None:
    left = {node for node, _ in result.left}
    reason = f"{capabilities.name} gets a fixed shape and a run-time length"
    for node in with_subgraphs([node for node in _tail(graph) if node not in left]):
        if node.op in NMS_OPS:
            op = node.op.rpartition("::")[2]
            journal.rewrites.append(Rewrite(_STEP, node.origin, op, _RULES[type(method)], reason))
            journal.note(f"NMS runs on the device, as {method.name}")
            if node.op == "NonMaxSuppression" and class_shift(node):
                journal.note(
                    f"{node.label} keeps classes apart by shifting their boxes, which FP16 cannot hold; "
                    "the device compares the classes instead"
                )
        elif not any(map(depends_on_data, node.inputs)) and any(map(depends_on_data, node.outputs)):
            journal.rewrites.append(Rewrite(_STEP, node.origin, node.op, "pad_to_fixed_shape", reason))
    lengths = result.graph.lengths
    for true in dict.fromkeys(name for axes in lengths.values() for name in axes.values()):
        names = ", ".join(f"'{name}'" for name, axes in lengths.items() if true in axes.values())
        journal.note(f"the device pads {names} to a fixed shape; '{true}' holds the true length, to which `run` trims")


def _without_nms(graph: Graph, capabilities: Capabilities, opset: int, journal: Journal, may_split: bool) -> Detections:
    tail = _tail(graph)
    if capabilities.data_dependent_shapes and not any(find_obstacle(node, capabilities, opset) for node in tail):
        return Detections(graph)
    method = Tensor(Terms(insist=True), 1, capabilities.nms.table_entries)
    result = pad_graph(graph, method)
    if (fault := _fault(graph, result, capabilities, opset)) and may_split and not _convolves(tail):
        return Detections(graph, fault=fault)
    _report(graph, result, method, capabilities, journal)
    return Detections(result.graph)


@dataclass(frozen=True)
class _Trial:
    method: Method
    result: PaddedGraph
    fault: str | None  # why some of it cannot run on the device


def _trials(
    graph: Graph, capabilities: Capabilities, opset: int, mode: str, terms: Terms, reasons: list[str]
) -> Iterator[_Trial]:
    """`reasons` gets the cause for each method that fails."""
    first = next(node for node in with_subgraphs(graph.nodes) if node.op in NMS_OPS)
    for method in _methods(capabilities, mode, terms):
        try:
            result = pad_graph(graph, method)
            if isinstance(method, Stage) and mode == "auto" and _stages(result, method) > _MOST_STAGES:
                raise Decline(f"the compiler takes many minutes for more than {_MOST_STAGES} of them")
            most = capabilities.nms.convolved_rows
            if mode == "auto" and most and (rows := _convolved_rows(result.graph) - _convolved_rows(graph)) > most:
                raise Decline(f"the convolutions after it would run {rows:,} times, each as a stage of its own")
        except Decline as reason:
            reasons.append(f"{method.name} cannot serve {first.label}, as {reason}")
            continue
        fault = _fault(graph, result, capabilities, opset)
        reasons += [fault] if fault else []
        yield _Trial(method, result, fault)


def _mode_with_a_cap(graph: Graph, capabilities: Capabilities) -> str | None:
    """The `nms.mode` that keeps NMS on the device, where `auto` cannot."""
    for method in _methods(capabilities, "auto", Terms(capped=True, insist=True)):
        with contextlib.suppress(Decline):
            left = [node for node, _ in pad_graph(graph, method).left]
            if isinstance(method, Native) or not any(map(suppresses, left)):
                return method.mode
    return None


def _on_device(graph: Graph, trial: _Trial, capabilities: Capabilities, nms: Nms, journal: Journal) -> Detections:
    """Raises Decline."""
    method, result = trial.method, trial.result
    if nms.mode == "auto" and (growth := _growth(graph, result)) > _MOST_NODES:
        raise Decline(f"{method.name} would take {growth:,} more nodes, and the compiler many minutes")
    passed_on = [node.origin for node, _ in result.left if node.op in NMS_OPS]
    native = caps_of_native_nodes(result.graph, passed_on, capabilities.nms.native_candidates)
    if native and nms.mode == "auto" and not nms.candidates:
        raise Decline(f"{trial.fault}, and the native operator considers only {native[0].candidates:,} candidates")
    _report(graph, result, method, capabilities, journal)
    flagged, caps = with_flags(result.graph, [*method.caps, *native], journal)
    on_device = frozenset(node.origin for node in graph.nodes if suppresses(node))
    return Detections(flagged, caps=caps, on_device=on_device)


def lower_detections(
    graph: Graph,
    capabilities: Capabilities,
    opset: int,
    nms: Nms,
    journal: Journal,
    *,
    may_split: bool,
    may_shortlist: bool = True,
) -> Detections:
    """Gives the device fixed shapes wherever it can."""
    tail = _tail(graph)
    first = next((node for node in with_subgraphs(tail) if node.op in NMS_OPS), None)
    if first is None:
        return _without_nms(graph, capabilities, opset, journal, may_split) if tail else Detections(graph)
    if may_split and any(map(is_handover, ancestors(first.inputs))):
        return _on_host(graph, "the device's own decoder has an NMS of its own", journal)
    may_shortlist = may_shortlist and capabilities.nms.slow_link
    if nms.mode == "host":
        if not may_split:
            raise UsageError("nms-mode", "nms.mode is host, but the recipe forbids a split", "change one of the two")
        return _on_host(graph, "the recipe asks for it", journal, nms.candidates if may_shortlist else None)
    if not any(_methods(capabilities, nms.mode, Terms())):
        raise UsageError(
            "nms-mode",
            f"nms.mode is {nms.mode}, but {capabilities.name} has no {nms.mode} NMS that can be used",
            "set nms.mode to auto, tensor or host",
        )
    host_serves = nms.mode == "auto" and may_split and _suits_the_host(graph, tail)
    reasons: list[str] = []
    trials: list[_Trial] = []
    for terms in _terms(nms, host_serves):
        for trial in _trials(graph, capabilities, opset, nms.mode, terms, reasons):
            if trial.fault is None:
                return _on_device(graph, trial, capabilities, nms, journal)
            trials.append(trial)
    if trials and not host_serves:  # the split decides what becomes of the nodes that are left
        best = min(trials, key=lambda trial: (_left_dynamic(trial.result), _growth(graph, trial.result) > _MOST_NODES))
        try:
            return _on_device(graph, best, capabilities, nms, journal)
        except Decline as reason:
            reasons.append(str(reason))
    if nms.mode != "auto":
        raise ModelError("nms-unsupported", reasons[0], "set nms.mode to auto or host, and allow a split")
    mode = _mode_with_a_cap(graph, capabilities)
    if host_serves:
        cause = reasons[0] + (f"; `nms: {mode}` keeps it on the device, and may cap its candidates" if mode else "")
        return replace(_on_host(graph, cause, journal, nms.candidates if may_shortlist else None), fault=cause)
    lower = "lower nms.candidates" if nms.candidates else "set nms.candidates to cap the boxes that it considers"
    raise ModelError(
        "nms-too-large",
        f"{first.label} cannot move to the host, and {capabilities.name} has no practical form for all of its "
        f"candidates: {reasons[-1]}",
        f"{lower}, or set nms.mode to {mode or 'tensor'} to build it anyway" + capabilities.advice.for_large_nms,
    )
