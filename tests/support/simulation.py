"""Runs `edgedeploy simulate` as a user does, since the application prints from a process of its own."""

import subprocess
import sys

import cv2
import numpy as np

from tests.support.detectors import printed


def film(path, pictures, rate=10):
    """With no loss."""
    video = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"FFV1"), rate, pictures[0].size)
    for each in pictures:
        video.write(np.ascontiguousarray(np.asarray(each.convert("RGB"))[..., ::-1]))
    video.release()
    return path


def simulation(app, *words):
    command = [sys.executable, "-m", "edgedeploy", "simulate", app, *words]
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=300)


def simulated(app, camera, *words):
    return printed(simulation(app, "--camera", camera, *words))
