"""Makes the models that the speed benchmark builds: the shapes of common edge networks, with seeded weights.

Each is pinned by the hash of its file, so that figures from two machines are about the same bytes.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
import yaml
from onnx import helper, numpy_helper

from benchmarks.measure import measure
from edgedeploy.support.hashing import file_hash

SHA256 = {
    "mobilenet_ssd.onnx": "be976183acbb92c9941ae065fd532f6db029f3a640997a252a0e64beef8f1ff5",
    "shufflenet.onnx": "f4a9756605f1345ff62c440b2191f2ac389e43ead1937f8f8c851a1a28a2c4bf",
    "small_yolo.onnx": "71e122c133aaf327bee68b0c455a4b41856b105d3f4f4e4296d2310c166c0243",
    "landmarks.tflite": "ae64f82584655fe25d877bbdaceac485f15e89ae3e91c52f2343b9979b015968",
    "plain_ssd.pb": "3c2831d3ee48e41214d7e3ed6a634c5397043b47f6e1dee024f7e81453a23b0d",
}


class Network:
    """Writes ONNX layers in a row. A tensor is a (name, channels) pair."""

    def __init__(self, height, width):
        self.random = np.random.RandomState(0)  # its stream, unlike a Generator's, is frozen for good
        self.shape, self.nodes, self.weights = [1, 3, height, width], [], []
        self.input = "input", 3

    def constant(self, array):
        self.weights.append(numpy_helper.from_array(np.asarray(array), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def node(self, op, *inputs, **attributes):
        self.nodes.append(helper.make_node(op, inputs, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def conv(self, x, channels, kernel=1, stride=1, *, depthwise=False, activation="Relu"):
        groups = x[1] if depthwise else 1
        shape = channels, x[1] // groups, kernel, kernel
        gain = ((2 if activation else 1) / np.prod(shape[1:])) ** 0.5
        arrays = self.random.randn(*shape) * gain, self.random.randn(channels) * 0.1
        window = {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "pads": [kernel // 2] * 4}
        y = self.node("Conv", x[0], *(self.constant(each.astype("float32")) for each in arrays), group=groups, **window)
        if activation == "SiLU":
            return self.node("Mul", y, self.node("Sigmoid", y)), channels
        return self.node(activation, y) if activation else y, channels

    def separable(self, x, channels, stride=1):
        return self.conv(self.conv(x, x[1], 3, stride, depthwise=True), channels)

    def concat(self, *parts):
        return self.node("Concat", *(name for name, _ in parts), axis=1), sum(channels for _, channels in parts)

    def rows(self, x, anchors, columns):
        """A detection head: [1, cells * anchors, columns]."""
        grid = self.node("Transpose", self.conv(x, anchors * columns, 3, activation=None)[0], perm=[0, 2, 3, 1])
        return self.node("Reshape", grid, self.constant([1, -1, columns]))

    def save(self, path, *outputs):
        ports = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs]
        image = helper.make_tensor_value_info("input", onnx.TensorProto.FLOAT, self.shape)
        graph = helper.make_graph(self.nodes, path.stem, [image], ports, self.weights)
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 11)], ir_version=6), path)


def mobilenet_ssd(path):
    net = Network(240, 320)
    x, maps = net.separable(net.conv(net.input, 16, 3, 2), 32), []
    for channels, repeats in ((32, 1), (64, 3), (128, 2), (256, 1)):
        x = net.separable(x, channels, 2)
        for _ in range(repeats):
            x = net.separable(x, channels)
        maps.append(x)
    boxes, scores = (net.node("Concat", *(net.rows(each, 2, width) for each in maps[1:]), axis=1) for width in (4, 2))
    net.save(path, boxes, net.node("Softmax", scores, axis=2))


def shufflenet(path):
    net = Network(352, 352)
    stem = net.conv(net.input, 24, 3, 2)
    x = net.node("MaxPool", stem[0], kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), 24
    for half, repeats in ((24, 3), (48, 7), (96, 3)):
        x = net.concat(net.separable(x, half, 2), net.separable(net.conv(x, half), half, 2))
        for _ in range(repeats):
            kept, rest = ((net.node("Gather", x[0], net.constant(range(i, 2 * half, 2)), axis=1), half) for i in (0, 1))
            x = net.concat(kept, net.separable(net.conv(rest, half), half))
    net.save(path, net.conv(x, 85, activation=None)[0])


def small_yolo(path):
    net = Network(320, 320)
    x, maps = net.conv(net.input, 16, 3, 2, activation="SiLU"), []
    for channels in (32, 64, 128, 256):
        x = net.conv(x, channels, 3, 2, activation="SiLU")
        left, right = (net.conv(x, channels // 2, activation="SiLU") for _ in range(2))
        inner = net.conv(net.conv(right, right[1], activation="SiLU"), right[1], 3, activation="SiLU")
        x = net.conv(net.concat(left, (net.node("Add", right[0], inner[0]), right[1])), channels, activation="SiLU")
        maps.append(x)
    net.save(path, net.node("Sigmoid", net.node("Concat", *(net.rows(each, 3, 8) for each in maps[1:]), axis=1)))


def make_models(folder: Path) -> list[Path]:
    """A recipe for each model, with one sample."""
    for make in (mobilenet_ssd, shufflenet, small_yolo):
        make(folder / f"{make.__name__}.onnx")
    measure([sys.executable, Path(__file__).with_name("tensorflow_models.py"), folder])
    shapes = [1, 3, 240, 320], [1, 3, 352, 352], [1, 3, 320, 320], [1, 192, 192, 3], [1, 256, 256, 3]
    recipes = []
    for (name, pinned), shape in zip(SHA256.items(), shapes, strict=True):
        if (found := file_hash(folder / name)) != pinned:
            sys.exit(f"{name} has the SHA-256 {found}, and not the pinned one. Use the versions of requirements.lock")
        path = folder / Path(name).with_suffix(".yaml")
        np.savez(path.with_suffix(".npz"), input=np.random.RandomState(1).rand(*shape).astype("float32"))
        recipe = {"source": name, "inputs": {"input": {"shape": shape}}, "samples": f"{path.stem}.npz"}
        path.write_text(yaml.safe_dump(recipe | ({"outputs": ["rows"]} if name.endswith(".pb") else {})))
        recipes.append(path)
    return recipes
