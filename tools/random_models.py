"""Seeded random networks in ONNX, with the odd forms that exporters write and compilers get wrong."""

from __future__ import annotations

import random

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

LARGEST = 400_000  # elements of a tensor


class Network:
    """Each layer takes the name of a tensor [batch, channels, *space], and gives that of another."""

    def __init__(self, seed: int) -> None:
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        pick = self.random.choice
        axes = pick([1, 2, 2, 2, 2, 2, 2, 2, 2, 3])
        longest = {1: [40, 300], 2: [9, 20, 20, 40, 130], 3: [7]}[axes]
        space = [self.random.randint(2, size) for size in [pick(longest)] * axes]
        self.shapes = {"x": (pick([1, 1, 1, 2, 3]), pick([1, 2, 3, 4, 6, 8, 16]), *space)}

    def constant(self, array: object, dtype: str = "float32") -> str:
        self.weights.append(numpy_helper.from_array(np.asarray(array, dtype), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def normal(self, *shape: int, scale: float = 1.0) -> str:
        return self.constant(self.numbers.standard_normal(shape) * scale)

    def node(self, op: str, *inputs: str, **attributes: object) -> str:
        name = f"{op.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def model(self, *outputs: str) -> onnx.ModelProto:
        ports = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs]
        x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, self.shapes["x"])
        graph = helper.make_graph(self.nodes, "random", [x], ports, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)

    def window(self, axes: int, kernels: list[int], strides: list[int]) -> dict[str, object]:
        pick = self.random.choice
        kernel, stride = (
            [pick(each)] * axes if pick([0, 1, 1]) else self.random.choices(each, k=axes) for each in (kernels, strides)
        )
        padding = pick(
            [
                {},
                {"pads": [size // 2 for size in kernel] * 2},
                {"pads": [0] * axes + [size // 2 for size in kernel]},
                {"pads": [self.random.randrange(size) for size in kernel * 2]},
                {"pads": [pick([0, size // 2]) for size in kernel * 2]},
                {"auto_pad": pick(["SAME_UPPER", "SAME_LOWER"])},
            ]
        )
        return {"kernel_shape": kernel, "strides": stride, **padding}

    def _filters(self, channels: int) -> tuple[int, int]:
        """The groups, and the outputs of each."""
        groups = self.random.choice([1, 1, 1, channels, 2 - channels % 2])
        return groups, self.random.choice([1, 1, 2] if groups == channels > 1 else [1, 2, 3, 4, 8, 12, 40])

    def convolution(self, x: str) -> str:
        (_, channels, *space), pick = self.shapes[x], self.random.choice
        window, (groups, each) = (
            self.window(len(space), [1, 1, 2, 3, 3, 3, 4, 5, 7], [1, 1, 1, 2, 2, 3]),
            self._filters(channels),
        )
        if "auto_pad" not in window and pick([0, 0, 0, 1]):
            window["dilations"] = (
                [pick([2, 2, 3])] * len(space) if pick([0, 1]) else self.random.choices([1, 2], k=len(space))
            )
        shape = groups * each, channels // groups, *window["kernel_shape"]
        bias = [self.normal(shape[0], scale=0.5)] * pick([0, 1, 1])
        return self.node(
            "Conv", x, self.normal(*shape, scale=np.prod(shape[1:]) ** -0.5), *bias, group=groups, **window
        )

    def transposed_convolution(self, x: str) -> str:
        (_, channels, *space), pick = self.shapes[x], self.random.choice
        window, (groups, each) = (
            self.window(len(space), [1, 2, 2, 3, 3, 4, 5], [1, 2, 2, 2, 3]),
            self._filters(channels),
        )
        window.pop("auto_pad", None)  # runtimes disagree on it
        if pick([0, 0, 1]):
            window["output_padding"] = [self.random.randrange(stride) for stride in window["strides"]]
        if pick([0] * 7 + [1]):
            window["dilations"] = [2] * len(space)
        weights = self.normal(channels, each, *window["kernel_shape"], scale=(groups / channels / 2) ** 0.5)
        bias = [self.normal(groups * each, scale=0.5)] * pick([0, 1])
        return self.node("ConvTranspose", x, weights, *bias, group=groups, **window)

    def pool(self, x: str) -> str:
        pick = self.random.choice
        if pick([0] * 11 + [1]):
            return self.node(pick(["GlobalAveragePool", "GlobalMaxPool"]), x)
        window = self.window(len(self.shapes[x]) - 2, [1, 2, 2, 3, 3, 3, 4, 5], [1, 1, 2, 2, 3])
        if "auto_pad" in window:  # runtimes disagree where that makes a pad negative
            window["strides"] = list(map(min, window["strides"], window["kernel_shape"]))
        else:
            window["ceil_mode"] = pick([0, 0, 1])
        if any(map(int.__gt__, window["kernel_shape"], self.shapes[x][2:])) and "auto_pad" not in window:
            window["pads"] = [size // 2 for size in window["kernel_shape"]] * 2  # a window must fit the padded input
        if pick([0, 1]):
            return self.node("MaxPool", x, **window)
        return self.node("AveragePool", x, count_include_pad=0 if window.get("ceil_mode") else pick([0, 1]), **window)

    def pad(self, x: str) -> str:
        axes, pick = len(self.shapes[x]) - 2, self.random.choice
        mode = pick(["constant", "constant", "edge", "reflect"])
        sides = [
            [0, pick([0, 0, 0, 2]) * (mode == "constant"), *self.random.choices([0, 0, 1, 1, 2], k=axes)] for _ in "ab"
        ]
        value = [self.constant(0.5)] * (mode == "constant" and pick([0, 0, 0, 1]))
        return self.node("Pad", x, self.constant(sides[0] + sides[1], "int64"), *value, mode=mode)

    def resize(self, x: str) -> str:
        (batch, channels, *space), pick = self.shapes[x], self.random.choice
        factor = pick([2, 2, 3, 0.5, 1.5])
        sizes = [max(int(size * pick([factor, factor, factor, 1])), 1) for size in space]
        form = {"mode": "linear", "coordinate_transformation_mode": pick(["half_pixel", "align_corners", "asymmetric"])}
        if pick([0, 1]):  # by whole factors, since runtimes disagree on which pixel is nearest after rounding
            sizes = [size * pick([2, 2, 2, 3, 1]) for size in space]
            form = pick([{}, {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}])
        return self.node("Resize", x, "", "", self.constant([batch, channels, *sizes], "int64"), **form)

    def activation(self, x: str) -> str:
        pick, vector = self.random.choice, (self.shapes[x][1], *[1] * (len(self.shapes[x]) - 2))
        return pick(
            [
                *[lambda: self.node("Relu", x)] * 4,
                *[lambda: self.node("LeakyRelu", x, alpha=pick([0.01, 0.1, 0.2, 0.25, 0.3, 1.5]))] * 2,
                lambda: self.node("Clip", x, *map(self.constant, pick([(0, 6), (0, 1), (-1, 1)]))),
                lambda: self.node("PRelu", x, self.normal(*vector, scale=0.5)),
                lambda: self.node(pick(["Sigmoid", "Tanh", "HardSwish", "HardSigmoid", "Elu", "Softplus", "Abs"]), x),
                lambda: self.node("Mul", x, self.node("Sigmoid", x)),
                lambda: self.node("Softmax", x, axis=pick([1, -1])),
            ]
        )()

    def scale_or_shift(self, x: str) -> str:
        shape, pick = self.shapes[x], self.random.choice
        if pick([0, 0, 1]):
            statistics = (
                *(self.normal(shape[1]) for _ in range(3)),
                self.constant(self.numbers.uniform(0.5, 2, shape[1])),
            )
            return self.node("BatchNormalization", x, *statistics)
        other = self.normal(*pick([(), (shape[1], *[1] * (len(shape) - 2)), shape[-1:], shape[1:]]))
        return self.node(pick(["Add", "Mul", "Sub"]), *pick([(x, other), (other, x)]))

    def join(self, x: str) -> str:
        shape, pick = self.shapes[x], self.random.choice
        axis = pick([1, 1, 1, *range(len(shape))])
        if pick([0, 1]):
            fitting = [name for name, other in self.shapes.items() if other == shape and name != x]
            other = pick(fitting) if fitting else self.node("Neg", x)
            return self.node(
                pick(["Add", "Add", "Mul", "Sub", "Max"]), x, self.node("Tanh", x) if other[:3] == "neg" else other
            )
        rest = np.delete(shape, axis).tolist()
        fitting = [name for name, other in self.shapes.items() if np.delete(other, axis).tolist() == rest]
        parts = [x, *(pick([*fitting, self.node("Neg", x)]) for _ in range(pick([1, 1, 2])))]
        return self.node("Concat", *self.random.sample(parts, len(parts)), axis=axis)

    def rearrange(self, x: str) -> str:
        (batch, channels, *space), pick = self.shapes[x], self.random.choice
        axis = self.random.randint(1, 1 + len(space))
        bounds = [pick([0, 1, 2])], [pick([-1, 1000])], [axis], [pick([1, 1, 2])]

        def shuffled() -> str:
            groups = self.node("Reshape", x, self.constant([batch, 2, channels // 2, -1], "int64"))
            swapped = self.node("Transpose", groups, perm=[0, 2, 1, 3])
            return self.node("Reshape", swapped, self.constant(self.shapes[x], "int64"))

        return pick(
            [
                *[lambda: self.node("Slice", x, *(self.constant(each, "int64") for each in bounds))] * 2,
                lambda: self.node(
                    "Transpose", x, perm=[0, *self.random.sample(range(1, 2 + len(space)), 1 + len(space))]
                ),
                lambda: self.node(pick(["DepthToSpace", "SpaceToDepth"]), x, blocksize=2),
                shuffled,
            ]
        )()

    def add_layer(self, x: str) -> str:
        """Draws layers until one fits x, and gives a result of a fair size that is not nearly constant."""
        kinds = [self.convolution] * 5 + [self.activation] * 5 + [self.pool] * 3 + [self.transposed_convolution] * 2
        kinds += [self.join] * 3 + [self.pad, self.resize, self.scale_or_shift, self.rearrange]
        feed = {"x": np.random.default_rng(0).standard_normal(self.shapes["x"], "float32")}
        while True:
            nodes, weights = len(self.nodes), len(self.weights)
            y = self.random.choice(kinds)(x)
            result = run_in_onnxruntime(self.model(y), feed)
            if result and 0 < result[0].size <= LARGEST and 0.05 < result[0].std() < 50 and abs(result[0]).max() < 1e3:
                self.shapes[y] = result[0].shape
                return y
            del self.nodes[nodes:], self.weights[weights:]


def run_in_onnxruntime(model: onnx.ModelProto, feed: dict[str, np.ndarray]) -> list[np.ndarray] | None:
    """None if the model is not valid."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    try:
        inferred = onnx.shape_inference.infer_shapes(model, strict_mode=True)
        declared = [[dim.dim_value for dim in port.type.tensor_type.shape.dim] for port in inferred.graph.output]
        if min(min(shape, default=0) for shape in declared) < 1:
            return None
        results = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)
    except Exception:  # neither library's exceptions have a common base
        return None
    return results if declared == [list(each.shape) for each in results] else None


def random_model(seed: int) -> onnx.ModelProto:
    """Two to nine layers. Some start from an earlier tensor, and some models have a second output."""
    net, x = Network(seed), "x"
    for _ in range(net.random.randint(2, 9)):
        x = net.add_layer(net.random.choice(list(net.shapes)) if net.random.random() < 0.1 else x)
    second = [net.random.choice(list(net.shapes)[1:])] * (net.random.random() < 0.2)
    return net.model(*dict.fromkeys([x, *second]))
