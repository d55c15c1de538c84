"""Detection tasks of each layout, with the shapes of the outputs that they read."""

import json

import numpy as np
import onnx
from onnx import helper
from PIL import Image

import edgedeploy
from tests.support.models import make_model, normal
from tests.support.nvidia import build_model


def head(folder, shapes, task, target="jetson-orin", **settings):
    """A model whose outputs have these shapes. The test chooses what they hold."""
    nodes = [helper.make_node("ReduceMean", ["x"], ["mean"], keepdims=0)]
    nodes += [helper.make_node("Mul", ["mean", f"w{index}"], [name]) for index, name in enumerate(shapes)]
    weights = {f"w{index}": 1 + normal(*shape, scale=0.1) for index, shape in enumerate(shapes.values())}
    model = make_model(nodes, {"x": normal(1, 3, 32, 64)}, list(shapes), weights, opset=17)
    return build_model(
        folder, model, target, task=task, **{"inputs.x.image": {"scale": 255}, "precision": "fp32"} | settings
    )


def columns(output, first, count=None, **more):
    return {"output": output, "first": first, "count": count, **more}


NAME = 'x "é"\\ }\n$(y)'
GRIDS, SIGMOID = ["fine", "coarse"], {"activation": "sigmoid"}
ANCHORS = [[[4, 6], [9, 7]], [[16, 8], [20, 20]]]
TASKS = {
    "anchors": (
        {"fine": (1, 14, 4, 8), "coarse": (1, 14, 2, 4)},
        {
            "boxes": columns(GRIDS, 0),
            "objectness": columns(GRIDS, 4, **SIGMOID),
            "scores": columns(GRIDS, 5, **SIGMOID),
            "axis": 1,
            "grid": {"centre": "sigmoid", "anchors": ANCHORS},
        },
    ),
    "doubled": (
        {"fine": (1, 2, 4, 8, 7), "coarse": (1, 2, 2, 4, 7)},
        {
            "boxes": columns(GRIDS, 0, **SIGMOID),
            "scores": columns(GRIDS, 5, power=0.5),
            "grid": {"centre": "doubled", "size": "doubled_squared", "anchors": ANCHORS},
        },
    ),
    "distances": (
        {"y": (1, 7, 40)},
        {"boxes": "y", "scores": columns("y", 4), "axis": 1, "box_format": "ltrb", "grid": {"strides": [8, 16]}},
    ),
    "listed": (
        {NAME: (1, 20, 4), "scores": (1, 20), "classes": (1, 20), "count": (1, 1)},
        {"boxes": NAME, "scores": "scores", "classes": "classes", "count": "count", "box_format": "yxyx", "nms_iou": 1},
    ),
    "background": (
        {"boxes": (1, 30, 4), "logits": (1, 30, 3)},
        {"boxes": "boxes", "scores": columns("logits", 1, activation="softmax", scale=3), "box_format": "xywh"},
    ),
    "oriented": (
        {"y": (1, 60, 7)},
        {
            "boxes": columns("y", 0, scale=32),
            "scores": columns("y", 4, 2),
            "angle": columns("y", 6, scale=3),
            "box_format": "cxcywh",
            "box_units": "pixels",
        },
    ),
}


def constant_model(folder, outputs, metadata=None, size=(32, 64), **files):
    """The outputs are these arrays, nearly whatever the picture. Each of `files` is written beside it, as JSON."""
    nodes = [
        helper.make_node("ReduceMean", ["x"], ["mean"], keepdims=0),
        helper.make_node("Tanh", ["mean"], ["bounded"]),
        helper.make_node("Mul", ["bounded", "faint"], ["noise"]),
    ]
    nodes += [helper.make_node("Add", ["noise", f"w_{name}"], [name]) for name in outputs]
    weights = {f"w_{name}": np.float32(array) for name, array in outputs.items()} | {"faint": np.float32(1e-3)}
    model = make_model(nodes, {"x": normal(1, 3, 32, 64)}, list(outputs), weights, opset=17)
    for dim, side in zip(model.graph.input[0].type.tensor_type.shape.dim[2:], size, strict=True):
        setattr(dim, "dim_value" if isinstance(side, int) else "dim_param", side)
    helper.set_model_props(model, metadata or {})
    onnx.save(model, folder / "model.onnx")
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder / "model.onnx"


def predicted(model, target="jetson-orin", size=(128, 64), **settings):
    """On a black picture, under auto."""
    Image.new("RGB", size).save(model.parent / "a.png")
    build = edgedeploy.build(model, target, model.parent / "out", settings={"auto": True} | settings)
    return build.predict(model.parent / "a.png")[0]
