"""Whether a blob fits its device, and leaves room for the camera beside it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from edgedeploy.graph import Graph, traits
from edgedeploy.support.errors import ModelError
from edgedeploy_myriad.artifact.blob import Blob
from edgedeploy_myriad.devices.hardware import CAMERA_MB, OAK_MB, SHAVES_BESIDE_A_CAMERA, STICK_MB

_NAMED_TENSORS = 3


def _largest_tensors(graph: Graph) -> str:
    tensors = {
        (f"the weights of {node.label}" if value.const is not None else f"the result of {node.label}"): value
        for node in graph.nodes
        if node.op not in traits.RESHAPING
        for value in (*(each for each in node.inputs[:2] if each.const is not None), node.output)
    }
    sizes = {name: value.size * (2 if value.is_float else 4) / 1e6 for name, value in tensors.items()}
    largest = sorted(sizes, key=sizes.__getitem__, reverse=True)[:_NAMED_TENSORS]
    return "; ".join(f"{name}, {list(tensors[name].shape)}, {sizes[name]:,.0f} MB" for name in largest)


def require_room(blob: Blob, graph: Graph, device: Mapping[str, Any], memory_mb: int | None) -> list[str]:
    """Returns the warnings. `device` are a profile's facts, and `memory_mb` is the recipe's word against them."""
    room, needed = memory_mb or device.get("memory_mb", STICK_MB), blob.memory_bytes / 1e6
    if needed > room:
        raise ModelError(
            "too-large-for-device",
            f"the blob needs {needed:,.0f} MB of memory ({blob.scratch_bytes / 1e6:,.0f} MB of it scratch), and the "
            f"device has {room} MB. The largest tensors: {_largest_tensors(graph)}",
            "build for a smaller input or batch, as with --input NAME=SHAPE, and work through large pictures in tiles",
        )
    warnings = []
    if not device and memory_mb is None and needed > OAK_MB:
        warnings.append(
            f"the blob needs {needed:,.0f} MB of memory, which an NCS2 has and an OAK, with {OAK_MB}, lacks"
        )
    if device.get("camera"):
        # depthai runs two inferences at once where it has the shaves, each with a scratch of its own.
        threads = 2 if 2 * blob.shaves <= SHAVES_BESIDE_A_CAMERA else 1
        if (left := room - needed - (threads - 1) * blob.scratch_bytes / 1e6) < CAMERA_MB:
            advice = "call setNumInferenceThreads(1), or " * (threads > 1)
            warnings.append(
                f"with {threads} inference{'s' * (threads > 1)} at a time, the blob leaves {max(left, 0):,.0f} MB "
                f"of the device's {room}, and its camera needs about {CAMERA_MB}; {advice}build for a smaller input"
            )
        if blob.shaves > SHAVES_BESIDE_A_CAMERA:
            warnings.append(
                f"the blob uses {blob.shaves} shaves, and the colour camera leaves only {SHAVES_BESIDE_A_CAMERA}; "
                "set `shaves` lower unless a host sends the inputs"
            )
    return warnings
