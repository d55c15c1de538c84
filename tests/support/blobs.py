"""Small real Myriad X builds, for the tests of the devices that run them."""

import numpy as np
import onnx
from onnx import helper

import edgedeploy
from tests.support.models import make_model, normal

ODD_NAME = "y '\"$(id)\\é"
FEED = {"x": np.float32([[0.5, -1.25, 300]]), "n": np.int32([[70000, -3]])}
ANSWERS = {"twice": np.float16([[1, -2.5, 600]]), "next": np.int32([[70001, -2]])}


def built(folder, nodes, feeds, outputs, weights, **settings):
    onnx.save(make_model(nodes, feeds, outputs, weights, opset=13), folder / "net.onnx")
    return edgedeploy.build(folder / "net.onnx", target="myriad", out=folder / "build", settings=settings)


def arithmetic(folder, **settings):
    """Gives ANSWERS for FEED."""
    nodes = [helper.make_node("Mul", ["x", "two"], ["twice"]), helper.make_node("Add", ["n", "one"], ["next"])]
    return built(folder, nodes, FEED, list(ANSWERS), {"two": np.float32(2), "one": np.int32(1)}, **settings)


def grids(folder, channels, strides, activation="Identity", height=32, **settings):
    """Takes frames 64 pixels wide. `strides` maps each output's name to its stride."""
    nodes, weights = [], {"w": normal(channels, 3, 1, 1)}
    weights["w"][4:5] = 9 if activation == "Sigmoid" else weights["w"][4:5]  # a parser skips cells with a low column 4
    for name, stride in strides.items():
        nodes.append(
            helper.make_node("MaxPool", ["x"], [f"p{stride}"], kernel_shape=[stride] * 2, strides=[stride] * 2)
        )
        nodes.append(helper.make_node("Conv", [f"p{stride}", "w"], [f"c{stride}"]))
        nodes.append(helper.make_node(activation, [f"c{stride}"], [name]))
    settings = {"inputs.x.image": {"scale": 255, "resize": "letterbox"}, **settings}
    return built(folder, nodes, {"x": normal(1, 3, height, 64)}, list(strides), weights, **settings)


def altered(build, **fields):
    return edgedeploy.Build(build.folder, build.manifest.model_copy(update=fields))
