"""Shares one device's shaves and memory among several networks, its camera and its stereo."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from edgedeploy.contracts.manifest import Manifest
from edgedeploy.support.errors import ModelError
from edgedeploy_myriad.devices import hardware
from edgedeploy_myriad.options import MyriadOptions

_USUAL_SHAVES: int = MyriadOptions.model_fields["shaves"].default


def _listed(amounts: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {amount:,.0f}" for name, amount in amounts.items())


def shared_shaves(device: Mapping[str, Any], written: Mapping[str, Mapping[str, Any]]) -> dict[str, dict[str, int]]:
    """On a camera each network keeps its shaves. Those that state none get equal shares of what is left."""
    if not device.get("camera"):
        return {}
    taken = {"the camera": hardware.SHAVES - hardware.SHAVES_BESIDE_A_CAMERA, "cropping": hardware.CROPPING_SHAVES}
    taken |= {"stereo": hardware.STEREO_SHAVES} if any(keys.get("locate") for keys in written.values()) else {}
    stated = {f"'{name}'": keys["shaves"] for name, keys in written.items() if keys.get("shaves")}
    others = [name for name, keys in written.items() if not keys.get("shaves")]
    if (left := hardware.SHAVES - sum((taken | stated).values())) < len(others):
        needed = taken | stated | {f"'{name}'": 1 for name in others}
        message = f"the device has {hardware.SHAVES} shaves, and this needs {sum(needed.values())}: {_listed(needed)}"
        hint = "remove `shaves` from the recipe, and they are shared out" if stated else "use fewer models"
        raise ModelError("too-large-for-device", message, hint)
    share, rest = divmod(left, len(others) or 1)
    return {name: {"shaves": min(share + (index < rest), _USUAL_SHAVES)} for index, name in enumerate(others)}


def shared_memory(device: Mapping[str, Any], builds: Mapping[str, Manifest]) -> str:
    """With one inference of each network at a time."""
    needed = {f"'{name}'": each.details["memory_bytes"] / 1e6 for name, each in builds.items()}
    if device.get("camera"):
        needed |= {"the camera about": hardware.CAMERA_MB}
        if any(each.settings.get("locate") for each in builds.values()):
            needed |= {"stereo about": hardware.STEREO_MB}
    stated = [each.options["memory_mb"] for each in builds.values() if each.options.get("memory_mb")]
    room, total = min(stated, default=device.get("memory_mb", hardware.STICK_MB)), sum(needed.values())
    if total > room:
        message = f"the device has {room} MB of memory, and this needs {total:,.0f}: {_listed(needed)}"
        raise ModelError("too-large-for-device", message, "give the largest model a smaller input or batch")
    shaves = {f"'{name}'": each.options.get("shaves", _USUAL_SHAVES) for name, each in builds.items()}
    return f"shaves: {_listed(shaves)}. Memory: {total:,.0f} of {room} MB, with {_listed(needed)}"
