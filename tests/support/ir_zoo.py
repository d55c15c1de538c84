"""Writes small IRs with OpenVINO 2022.1 itself, under its own Python: `python ir_zoo.py FOLDER`."""

import sys

import numpy as np

random = np.random.default_rng(0)
PICTURE, SMALL = (1, 4, 6, 8), (2, 3, 4)


def weights(*shape):
    return (random.standard_normal(shape) * 0.3).astype("float32")


def ints(*values):
    return np.array(values, "int64")


def scalar(value, dtype="int64"):
    return np.array(value, dtype)


def ssd(o, x, code_type="CENTER_SIZE", **more):
    cells, picture = o.constant(ints(6, 8)), o.constant(ints(60, 80))
    settings = {"min_size": [12.0], "max_size": [24.0], "aspect_ratio": [2.0], "flip": True, "offset": 0.5}
    priors = o.unsqueeze(o.prior_box(cells, picture, {**settings, "variance": [0.1, 0.1, 0.2, 0.2]}), ints(0))

    def head(count):
        y = o.convolution(x, weights(4 * count, 4, 3, 3), [1, 1], [1, 1], [1, 1], [1, 1])
        return o.reshape(o.transpose(y, ints(0, 2, 3, 1)), ints(0, -1, count), True)

    attrs = {"keep_top_k": [20], "top_k": 30, "nms_threshold": 0.45, "confidence_threshold": 0.85, "normalized": True}
    attrs.update(background_label_id=0, code_type=f"caffe.PriorBoxParameter.{code_type}", **more)
    flat = [o.reshape(each, ints(0, -1), True) for each in (head(4), o.softmax(head(3), 2))]
    return o.detection_output(*flat, priors, attrs)


def recurrent(o, x, kind, gates, direction, **more):
    count = 1 + (direction == "bidirectional")
    states = [weights(2, count, 5) for _ in range(1 + (kind == "lstm"))]
    bias = weights(count, 5 * (gates + bool(more)))
    parts = weights(count, 5 * gates, 4), weights(count, 5 * gates, 5), bias
    return getattr(o, f"{kind}_sequence")(x, *states, np.int32([3, 3]), *parts, 5, direction, **more)


def priors(o, x, make, **attrs):
    return o.add(make(o.constant(ints(3, 4)), o.constant(ints(30, 44)), attrs), o.reduce_mean(x, ints(0, 1, 2), False))


def resized(o, x, mode, by, mapping="half_pixel", **more):
    from openvino.runtime.opset_utils import _get_node_factory

    attrs = {"mode": mode, "shape_calculation_mode": by, "coordinate_transformation_mode": mapping, **more}
    operands = map(o.constant, (ints(9, 4), np.float32([1.5, 0.5]), ints(2, 3)))
    return _get_node_factory("opset4").create(
        "Interpolate", [x, *operands], {**attrs, "pads_begin": [0] * 4, "pads_end": [0] * 4}
    )


def quantised(o, x, levels):
    low = -np.abs(weights(1, 4, 1, 1)) - 1
    return o.fake_quantize(x, low, -low, low * 2, -low, levels)


WINDOW = [2, 1], [1, 0], [0, 1]
# By name: the input's shape, and the layers behind it.
CASES = {
    "unary": (
        SMALL,
        lambda o, x: [
            f(x) for f in (o.mish, o.hswish, o.hsigmoid, o.softplus, o.swish, o.erf, o.ceiling, o.negative, o.atan)
        ],
    ),
    "activations": (
        SMALL,
        lambda o, x: [
            o.gelu(x, "TANH"),
            o.gelu(x, "ERF"),
            o.elu(x, 0.3),
            o.clamp(x, -0.2, 0.4),
            o.prelu(x, weights(3)),
            o.prelu(x, weights(1)),
            o.selu(x, np.float32([1.2]), np.float32([0.7])),
            o.hard_sigmoid(x, scalar(0.3, "float32"), scalar(0.4, "float32")),
            o.round(x, "HALF_AWAY_FROM_ZERO"),
        ],
    ),
    "binary": (
        SMALL,
        lambda o, x: [
            f(x, np.float32([0.3, -0.7, 1, 2]))
            for f in (o.subtract, o.divide, o.squared_difference, o.floor_mod, o.maximum)
        ],
    ),
    "logic": (
        SMALL,
        lambda o, x: o.select(
            o.logical_or(o.less_equal(x, weights(4)), o.logical_not(o.not_equal(x, o.relu(x)))), x, weights(3, 1)
        ),
    ),
    "reductions": (
        SMALL,
        lambda o, x: (
            [f(x, ints(0, -1), keep) for f in (o.reduce_l2, o.reduce_prod, o.reduce_mean) for keep in (False, True)]
            + [o.cum_sum(x, scalar(1), True, True)]
        ),
    ),
    "products": (
        SMALL,
        lambda o, x: [o.matmul(x, weights(5, 3), True, True), o.einsum([x, o.constant(weights(4, 2))], "abC,Cd->adb")],
    ),
    "norms": (
        PICTURE,
        lambda o, x: [
            o.mvn(x, ints(2, 3), True, 0.1, "outside_sqrt"),
            o.mvn(x, ints(3), True, 0.1, "inside_sqrt"),
            o.normalize_l2(x, ints(1), 0.5, "max"),
            o.lrn(x, ints(1), 0.3, 0.75, 1.0, 3),
            o.grn(x, 0.2),
            o.log_softmax(o.reshape(x, ints(24, 8), False), 1),  # of four axes, OpenVINO 2022.1 gets it wrong
            o.batch_norm_inference(x, weights(4), weights(4), weights(4), weights(4) ** 2, 0.1),
        ],
    ),
    "sixteen_levels": (PICTURE, lambda o, x: quantised(o, x, 16)),
    "eight_bits": (PICTURE, lambda o, x: quantised(o, x, 256)),
    "convolutions": (
        PICTURE,
        lambda o, x: [
            o.convolution(x, weights(3, 4, 3, 2), *WINDOW, [1, 2]),
            o.group_convolution(x, weights(2, 3, 2, 3, 3), *WINDOW, [1, 1], "same_lower"),
        ],
    ),
    "deconvolutions": (
        PICTURE,
        lambda o, x: [
            o.convolution_backprop_data(x, weights(4, 3, 3, 3), [2, 2], None, [1, 0], [0, 1], [1, 1], None, [1, 0]),
            o.convolution_backprop_data(x, weights(4, 3, 3, 3), [2, 2], ints(12, 16), auto_pad="same_upper"),
            o.convolution_backprop_data(x, weights(4, 3, 3, 3), [2, 2], ints(12, 16), auto_pad="same_lower"),
            o.group_convolution_backprop_data(x, weights(2, 2, 3, 2, 2), [2, 2]),
        ],
    ),
    "deformable": (
        PICTURE,
        lambda o, x: o.deformable_convolution(
            x,
            weights(1, 18, 6, 8) * 5,
            weights(2, 4, 3, 3),
            [1, 1],
            [1, 1],
            [1, 1],
            [1, 1],
            bilinear_interpolation_pad=True,
        ),
    ),
    "pools": (
        PICTURE,
        lambda o, x: [
            o.avg_pool(x, *WINDOW, [3, 3], True),
            o.avg_pool(x, [2, 2], [1, 1], [1, 1], [3, 3], False, "ceil"),
            o.max_pool(x, [2, 2], [1, 1], [0, 0], [0, 0], [3, 3], "ceil").output(0),
            o.adaptive_avg_pool(x, ints(4, 3)),
        ],
    ),
    "resizing": (
        PICTURE,
        lambda o, x: [
            resized(o, x, "linear_onnx", "sizes"),
            resized(o, x, "nearest", "scales", "asymmetric", nearest_mode="floor"),
            resized(o, x, "cubic", "sizes", "align_corners"),
            resized(o, x, "nearest", "sizes", "tf_half_pixel_for_nn", nearest_mode="floor"),
        ],
    ),
    "cuts": (
        PICTURE,
        lambda o, x: [
            *o.variadic_split(x, scalar(-1), ints(3, -1, 1)).outputs(),
            *o.split(x, scalar(1), 2).outputs(),
            o.slice(x, ints(-1, 1), ints(0, 99), ints(-2, 3), ints(3, 2)),
        ],
    ),
    "strided": (
        PICTURE,
        lambda o, x: [
            o.strided_slice(x, ints(0, 1, 5), ints(0, 2, 1), ints(1, 1, -2), [1, 0, 0], [1, 0, 0], [], [0, 1, 0]),
            o.strided_slice(x, ints(0, 0, 1), ints(0, 0, 3), ints(1, 1, 1), [1, 0, 0], [1, 0, 0], [0, 1, 0]),
            o.strided_slice(x, ints(0, 2), ints(0, 0), ints(1, 2), [0, 0], [0, 1], [], [], [1, 0]),
        ],
    ),
    "picks": (
        SMALL,
        lambda o, x: [
            o.gather(x, ints(2, -1), scalar(1)),
            o.gather(x, np.int32([[3, 0], [1, 1]]), scalar(2), 1),
            o.gather_nd(x, np.int32([[[1]], [[2]]]), 1),
            *o.topk(x, scalar(2), 2, "min", "index").outputs(),
            o.scatter_update(x, ints(2, 0), weights(2, 2, 4), scalar(1)),
        ],
    ),
    "repeats": (
        SMALL,
        lambda o, x: [
            o.tile(x, ints(2, 1, 1, 2)),
            o.broadcast(x, ints(2, 2, 3, 4), ints(0, 2, 3), "explicit"),
            o.roll(x, ints(1, -1), ints(1, 2)),
            *(o.pad(x, ints(0, 1, 2), ints(0, 2, 0), mode) for mode in ("edge", "reflect", "symmetric")),
        ],
    ),
    "blocks": (
        PICTURE,
        lambda o, x: [
            *(f(x, mode, 2) for f in (o.depth_to_space, o.space_to_depth) for mode in ("blocks_first", "depth_first")),
            o.shuffle_channels(x, 1, 2),
            o.reorg_yolo(x, [2]),
            (y := o.space_to_batch(x, ints(1, 1, 2, 3), ints(0, 0, 1, 0), ints(0, 0, 1, 1))),
            o.batch_to_space(y, ints(1, 1, 3, 2), ints(0, 0, 1, 0), ints(0, 0, 0, 1)),
        ],
    ),
    "sizes": (
        SMALL,
        lambda o, x: o.reshape(
            o.squeeze(o.unsqueeze(x, ints(1)), ints(1)), o.gather(o.shape_of(x), ints(2, 1, 0), scalar(0)), False
        ),
    ),
    "lstm": (SMALL, lambda o, x: recurrent(o, x, "lstm", 4, "bidirectional").outputs()),
    "gru": (
        SMALL,
        lambda o, x: [
            *recurrent(o, x, "gru", 3, "reverse", linear_before_reset=True).outputs(),
            *recurrent(o, x, "gru", 3, "forward").outputs(),
        ],
    ),
    "cell": (
        (2, 4),
        lambda o, x: o.lstm_cell(
            x, weights(2, 5), weights(2, 5), weights(20, 4), weights(20, 5), weights(20), 5
        ).outputs(),
    ),
    "priors": (
        SMALL,
        lambda o, x: [
            priors(o, x, o.prior_box, min_size=[8.0, 9.0], aspect_ratio=[2.0, 3.0], step=11.0, offset=0.3, clip=True),
            priors(
                o,
                x,
                o.prior_box_clustered,
                width=[4.0, 9.0],
                height=[7.0, 5.0],
                offset=0.5,
                variance=[0.1, 0.1, 0.2, 0.2],
            ),
        ],
    ),
    "region": (
        (1, 16, 3, 4),
        lambda o, x: [o.region_yolo(x, 4, 3, 2, True, [], 1, 3), o.region_yolo(x, 4, 3, 6, False, [0, 1], 1, 3)],
    ),
    "ssd": (PICTURE, ssd),
    "ssd_of_two": ((2, *PICTURE[1:]), lambda o, x: ssd(o, x, "CORNER", clip_after_nms=True, keep_top_k=[5])),
    "suppression": (
        (1, 12, 4),
        lambda o, x: o.non_max_suppression(
            x, o.transpose(x, ints(0, 2, 1)), ints(3), np.float32([0.3]), np.float32([0.1]), np.float32([0])
        ).outputs()[:2],
    ),
    "short_list": (
        (1, 12, 4),
        lambda o, x: o.non_max_suppression(
            x, o.transpose(x, ints(0, 2, 1)), ints(9), np.float32([0.3]), np.float32([1]), np.float32([0])
        ).outputs(),
    ),
    "regions": (
        PICTURE,
        lambda o, x: o.roi_align(x, np.float32([[1, 2, 9, 7]]), np.int32([0]), 2, 3, 2, 0.5, "avg"),
    ),
    "whole_numbers": (
        SMALL,
        lambda o, x: o.gather(
            x, o.convert(o.floor(o.topk(x, scalar(2), 2, "max", "value").output(1)), np.uint32), scalar(2)
        ),
    ),
    "roi_pool": (PICTURE, lambda o, x: o.roi_pooling(x, np.float32([[0, 1, 2, 9, 7]]), [2, 3], 0.5, "max")),
}


def main(folder):
    from openvino.offline_transformations import serialize
    from openvino.runtime import Model, Node, opset8

    for name, (shape, layers) in CASES.items():
        x = opset8.parameter(shape, np.float32, name="x")
        made = layers(opset8, x)
        ends = [
            each.output(0) if isinstance(each, Node) else each for each in (made if isinstance(made, list) else [made])
        ]
        serialize(Model([opset8.result(each) for each in ends], [x]), f"{folder}/{name}.xml", f"{folder}/{name}.bin")

    # As the Open Model Zoo has them: version 10, and FP16 all through.
    x = opset8.parameter(PICTURE, np.float16, name="data")
    y = opset8.relu(opset8.convolution(x, weights(3, 4, 3, 2).astype("float16"), *WINDOW, [1, 1]), name="features")
    serialize(Model([opset8.result(y)], [x]), f"{folder}/old.xml", f"{folder}/old.bin", "IR_V10")


if __name__ == "__main__":
    main(sys.argv[1])
