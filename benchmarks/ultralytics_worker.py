"""Prints the CPU milliseconds that Ultralytics' predictor takes before and after its model, for each frame.

First with the model run in between, off the clock, as in a simulation; then in a tight loop, with warm caches.
"""

import sys
import time
from types import SimpleNamespace
from typing import Any

import cv2
import numpy as np
import torch
from ultralytics.models.yolo.detect import DetectionPredictor

cv2.setNumThreads(1)
torch.set_num_threads(1)
given, repeats = dict(np.load(sys.argv[1])), int(sys.argv[2])
names = {index: str(index) for index in range(given["predictions"].shape[1] - 4)}
predictor = DetectionPredictor(overrides={"conf": 0.25, "iou": 0.45, "verbose": False})
predictor.model = SimpleNamespace(names=names, fp16=False, pt=False, dynamic=False, format="onnx", stride=32)
predictor.device, predictor.imgsz, predictor.batch = torch.device("cpu"), [640, 640], (["frame"],)


def one_round(network: Any = None) -> float:
    seconds = 0.0
    for frame, prediction in zip(given["frames"], given["predictions"], strict=True):
        start = time.thread_time()
        batch = predictor.preprocess([frame])
        seconds += time.thread_time() - start
        if network:
            network.setInput(batch.numpy())
            network.forward()
        tensor = torch.from_numpy(prediction[None].copy())  # its NMS writes into it
        start = time.thread_time()
        predictor.postprocess(tensor, batch, [frame])
        seconds += time.thread_time() - start
    return seconds


one_round()
for network in (cv2.dnn.readNetFromONNX(sys.argv[3]), None):
    print(1000 * sum(one_round(network) for _ in range(repeats)) / repeats / len(given["frames"]))
