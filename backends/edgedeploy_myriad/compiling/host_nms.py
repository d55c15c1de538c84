"""Says when a camera would be much faster with NMS on its host."""

from __future__ import annotations

from collections.abc import Mapping

from edgedeploy.graph.core import descendants
from edgedeploy.passes.cheapest_cut import bytes_sent, widened
from edgedeploy.passes.split import may_move
from edgedeploy.pipeline.targets.backend import CompileJob
from edgedeploy.support.units import shown_size
from edgedeploy_myriad.artifact.blob import Blob
from edgedeploy_myriad.devices.hardware import ETHERNET
from edgedeploy_myriad.speed.estimate import SPREAD, stage_times

LINK_BYTES_PER_MS = 1000 * ETHERNET[1]  # the slower of the two


def host_advice(job: CompileJob, blob: Blob, owners: Mapping[int, str]) -> list[str]:
    """`owners` has the user's layer behind each stage that the compiler reports."""
    graph = job.graph
    tail = descendants(graph, [node for node in graph.nodes if node.origin in job.nms_nodes])
    if not tail or not owners or any("Conv" in node.op for node in tail):
        return []
    tail = widened(graph, tail, may_move)
    layers, times = {node.origin for node in tail}, stage_times(blob)
    first = min((index for index, owner in owners.items() if owner in job.nms_nodes and index >= 0), default=len(times))
    moved = (
        time for index, time in enumerate(times) if (owners[index] in layers if index in owners else index > first)
    )
    left = sum(times) - sum(moved)
    sent = bytes_sent(graph, tail)
    if max(left, sent / LINK_BYTES_PER_MS) * SPREAD >= sum(times):
        return []
    return [
        f"the blob takes about {sum(times):.3g} ms, estimated. With `nms: host` it would take about {left:.3g} ms, and "
        f"send {shown_size(int(sent))} a frame for the host to finish"
    ]
