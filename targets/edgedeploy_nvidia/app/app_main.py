#!/usr/bin/env python3
"""Runs the engines on cameras, videos or pictures, and prints a line of JSON for each frame."""

import re
from pathlib import Path
from typing import Any, Iterator, Optional, Sequence

import cv2
from gpu.fitting import cut
from gpu.networks import loaded
from standalone.application.batches import Batches
from standalone.application.command import run_command
from standalone.application.following import Follower
from standalone.application.models import load_models
from standalone.application.on_host import only_device
from standalone.application.sources import Names, listed, sources_of, warn
from standalone.cascade import add_later_results

CSI = (  # what csi://N stands for
    r"nvarguscamerasrc sensor-id=\1 ! video/x-raw(memory:NVMM),width=1920,height=1080 ! nvvidconv ! "
    "video/x-raw,format=BGRx ! videoconvert ! video/x-raw,format=BGR ! appsink drop=true max-buffers=1 sync=false"
)


def results(
    files: Sequence[Any] = (),
    *,
    camera: Names = None,
    depth: Names = None,
    fov: Optional[float] = None,
    devices: Sequence[str] = (),
    min_score: float = 0.25,
    with_pictures: bool = False,
) -> Iterator[Any]:
    """An entry for each frame. `camera` may be a list. `with_pictures` adds each `picture`, as a Pillow image."""
    models = load_models(Path(__file__).resolve().parent)
    follower, locates = Follower(models, with_pictures, fov), any(each.about.locates for each in models.values())
    if depth and not locates:
        raise ValueError("depth is for `locate`, which this application's recipe does not have")
    if locates and not depth:
        warn("with no --depth, no detection has a position")
    sources = sources_of(files, [re.sub(r"^csi://(\d+)$", CSI, each) for each in listed(camera)], depth)
    with loaded(models, only_device(devices), min_score) as networks:
        first = next(iter(networks.values()))
        with Batches(sources, first.batch_size) as batches:
            for frames, entries in first.follow(batches.take):
                add_later_results(follower.crops, frames, entries, lambda name, crops: networks[name].run(crops), cut)
                yield from map(follower.completed, frames, entries)


if __name__ == "__main__":
    cv2.setNumThreads(1)  # for work this small, its threads spend more time spinning than they save
    run_command(results, __doc__, takes_depth=True)
