"""Writes saved_model/ and sample.npz: `python make_model.py [FOLDER]`."""

import os
import sys
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import numpy as np
import tensorflow as tf


class Denormalise(tf.Module):
    """Turns a flat list of box corners in 0..1 into rows of pixels."""

    @tf.function(input_signature=[tf.TensorSpec([8], tf.float32, name="detections")])
    def __call__(self, detections):
        rows = tf.reshape(detections, [-1, 4])
        count = tf.shape(rows)[0]
        boxes = tf.TensorArray(tf.float32, size=count)
        for index in tf.range(count):
            boxes = boxes.write(index, rows[index] * 416)
        return {"boxes": boxes.stack()}


folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent
model = Denormalise()
tf.saved_model.save(model, str(folder / "saved_model"), signatures=model.__call__)
np.savez(folder / "sample.npz", detections=np.float32([0.52, 0.2, 0.6, 0.6, 0.84, 0.56, 0.15, 0.99]))
