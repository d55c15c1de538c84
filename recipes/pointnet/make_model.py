"""Compiles point_ops.so, then writes saved_model/ and sample.npz: `python make_model.py [FOLDER]`."""

import os
import subprocess
import sys
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import numpy as np
import tensorflow as tf

POINTS, CENTRES, SLOTS = 1024, 128, 16

here = Path(__file__).parent
folder = (Path(sys.argv[1]) if len(sys.argv) > 1 else here).absolute()
folder.mkdir(parents=True, exist_ok=True)
library = folder / "point_ops.so"
flags = [*tf.sysconfig.get_compile_flags(), *tf.sysconfig.get_link_flags()]
subprocess.run(
    [os.environ.get("CXX", "c++"), "-shared", "-fPIC", here / "point_ops.cc", "-o", library, *flags], check=True
)
ops = tf.load_op_library(str(library))
random = np.random.default_rng(0)


class SetAbstraction(tf.Module):
    """One level of PointNet++, with seeded random weights, pooled into a descriptor of the cloud."""

    def __init__(self):
        self.first = tf.Variable(random.normal(0, 2, (3, 32)).astype("float32"))
        self.second = tf.Variable(random.normal(0, 0.25, (32, 64)).astype("float32"))

    @tf.function(input_signature=[tf.TensorSpec([1, POINTS, 3], tf.float32, name="cloud")])
    def __call__(self, cloud):
        chosen = tf.range(0, POINTS, POINTS // CENTRES)[None]
        centres = tf.ensure_shape(ops.gather_point(cloud, chosen), [1, CENTRES, 3])
        indices, _ = ops.query_ball_point(cloud, centres, radius=0.3, nsample=SLOTS)
        groups = tf.ensure_shape(ops.group_point(cloud, indices), [1, CENTRES, SLOTS, 3]) - centres[:, :, None]
        features = tf.nn.relu(tf.nn.relu(groups @ self.first) @ self.second)
        return {"descriptor": tf.reduce_mean(tf.reduce_max(features, axis=2), axis=1)}


model = SetAbstraction()
tf.saved_model.save(model, str(folder / "saved_model"), signatures=model.__call__)
np.savez(folder / "sample.npz", cloud=random.uniform(-1, 1, (1, POINTS, 3)).astype("float32"))
