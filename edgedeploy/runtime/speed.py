"""Estimates an application's frame rate from its networks, its link and its host. docs/speed.md has the method."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from edgedeploy.contracts.cascade import ApplicationEstimate
from edgedeploy.contracts.family import Hosting, Profile
from edgedeploy.contracts.manifest import Estimate, Manifest, Port
from edgedeploy.pipeline.targets import registry

if TYPE_CHECKING:
    from edgedeploy.runtime.build import Build, Predictor

OBJECTS = (1, 5)  # in a picture, where later models run on them
# Milliseconds of a PC's core, as simulated applications take them: for each frame or crop, and for each million of the
# pixels that the host fits, and of the numbers that it decodes.
_FOR_EACH_RESULT, _FITTING, _DECODING = 0.9, 3.5, 3
_HOST_SPREAD, _LINK_SPREAD = 2, 1.3  # assumed: hosts and cables differ
_DETECTIONS_BYTES = 1000  # of a frame's, where the device decodes them
_ITEM_BYTES = {"uint8": 1, "int8": 1, "float16": 2}  # not from NumPy, which an unchanged rebuild does not load


@dataclass(frozen=True)
class Network:
    name: str
    estimate: Estimate
    details: Mapping[str, Any]  # the backend's own
    runs: float  # for each frame


def application_estimate(
    profile: Profile, networks: Sequence[Network], link_bytes: float, pc_ms: float, stereo: bool
) -> ApplicationEstimate:
    """The networks share one accelerator, beside which the link and the host work on other frames."""
    hosting, details = profile.hosting, [each.details for each in networks]
    title = {each.name: f"'{each.name}'" if networks[1:] else "the network" for each in networks}
    parts = {title[each.name]: each.runs * each.estimate.ms for each in networks}
    spread = max(each.estimate.high_ms / each.estimate.ms for each in networks)
    busiest = max(parts, key=parts.__getitem__)
    limits = {f"the networks, most of all {busiest}" if networks[1:] else busiest: (sum(parts.values()), spread)}
    waits = hosting is not None and not hosting.overlaps
    if waits or not registry.backend(profile.backend).has_room_for_two(profile.facts, details, stereo):
        alone = {title[each.name]: each.runs * each.estimate.latency_ms for each in networks}
        slowest = max(alone, key=alone.__getitem__)
        if alone[slowest] > sum(parts.values()):
            parts, limits = alone, {f"{slowest}, with one inference at a time": (alone[slowest], spread)}
    if hosting and hosting.link:
        limits[f"the {hosting.link} link"] = link_bytes / hosting.link_mb_per_s / 1e3, _LINK_SPREAD
    if hosting:
        limits["the host"] = pc_ms * hosting.host_slowdown, _HOST_SPREAD
    parts |= {name: ms for name, (ms, _) in list(limits.items())[1:]}
    ms, low, high = (
        round((sum if waits else max)(ms * factor**side for ms, factor in limits.values()), 3) for side in (0, -1, 1)
    )
    rounded, bottleneck = {name: round(each, 3) for name, each in parts.items()}, max(limits, key=limits.__getitem__)
    return ApplicationEstimate(ms=ms, low_ms=low, high_ms=high, ms_by_part=rounded, bottleneck=bottleneck)


def _elements(ports: Iterable[Port], *, as_bytes: bool = False) -> int:
    return sum(math.prod(port.usual_shape) * (_ITEM_BYTES.get(port.dtype, 4) if as_bytes else 1) for port in ports)


def _beside_the_network(manifest: Manifest, batch: int, hosting: Hosting) -> tuple[float, float]:
    """For each frame or crop: the bytes on the link, and the host's milliseconds on a PC."""
    task, (image,) = manifest.settings["task"], (port.image for port in manifest.inputs if port.image)
    is_decoded = hosting.device_decodes and task["kind"] == "detection" and not task.get("prototypes")
    read = () if is_decoded else manifest.device_outputs
    sent = _elements([*read, *manifest.device_inputs * hosting.host_fits], as_bytes=True) / batch
    millions = _FITTING * image.width * image.height * hosting.host_fits + _DECODING * _elements(read) / batch
    return sent + _DETECTIONS_BYTES * is_decoded, _FOR_EACH_RESULT + millions / 1e6


def _for_objects(whole: Predictor, profile: Profile, objects: int) -> ApplicationEstimate:
    networks, link_bytes, pc_ms = [], 0.0, 0.0
    hosting = profile.hosting or Hosting()
    for name, build in whole.models.items():
        assert build.estimate
        crops, batch = whole.crops[name], build.estimate.batch
        count = min(objects, crops.max or objects) if crops else 1
        # A GPU's host fills a batch with crops, or with the frames of several cameras. Others repeat one frame.
        filled = batch if hosting.host_fits and hosting.overlaps else 1
        runs = math.ceil(count / filled) if crops else 1 / filled
        networks.append(Network(name, build.estimate, build.manifest.details, runs))
        sent, ms = _beside_the_network(build.manifest, batch, hosting)
        link_bytes, pc_ms = link_bytes + count * sent, pc_ms + count * ms
    stereo = any(each.manifest.settings.get("locate") for each in whole.models.values())
    found = application_estimate(profile, networks, link_bytes, pc_ms, stereo)
    return found.model_copy(update={"objects": objects if any(whole.crops.values()) else None})


def _suits(build: Build) -> bool:
    frames = [port for port in build.manifest.inputs if port.image]
    return bool(build.estimate and build.manifest.settings.get("task") and len(frames) == 1)


def application_estimates(whole: Predictor) -> list[ApplicationEstimate]:
    """One for each number of objects. None unless each model goes from a picture to a result, and has an estimate."""
    builds = list(whole.models.values())
    profile = registry.profiles().get(builds[0].manifest.target)
    if not profile or not all(map(_suits, builds)) or not (profile.hosting or builds[1:]):
        return []
    return [_for_objects(whole, profile, each) for each in (OBJECTS if any(whole.crops.values()) else OBJECTS[:1])]
