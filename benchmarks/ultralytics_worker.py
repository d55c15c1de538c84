"""Prints the CPU milliseconds that Ultralytics' predictor takes before and after its model, for each frame."""

import sys
import time
from types import SimpleNamespace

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


def one_round() -> float:
    tensors = torch.from_numpy(given["predictions"].copy())  # its NMS writes into them
    start = time.thread_time()
    for frame, tensor in zip(given["frames"], tensors, strict=True):
        predictor.postprocess(tensor[None], predictor.preprocess([frame]), [frame])
    return time.thread_time() - start


one_round()
print(1000 * sum(one_round() for _ in range(repeats)) / repeats / len(given["frames"]))
