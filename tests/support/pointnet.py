"""Clouds for the grouping ops, and what the shared TensorFlow library computes for them.

`python -m tests.support.pointnet LIBRARY FOLDER` writes one .npz for each.
"""

import sys
from pathlib import Path

import numpy as np

# batch, points, centres, radius, nsample, channels
CLOUDS = {
    "small": (2, 70, 9, 0.3, 5, 3),
    "sparse": (3, 200, 11, 0.05, 4, 4),
    "crowded": (1, 300, 6, 2.0, 40, 8),
    "more_slots_than_points": (2, 5, 3, 0.9, 37, 1),
    "uneven_blocks": (2, 4099, 7, 0.1, 16, 2),
    "largest": (1, 16384, 24, 0.0625, 32, 3),
}


def cloud(name):
    """Coordinates are sixteenths, so many distances tie or equal the radius, and FP16 holds every step exactly."""
    batch, points, centres, radius, nsample, channels = CLOUDS[name]
    random = np.random.default_rng(points)
    xyz1, xyz2 = (random.integers(0, 16, (batch, count, 3)).astype("float32") / 16 for count in (points, centres))
    if name in ("small", "crowded"):
        xyz1 += random.random(xyz1.shape, "float32") / 16
    features = random.standard_normal((batch, points, channels)).astype("float32")
    return xyz1, xyz2, features, {"radius": radius, "nsample": nsample}


def library_results(tmp_path_factory, shared):
    from tests.support.sources import made_once

    library = shared / "cases/field/pointnet_custom_ops/grouping_ops.so"
    folder = made_once(tmp_path_factory, "pointnet", "-m", "tests.support.pointnet", library)
    return {name: dict(np.load(folder / f"{name}.npz")) for name in CLOUDS}


if __name__ == "__main__":
    import tensorflow as tf

    ops = tf.load_op_library(sys.argv[1])
    for each in CLOUDS:
        xyz1, xyz2, features, attrs = cloud(each)
        idx, pts_cnt = ops.query_ball_point(xyz1, xyz2, **attrs)
        np.savez(Path(sys.argv[2], each), idx=idx, pts_cnt=pts_cnt, out=ops.group_point(features, idx))
