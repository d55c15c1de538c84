"""Writes the speed benchmark's TFLite model and frozen graph: `python tensorflow_models.py FOLDER`."""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

random = np.random.RandomState(0)


def conv(x, channels, kernel, stride=1):
    weights = random.randn(kernel, kernel, x.shape[3], channels) * (1.5 / kernel**2 / x.shape[3]) ** 0.5
    bias = random.randn(channels) * 0.1
    return tf.nn.bias_add(tf.nn.conv2d(x, weights.astype("float32"), stride, "SAME"), bias.astype("float32"))


def landmarks(image):
    x = tf.nn.relu(conv(image, 16, 3, 2))
    for channels in (16, 32, 64, 128, 128):
        x = conv(tf.nn.max_pool2d(x, 2, 2, "VALID"), channels, 1)
        for _ in range(3):
            weights = (random.randn(3, 3, channels, 1) * 0.15).astype("float32")
            x = tf.nn.relu(x + conv(tf.nn.depthwise_conv2d(x, weights, [1] * 4, "SAME"), channels, 1))
    return conv(x, 156, 3)


def plain_ssd(image):
    x, rows = image, []
    for channels in (32, 64, 64, 64, 128, 128):
        x = tf.nn.max_pool2d(tf.nn.relu(conv(x, channels, 3)), 2, 2, "SAME")
        if x.shape[1] <= 32:
            rows.append(tf.reshape(conv(tf.nn.relu(conv(x, 64, 3)), 24, 3), [1, -1, 6]))
    return tf.sigmoid(tf.concat(rows, 1), name="rows")


folder = Path(sys.argv[1])
with tf.Graph().as_default(), tf.compat.v1.Session() as session:
    image = tf.compat.v1.placeholder("float32", [1, 192, 192, 3], "input")
    converter = tf.compat.v1.lite.TFLiteConverter.from_session(session, [image], [landmarks(image)])
    (folder / "landmarks.tflite").write_bytes(converter.convert())
with tf.Graph().as_default() as graph:
    plain_ssd(tf.compat.v1.placeholder("float32", [1, 256, 256, 3], "input"))
    (folder / "plain_ssd.pb").write_bytes(graph.as_graph_def().SerializeToString(deterministic=True))
