"""Small models whose results are known, and a picture of coloured tiles for them to work on."""

import numpy as np
import onnx
import yaml
from PIL import Image

from tests.support.projects import parse

COLORS = ["red", "green", "blue"]
IMAGE = {"x": {"image": {"color": "rgb", "scale": 255}}}
# The left and the right half of whatever it is shown: the corners, a score for each class, and two keypoints.
HALVES = [[0, 0, 0.5, 1, 0.9, 0, 0.1, 0.5, 0.4, 0.5], [0.5, 0, 1, 1, 0, 0.8, 0.75, 0.2, 0.75, 0.8]]
FINDER = {
    "source": "finder.onnx",
    "inputs": IMAGE,
    "task": {
        "kind": "detection",
        "boxes": {"count": 4},
        "scores": {"first": 4, "count": 2},
        "keypoints": {"first": 6},
        "keypoint_size": 2,
        "box_units": "shares",
        "labels": ["left", "right"],
    },
}
COLOR = {"source": "color.onnx", "inputs": IMAGE, "task": {"kind": "classification", "labels": COLORS}}


def tiles():
    """Four of 40x80: red, a paler red, green and a darker blue."""
    colors = np.uint8([[(250, 0, 0), (200, 60, 60), (0, 250, 0), (0, 0, 150)]])
    return Image.fromarray(colors.repeat(80, 0).repeat(40, 1))


def cascade(folder, rows=HALVES, **keys):
    """Writes both models, a sample and a recipe of these keys, whose path it returns."""
    finder = """g (float[1, 3, 16, 16] x) => (float[1, 2, 10] y) {
        pooled = GlobalAveragePool(x)
        mean = ReduceMean<axes = [1], keepdims = 0>(pooled)
        faint = Mul(mean, weak)
        y = Sub(rows, faint)
    }"""
    color = """g (float[1, 3, 8, 8] x) => (float[1, 3] y) {
        means = ReduceMean<axes = [2, 3], keepdims = 0>(x)
        logits = Mul(means, sharp)
        y = Softmax(logits)
    }"""
    weak = np.float32(np.array(rows) * ([0] * 4 + [0.1] * 2 + [0] * 4))
    onnx.save(parse(finder, weights={"rows": np.float32([rows]), "weak": weak}), folder / "finder.onnx")
    onnx.save(parse(color, weights={"sharp": np.float32(4)}), folder / "color.onnx")
    tiles().save(folder / "tiles.png")
    (folder / "recipe.yaml").write_text(yaml.safe_dump({"samples": "tiles.png"} | keys, sort_keys=False, width=500))
    return folder / "recipe.yaml"


def two_models(folder, **crops):
    return cascade(folder, models={"halves": FINDER, "color": COLOR | {"crops": {"of": "halves"} | crops}})


def colors_in(entry, name="color"):
    return [each["results"][name]["classes"][0]["label"] if "results" in each else None for each in entry["detections"]]
