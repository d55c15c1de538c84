"""A plain script that finds a YOLOv5's boxes: `python onnxruntime_worker.py MODEL PICTURES`."""

import sys
from pathlib import Path

import cv2
import numpy as np
import onnxruntime

onnxruntime.disable_telemetry_events()
session = onnxruntime.InferenceSession(sys.argv[1])
(port,) = session.get_inputs()
side = port.shape[-1]
for path in sorted(Path(sys.argv[2]).iterdir()):
    picture, frame = cv2.imread(str(path)), np.full((side, side, 3), 114, np.uint8)
    picture = cv2.resize(picture, [side * each // max(picture.shape) for each in picture.shape[1::-1]])
    frame[: picture.shape[0], : picture.shape[1]] = picture
    rows = session.run(None, {port.name: cv2.dnn.blobFromImage(frame, 1 / 255, swapRB=True)})[0][0]
    rows = rows[rows[:, 4] > 0.25]
    boxes, scores = np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, 2:4]]), rows[:, 4:5] * rows[:, 5:]
    print(path.name, cv2.dnn.NMSBoxesBatched(boxes, scores.max(1), scores.argmax(1), 0.25, 0.45))
