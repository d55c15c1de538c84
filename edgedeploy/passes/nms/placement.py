"""Chooses where and how NonMaxSuppression runs, and reports each cap that the choice brings."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from edgedeploy.custom.detection import FUSED_OPS, NMS_OPS
from edgedeploy.graph import Decline, Graph, Node, Tensors, rewrite
from edgedeploy.graph.core import ancestors, with_subgraphs
from edgedeploy.graph.kernels import CannotRun
from edgedeploy.graph.runner import Runner
from edgedeploy.passes.capabilities import Capabilities
from edgedeploy.passes.handover import is_handover
from edgedeploy.passes.legalise.driver import find_obstacle, legalise
from edgedeploy.passes.legalise.ports import adapt_outputs
from edgedeploy.passes.nms import shortlist
from edgedeploy.passes.nms.fused import lower_fused
from edgedeploy.passes.nms.idioms import class_shift, suppresses
from edgedeploy.passes.nms.padder import PaddedGraph, pad_graph
from edgedeploy.passes.nms.selection import Cap, Method, Native, Plugin, Stage, Tensor
from edgedeploy.passes.padding.padder import depends_on_data
from edgedeploy.recipe.nms import MOST_CANDIDATES, Nms
from edgedeploy.support.errors import ModelError, UsageError
from edgedeploy.support.journal import Journal, Rewrite
from edgedeploy.support.units import shown_size

_STEP = "detection"
ON_THE_DEVICE = ("nms_native", "nms_plugin", "nms_stage", "nms_tensor")  # the rewrites that put NMS there
_LIFT_THE_CAP = f"raise nms.candidates (at most {MOST_CANDIDATES}), or set nms.mode to host, which has no cap"
_MOST_NODES = 5000  # in a padded tail; compilers slow down past that, and the host is quicker anyway
_MOST_STAGES = 8  # of a device's own NMS. A cascade with 4 compiles in seconds, and one with 12 not in five minutes


@dataclass(frozen=True)
class Detections:
    graph: Graph
    host: frozenset[Node] = frozenset()  # these go to the host even if they are legal, with all that follows them
    caps: Sequence[Cap] = ()  # their `reached` are computed from the inputs of `graph`
    fault: str | None = None  # what keeps a tail of run-time shapes off the device


def _tail(graph: Graph) -> list[Node]:
    """The nodes from NMS, or from the first shape that depends on the data, to the outputs."""
    tail: dict[Node, None] = {}
    for node in graph.nodes:
        if suppresses(node) or any(map(depends_on_data, node.outputs)) or any(v.node in tail for v in node.inputs):
            tail[node] = None
    return list(tail)


def _convolves(nodes: Sequence[Node]) -> bool:
    return any("Conv" in node.op for node in with_subgraphs(nodes))


def _methods(capabilities: Capabilities, nms: Nms, insist: bool) -> Iterator[Method]:
    support = capabilities.nms
    if nms.mode in ("auto", "native") and support.native_candidates:
        yield Native(nms.candidates, support.native_candidates)
    if nms.mode in ("auto", "native") and support.stage:
        yield Stage(nms.candidates, support.table_entries, insist, support.stage, asked_for=nms.mode == "native")
    if nms.mode in ("auto", "plugin"):
        yield from (Plugin(nms.candidates, plugin) for plugin in support.plugins)
    if nms.mode in ("auto", "tensor"):
        yield Tensor(nms.candidates, support.table_entries, insist)


def _growth(graph: Graph, result: PaddedGraph) -> int:
    return len(result.graph.nodes) - len(graph.nodes)


def _left_dynamic(result: PaddedGraph) -> int:
    return sum(any(map(depends_on_data, node.inputs)) for node in result.graph.nodes)


def _stages(result: PaddedGraph, method: Stage) -> int:
    return sum(node.custom is method.stage for node in result.graph.nodes)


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
    graph, first = _standard(graph), []
    if short := shortlist.shortlisted(graph, candidates) if candidates else None:
        graph, first = short.graph, [short.restoring]
        saving = f"the device sends {shown_size(short.bytes_after)} a frame, not {shown_size(short.bytes_before)}"
        journal.rewrites.append(Rewrite(_STEP, short.restoring.origin, "TopK", shortlist.RULE, saving))
        journal.note(
            f"NMS runs on the host: {reason}. It considers the best {candidates:,} of {short.total:,} boxes, so that "
            f"{saving}. Detections that score below those are lost; `nms: host` alone has no cap"
        )
    else:
        journal.note(f"NMS runs on the host, on every candidate: {reason}")
    nodes = [node for node in graph.nodes if node.op == "NonMaxSuppression"]
    shifts = [each for node in nodes if (shift := class_shift(node)) for each in shift.nodes]
    return Detections(graph, frozenset([*first, *filter(suppresses, graph.nodes), *shifts]))


def _standard(graph: Graph) -> Graph:
    return rewrite(graph, lambda op, node: lower_fused(op, node, None) if node.op in FUSED_OPS else None)


def _report_caps(caps: Sequence[Cap], journal: Journal) -> None:
    # An unrolled loop has several caps for one of the user's nodes, and the largest list speaks for them.
    for cap in {cap.origin: cap for cap in sorted(caps, key=lambda cap: cap.total)}.values():
        journal.note(
            f"NMS at node '{cap.origin}' considers the best {cap.candidates:,} of {cap.total:,} candidates. "
            f"Where more pass the score threshold, detections that score below those are lost; {_LIFT_THE_CAP}"
        )


def warn_of_reached_caps(found: Detections, feeds: Sequence[Tensors], journal: Journal) -> ModelError | None:
    """Also gives the error for the case that the results then differ from the source's."""
    graph, caps, doubt = found.graph, found.caps, None
    if not caps or not feeds:
        return None
    try:
        runner = Runner(Graph(graph.inputs, {f"{index}": cap.reached for index, cap in enumerate(caps)}))
        reached = [runner(feed) for feed in feeds]
    except CannotRun:  # the verification reports that
        return None
    for index, cap in enumerate(caps):
        if times := sum(bool(each[f"{index}"].any()) for each in reached):
            fact = (
                f"NMS at node '{cap.origin}' reached its cap of {cap.candidates:,} candidates on {times} of "
                f"{len(feeds)} samples"
            )
            journal.warn(f"{fact}, so it may lose low-scoring detections; {_LIFT_THE_CAP}")
            doubt = doubt or ModelError(
                "nms-cap", f"{fact}, and the detections differ from the source's", _LIFT_THE_CAP
            )
    return doubt


def _report(graph: Graph, result: PaddedGraph, method: Method, capabilities: Capabilities, journal: Journal) -> None:
    left = {node for node, _ in result.left}
    reason = f"{capabilities.name} gets a fixed shape and a run-time length"
    for node in with_subgraphs([node for node in _tail(graph) if node not in left]):
        if node.op in NMS_OPS:
            op = node.op.rpartition("::")[2]
            journal.rewrites.append(Rewrite(_STEP, node.origin, op, f"nms_{type(method).__name__.lower()}", reason))
            journal.note(f"NMS runs on the device, as {method.name}")
            if node.op == "NonMaxSuppression" and class_shift(node):
                journal.note(
                    f"{node.label} keeps classes apart by shifting their boxes, which FP16 cannot hold; "
                    "the device compares the classes instead"
                )
        elif not any(map(depends_on_data, node.inputs)) and any(map(depends_on_data, node.outputs)):
            journal.rewrites.append(Rewrite(_STEP, node.origin, node.op, "pad_to_fixed_shape", reason))
    for node, count in result.short_sorts:
        journal.note(
            f"{node.label} sorts only the best {capabilities.nms.top_k:,} of {count:,} detections, the most that "
            f"{capabilities.name} can; set nms.mode to host if later ones matter"
        )
    lengths = result.graph.lengths
    for true in dict.fromkeys(name for axes in lengths.values() for name in axes.values()):
        names = ", ".join(f"'{name}'" for name, axes in lengths.items() if true in axes.values())
        journal.note(f"the device pads {names} to a fixed shape; '{true}' holds the true length, to which `run` trims")


def _report_native(graph: Graph, capabilities: Capabilities, journal: Journal) -> None:
    """For an NMS that stays as the model has it."""
    most = capabilities.nms.native_candidates
    for node in ancestors(graph.outputs.values()) if most else ():
        if node.op == "NonMaxSuppression":
            journal.note(f"if {node.label} runs on the device, it considers the best {most:,} candidates of an image")


def _without_nms(graph: Graph, capabilities: Capabilities, opset: int, journal: Journal, may_split: bool) -> Detections:
    tail = _tail(graph)
    if capabilities.data_dependent_shapes and not any(find_obstacle(node, capabilities, opset) for node in tail):
        return Detections(graph)
    method = Tensor(None, capabilities.nms.table_entries, insist=True)
    result = pad_graph(graph, method)
    if (fault := _fault(graph, result, capabilities, opset)) and may_split and not _convolves(tail):
        return Detections(graph, fault=fault)
    _report(graph, result, method, capabilities, journal)
    return Detections(result.graph)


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
    host_serves = nms.mode == "auto" and may_split and not _convolves(tail)
    methods = list(_methods(capabilities, nms, insist=not host_serves))
    if not methods:
        raise UsageError(
            "nms-mode",
            f"nms.mode is {nms.mode}, but {capabilities.name} has no {nms.mode} NMS that can be used",
            "set nms.mode to auto, tensor or host",
        )
    faults, partial = [], None
    for method in methods:
        try:
            result = pad_graph(graph, method, capabilities.nms.top_k)
        except Decline as reason:
            faults.append(f"{method.name} cannot serve {first.label}, as {reason}")
            continue
        if isinstance(method, Stage) and not method.asked_for and _stages(result, method) > _MOST_STAGES:
            continue
        fault = _fault(graph, result, capabilities, opset)
        if fault is None:
            partial = method, result
            break
        faults.append(fault)
        if not host_serves and (partial is None or _left_dynamic(result) < _left_dynamic(partial[1])):
            partial = method, result
    if partial:
        method, result = partial
        if nms.mode == "auto" and (growth := _growth(graph, result)) > _MOST_NODES:
            raise ModelError(
                "nms-too-large",
                f"{first.label} cannot move to the host, and {capabilities.name} would need {growth:,} more nodes to "
                f"run NMS as {method.name}, which may take its compiler many minutes",
                "lower nms.candidates, or set nms.mode to tensor to build it anyway"
                + capabilities.advice.for_large_nms,
            )
        _report(graph, result, method, capabilities, journal)
        _report_caps(method.caps, journal)
        if any(node.op in NMS_OPS for node, _ in result.left):
            _report_native(graph, capabilities, journal)
        return Detections(result.graph, caps=tuple(method.caps))
    if host_serves:
        other = "; `nms: native` would keep it on the device, with a cap" if capabilities.nms.stage else ""
        candidates = (nms.candidates or MOST_CANDIDATES) if may_shortlist else None
        return replace(_on_host(graph, faults[-1] + other, journal, candidates), fault=faults[-1])
    raise ModelError("nms-unsupported", faults[-1], "set nms.mode to auto or host, and allow a split")
